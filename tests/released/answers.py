"""The estimator's answers while it learns one seeded, varied log.

After raising `ALGORITHM_VERSION`, record the new version's answers with `python -m tests.released.answers`.
Never change the log or the questions: every recorded file depends on them.
"""

import json
import random
import sys
from pathlib import Path

from tasktime import Estimator, Gpu, LlmWorkload, Model, SdWorkload, Settings, VideoWorkload
from tasktime.estimation import ALGORITHM_VERSION

FOLDER = Path(__file__).parent / "answers"
FILES = {"adaptive": FOLDER / f"adaptive-{ALGORITHM_VERSION}.json", "relay": FOLDER / "relay.json"}
CHECKPOINTS = (0, 170, 400, 900)
"""None falls where a record has fewer samples than terms, since Relay's solve then turns on rounding."""

SMALL, LARGE, UNSEEN = Gpu("RTX 4090", 24), Gpu("H100", 80), Gpu("L4", 24)
CHAT, VISION = Model("chat"), Model("vision", quantize_bits=4)
PAINTER, FILM = Model("painter", variant="fp16"), Model("film")
WORKERS = {"a": (SMALL, 1.0), "b": (SMALL, 1.05), "c": (SMALL, 0.95), "slow": (SMALL, 7.0), "big": (LARGE, 0.4)}

SHORT = LlmWorkload(input_tokens=300, max_new_tokens=64, model_switched=False)
LOADING = LlmWorkload(text_input_bytes=5000, max_new_tokens=400, model_switched=True)
PICTURES = LlmWorkload(input_tokens=200, max_new_tokens=100, image_count=2, image_pixels=1_500_000)
QUESTIONS = {
    "short": (CHAT, SHORT, SMALL),
    "loading": (CHAT, LOADING, SMALL),
    "no budget": (CHAT, LlmWorkload(input_tokens=1000), LARGE),
    "far beyond": (CHAT, LlmWorkload(input_tokens=60_000, max_new_tokens=8000), SMALL),
    "pictures": (VISION, PICTURES, SMALL),
    "unseen gpu": (CHAT, SHORT, UNSEEN),
    "unseen model": (Model("stranger"), SHORT, SMALL),
    "unseen dtype": (Model("chat", dtype="float32"), SHORT, SMALL),
    "image": (PAINTER, SdWorkload(num_images=2, image_width=768, image_height=768, steps=25), SMALL),
    "default image": (PAINTER, SdWorkload(), LARGE),
    "unseen painter": (Model("sketcher"), SdWorkload(num_images=1, steps=30), LARGE),
    "video": (FILM, VideoWorkload(image_width=832, image_height=480, num_frames=49, steps=20), SMALL),
}


def text_task(draw, model):
    """A finished job, the same job as it was asked for, and its time on an ordinary worker."""
    size, budget = draw.randint(20, 4000), draw.choice([None, 128, 512, 1024])
    output = draw.randint(8, budget or 700)
    images = draw.choice([0, 1, 3]) if model == VISION else 0
    pixels = images * draw.randint(200_000, 1_000_000)
    switched = draw.choice([None, None, False, False, False, False, False, True])
    asked = {"input_tokens": size, "max_new_tokens": budget, "model_switched": switched}
    asked |= {"image_count": images, "image_pixels": pixels}
    seconds = 0.3 + size / 3000 + output * (0.02 + size * 1e-6) + 9 * bool(switched) + 0.4 * images + pixels / 2e6
    return LlmWorkload(**asked, completion_tokens=output), LlmWorkload(**asked), seconds


def image_task(draw, model):
    side, images, steps = draw.choice([512, 768, 1024]), draw.randint(1, 4), draw.randint(10, 50)
    job = SdWorkload(num_images=images, image_width=side, image_height=side, steps=steps)
    return job, job, 1.5 + 0.05 * images * steps * (side / 512) ** 2.3


def video_task(draw, model):
    frames, steps = draw.choice([17, 49, 81]), draw.randint(8, 40)
    width, height = draw.choice([(832, 480), (1280, 720)])
    job = VideoWorkload(image_width=width, image_height=height, num_frames=frames, steps=steps)
    return job, job, 12 + steps * (frames * width * height / 2e7) ** 1.2


TASKS = [(CHAT, text_task)] * 5 + [(VISION, text_task), (PAINTER, image_task)] * 2 + [(FILM, video_task)]


def learn_one(estimator, draw, position):
    model, make = draw.choice(TASKS)
    done, asked, seconds = make(draw, model)
    worker = draw.choice(list(WORKERS))
    gpu, slowness = WORKERS[worker]
    seconds *= slowness * draw.lognormvariate(0, 0.08)
    if position > 600 and model == CHAT:
        seconds *= 1.6  # a lasting change of speed
    where = {"gpu": gpu, "worker": worker if draw.random() < 0.8 else None}
    fate = draw.random()
    if fate < 0.03 or 390 <= position < 400:  # hangs, and a run of them just before a checkpoint
        estimator.observe_timeout(model, asked, after_seconds=round(max(60, 12 * seconds), 3), **where)
        return
    if fate < 0.05:
        seconds *= 6  # a stall
    how = {"min_vram": draw.choice([None, 8, 16]), "execution_dtype": "float16" if model == CHAT else None}
    estimator.observe(model, done, duration_seconds=round(seconds, 3), **where, **how)


def ask(estimator, model, job, gpu):
    estimate, deadline = estimator.estimate(model, job, gpu=gpu), estimator.deadline(model, job, gpu=gpu)
    quote, basis = estimator.quote(model, job, fee=10**18, min_vram=16), estimate.basis
    return [
        estimate.seconds,
        estimate.typical_seconds,
        deadline.predicted_seconds,
        deadline.unclamped_seconds,
        deadline.timeout_seconds,
        estimator.deadline(model, job, gpu=gpu, worker="slow").unclamped_seconds,
        quote.estimated_seconds,
        quote.priority,
        basis.samples,
        basis.cold_start,
        basis.fallback_used,
    ]


def published(estimator, model, job, gpu):
    coefficients = estimator.coefficients(job.task_type, model, gpu=gpu)
    return [coefficients[name] for name in sorted(coefficients)]


def summaries(estimator):
    """Scores and verdicts are tasktime's own under either policy, so they are pinned by version."""
    found = {}
    for record in estimator.records():
        name = f"record {record.model.name} {record.model.dtype} on {record.gpu.name}"
        found[name] = [record.samples, record.timeouts, record.error, record.miss_rate]
    for worker in estimator.workers():
        found[f"worker {worker.name}"] = [worker.samples, worker.timeouts, worker.relative_duration, worker.verdict]
    return found


def answers(policy):
    estimator = Estimator(Settings(policy=policy, min_timeout_seconds=5, target_miss_rate=0.01))
    draw, found = random.Random(20), {}
    for position in range(CHECKPOINTS[-1] + 1):
        if position in CHECKPOINTS:
            for name, question in QUESTIONS.items():
                found[f"{name}, after {position}"] = ask(estimator, *question)
            for name in ("short", "pictures", "image", "video"):
                found[f"coefficients for {name}, after {position}"] = published(estimator, *QUESTIONS[name])
        learn_one(estimator, draw, position)
    return found | summaries(estimator) if policy == "adaptive" else found


def record(policy):
    lines = []
    for name, values in answers(policy).items():
        rounded = [float(f"{value:.9g}") if isinstance(value, float) else value for value in values]
        lines.append(f"{json.dumps(name)}: {json.dumps(rounded)}")
    with FILES[policy].open("x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if FILES["adaptive"].exists():
        sys.exit(f"Version {ALGORITHM_VERSION} is already recorded. If learning has changed, raise ALGORITHM_VERSION.")
    record("adaptive")
