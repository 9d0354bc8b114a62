"""The built-in task types. The first three have Crynux Relay's coefficients and initial values."""

from tasktime.domain.workload import BYTES_PER_TOKEN
from tasktime.task_types.definition import Definition, blank
from tasktime.task_types.terms import SWITCH, Term, product

_MODEL_LOAD = Term("model_switch", SWITCH, "model_switch_seconds", 120, "s to load", public=False)
"""Relay knows no load for images and video, so theirs stays out of its fit and of the public endpoint."""

LLM = Definition(
    "llm",
    sizes=("text_input_bytes", "input_tokens", "completion_tokens", "max_new_tokens", "image_count", "image_pixels"),
    terms=(
        Term("constant", product(), "constant_seconds", 30, "s fixed"),
        Term(
            "input",
            product(text_input_bytes=1),
            "seconds_per_input_byte",
            0.0001,
            "input tokens/s",
            display_scale=BYTES_PER_TOKEN,
            is_rate=True,
            published_as="seconds_per_input_token",
            published_scale=BYTES_PER_TOKEN,
        ),
        Term("output", product(completion_tokens=1), "seconds_per_output_token", 0.1, "output tokens/s", is_rate=True),
        Term("model_switch", SWITCH, "model_switch_seconds", 120, "s to load"),
        Term("images", product(image_count=1), "seconds_per_image", 10, "s per image"),
        Term("megapixels", product(image_pixels=1), "seconds_per_megapixel", 5, "s per megapixel", per=1e6),
        Term("input_attention", product(text_input_bytes=2), curves="input"),
        Term("output_attention", product(completion_tokens=1, context_tokens=1), curves="output"),
    ),
    curvature_share=0.001,
)

SD = Definition(
    "sd",
    sizes=("num_images", "image_width", "image_height", "steps"),
    terms=(
        Term("overhead", product(), "overhead_seconds", 30, "s fixed"),
        Term(
            "work",
            product(num_images=1, image_width=1, image_height=1, steps=1),
            "seconds_per_sd_pixel_step",
            10 / 512**2,
            "s per 512 × 512 step",
            display_scale=512**2,
        ),
        _MODEL_LOAD,
        Term("steps", product(steps=1), curves="work"),
        Term("decoding", product(num_images=1, image_width=1, image_height=1), curves="work"),
        Term("windows", product(num_images=1, image_width=1.5, image_height=1.5, steps=1), curves="work"),
        Term("attention", product(num_images=1, image_width=2, image_height=2, steps=1), curves="work"),
    ),
    memory_term="decoding",
)

VIDEO = Definition(
    "video",
    sizes=("image_width", "image_height", "num_frames", "steps"),
    terms=(
        Term("overhead", product(), "overhead_seconds", 30, "s fixed"),
        Term(
            "work",
            product(image_width=1, image_height=1, num_frames=1, steps=1),
            "seconds_per_video_unit",
            0.000001,
            "s per step of 81 frames at 832 × 480",
            display_scale=832 * 480 * 81,
        ),
        _MODEL_LOAD,
        Term("steps", product(steps=1), curves="work"),
        Term("frame_steps", product(num_frames=1, steps=1), curves="work"),
        Term("decoding", product(image_width=1, image_height=1, num_frames=1), curves="work"),
        Term("frame_attention", product(image_width=2, image_height=2, num_frames=1, steps=1), curves="work"),
        # Attention spans all frames, so a clip's size is its pixels over all of them.
        Term("windows", product(image_width=1.5, image_height=1.5, num_frames=1.5, steps=1), curves="work"),
        Term("attention", product(image_width=2, image_height=2, num_frames=2, steps=1), curves="work"),
    ),
    memory_term="decoding",
)

SPEECH = blank("speech").extended(sizes=["audio_seconds"], terms={})
EMBEDDING = blank("embedding").extended(sizes=["input_tokens"], terms={})

BUILT_IN = LLM, SD, VIDEO, SPEECH, EMBEDDING
