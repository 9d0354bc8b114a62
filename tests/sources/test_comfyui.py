"""ComfyUI's graphs: the work that a run really did."""

import pytest

from tasktime import InvalidInput, SdWorkload, VideoWorkload
from tests.sources import documents as d


def node(class_type, **inputs):
    """An input that starts with @ is a link, to the output that a colon names or else the first."""
    for name, value in inputs.items():
        if isinstance(value, str) and value.startswith("@"):
            key, _, slot = value[1:].partition(":")
            inputs[name] = [key, int(slot or 0)]
    return {"class_type": class_type, "inputs": inputs}


def sampler(latent, steps=10, model="@model", **more):
    return node("KSampler", model=model, latent_image=latent, steps=steps, **more)


def custom(sigmas, latent="@empty"):
    return node("SamplerCustom", model="@model", latent_image=latent, sigmas=sigmas)


BASE = {
    "model": node("CheckpointLoaderSimple", ckpt_name="base.safetensors"),
    "empty": node("EmptyLatentImage", width=512, height=768, batch_size=1),
    "first": sampler("@empty", 20),
    "decoded": node("VAEDecode", samples="@first"),
    "encoded": node("VAEEncode", pixels="@resized"),
    "loaded": node("LoadImage", image="photo.png"),
    "schedule": node("BasicScheduler", model="@model", steps=30, denoise=0.5),
    "esrgan": node("UpscaleModelLoader", model_name="RealESRGAN_x4plus.pth"),
    "larger": node("ImageUpscaleWithModel", image="@decoded", upscale_model="@esrgan"),
    "clip": node("EmptyHunyuanLatentVideo", width=832, height=480, length=33, batch_size=1),
}
FIRST = 512 * 768 * 20


def run(cached=(), **nodes):
    """The node `out` is the run's output."""
    history = d.history(BASE | nodes, cached)
    history["run-1"]["prompt"][4] = ["out"]
    return [history]


def test_links_are_followed_from_the_sampler_and_a_cached_one_is_skipped(read):
    (sample,), (skipped,) = read([d.history(cached=["4"]) | d.history(cached=["3"], name="run-2")])
    assert sample.workload == SdWorkload(num_images=2, image_width=1024, image_height=768, steps=20)
    assert (sample.model.name, sample.duration_seconds, skipped.bad) == ("sdxl.safetensors", 4.5, False)


@pytest.mark.parametrize(
    ("resized", "pixels"),
    [
        (node("ImageScaleBy", image="@decoded", scale_by=1.5), 768 * 1152),
        (node("ImageScale", image="@decoded", width=1024, height=0), 1024 * 1536),
        (node("ImageScale", image="@larger", width=640, height=640), 640 * 640),
        (node("ImageScaleBy", image="@larger", scale_by=0.5), 1024 * 1536),
        (node("ImageScaleToTotalPixels", image="@decoded", megapixels=1.5), 1024 * 1536),
        (node("ImageScaleToMaxDimension", image="@decoded", largest_size=1152), 768 * 1152),
        (node("ImagePadForOutpaint", image="@decoded", left=128, right=128, top=0, bottom=0), 768 * 768),
        (node("ImageResizeKJ", image="@decoded", width=1536, height=1536, keep_proportion=True), 1024 * 1536),
        (node("RepeatImageBatch", image="@decoded", amount=3), 3 * 512 * 768),
        (node("ImageBatch", image1="@decoded", image2="@loaded"), 2 * 512 * 768),
        (node("ResizeImageMaskNode", input="@decoded", **{"resize_type.longer_size": 1152}), 768 * 1152),
        (node("LTXVCropGuides", latent="@first"), 512 * 768),
        (node("ImageSharpen", image="@decoded"), 512 * 768),
    ],
    ids=lambda value: value["class_type"] if isinstance(value, dict) else "",
)
def test_a_second_pass_counts_at_its_own_size(read, resized, pixels):
    (sample,), _ = read(run(resized=resized, out=sampler("@encoded", 12)))
    assert sample.workload.sd_units == FIRST + 12 * pixels


def test_passes_whose_work_has_no_even_shape_are_stored_as_the_nearest_job(read):
    (sample,), _ = read(run(up=node("LatentUpscaleBy", samples="@first", scale_by=1.37), out=sampler("@up", 7)))
    assert sample.workload.sd_units == pytest.approx(FIRST + 704 * 1056 * 7, rel=0.002)
    assert 18 <= sample.workload.steps <= 36 and 0.3 < sample.workload.image_width / sample.workload.image_height < 1.4


@pytest.mark.parametrize(
    ("nodes", "steps"),
    [
        ({"out": sampler("@empty", 20, start_at_step=5, end_at_step=10_000)}, 15),
        ({"out": sampler("@first", 20, denoise=0.3)}, 40),
        ({"out": sampler("@first", 20, denoise=0)}, 20),
        ({"out": sampler("@empty", 20, start_step=0, end_step=-1, denoise_strength=0.5)}, 11),
        ({"out": custom("@schedule")}, 30),
        ({"cut": node("SplitSigmasDenoise", sigmas="@schedule", denoise=0.4), "out": custom("@cut:1")}, 12),
        ({"cut": node("SplitSigmasDenoise", sigmas="@schedule", denoise=0.4), "out": custom("@cut")}, 18),
        (
            {
                "rest": node("SplitSigmas", sigmas="@schedule", step=10),
                "middle": node("SplitSigmas", sigmas="@rest:1", step=5),
                "out": custom("@middle"),
            },
            5,
        ),
        ({"own": node("ManualSigmas", sigmas="1., 0.9, 0.42, 0.0"), "out": custom("@own")}, 3),
        ({"own": node("AlignYourStepsScheduler", steps=10, denoise=0.6), "out": custom("@own")}, 6),
        ({"out": sampler("@empty", "8"), "unused": sampler("@empty", 99)}, 8),
        (
            {
                "fast": node("PrimitiveBoolean", value=True),
                "few": node("PrimitiveInt", value=4),
                "choice": node("ComfySwitchNode", switch="@fast", on_true="@few", on_false=50),
                "out": sampler("@empty", "@choice"),
            },
            4,
        ),
    ],
)
def test_only_the_steps_that_ran_are_counted(read, nodes, steps):
    assert read(run(**nodes))[0][0].workload == SdWorkload(num_images=1, image_height=768, steps=steps)


def test_sizes_that_the_graph_computes_are_worked_out(read):
    nodes = {
        "shape": node("ResolutionSelector", aspect_ratio="16:9 (Widescreen)", megapixels=0.4, multiple=32),
        "seconds": node("PrimitiveInt", value=5),
        "frames": node("ComfyMathExpression", expression="max(a * 16, 8) + 1", **{"values.a": "@seconds"}),
        "clip": node("EmptyLatentVideo", width="@shape:0", height="@shape:1", length="@frames:1"),
    }
    (sample,), _ = read(run(out=sampler("@clip", 30), **nodes))
    assert sample.workload == VideoWorkload(image_width=864, image_height=480, num_frames=81, steps=30)


def test_a_cached_first_pass_is_left_out_of_the_work(read):
    nodes = {"up": node("LatentUpscale", samples="@first", width=1024, height=1024), "out": sampler("@up")}
    (sample,), _ = read(run(cached=["first"], **nodes))
    assert sample.workload == SdWorkload(num_images=1, image_width=1024, image_height=1024, steps=10)


def test_video_is_told_from_images_by_what_is_sampled(read):
    stages = {"high": sampler("@clip", 20, end_at_step=10), "out": sampler("@high", 20, start_at_step=10)}
    assert read(run(**stages))[0][0].workload == VideoWorkload(num_frames=33, steps=20)
    still = node("EmptyHunyuanLatentVideo", width=512, height=512, length=1, batch_size=6)
    assert read(run(clip=still, out=sampler("@clip", 1)))[0][0].workload == SdWorkload()
    four = node("EmptyLatentImage", width=512, height=512, batch_size=4)
    picked = node("LatentFromBatch", samples="@empty", batch_index=1, length=2)
    assert read(run(empty=four, picked=picked, out=sampler("@picked", 1)))[0][0].workload == SdWorkload(num_images=2)
    moving = node("ADE_UseEvolvedSampling", model="@model")
    assert read(run(empty=four, moving=moving, out=sampler("@empty", model="@moving")))[0][0].workload.num_frames == 4


@pytest.mark.parametrize(
    "loader",
    [
        node("UnetLoaderGGUF", unet_name="flux.gguf"),
        node("Odd Loader", vae_file="ae.safetensors", weights="flux.gguf"),
        node("UNETLoader", unet_name="@name"),
    ],
)
def test_a_run_is_filed_under_the_file_at_the_far_end_of_the_models_chain(read, loader):
    patches = {
        "lora": node("LoraLoaderModelOnly", model="@model", lora_name="style.safetensors"),
        "adapter": node("ApplyAdapter", model="@lora", model_name="adapter.safetensors"),
    }
    nodes = patches | {"name": node("PrimitiveString", value="flux.gguf"), "out": sampler("@empty", model="@adapter")}
    assert read(run(model=loader, **nodes))[0][0].model.name == "flux.gguf"


@pytest.mark.parametrize(
    "out",
    [
        node("FaceDetailer", image="@decoded", model="@model", steps=20, guide_size=512),
        node("Unheard Of Refiner", image="@decoded", model="@model", steps=20),
        node("IterativeLatentUpscale", samples="@first", steps=3, upscale_factor=2),
        sampler("@first", tile_width=512, tile_height=512),
        sampler("@sound"),
        node("CreateVideo", first="@decoded", second="@film"),
    ],
    ids=lambda out: out["class_type"],
)
def test_a_run_that_one_job_cannot_describe_is_skipped_with_a_reason(read, out):
    samples, (skipped,) = read(
        run(out=out, film=sampler("@clip"), sound=node("EmptyLatentAudio", seconds=9, batch_size=1))
    )
    assert (samples, skipped.bad) == ([], False) and "samples" in skipped.reason


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ({"resized": node("MysteryUpscaler", image="@decoded"), "out": sampler("@encoded")}, "does not show them all"),
        ({"resized": BASE["loaded"], "out": sampler("@encoded")}, "give --image-width, --image-height"),
        (
            {"sum": node("SimpleMath+", value="__import__('os').getpid()"), "out": sampler("@empty", "@sum")},
            "give --steps",
        ),
        (
            {
                "depth": node("RenderDepth", geometry="@clip"),
                "measured": node("GetImageSize", image="@depth"),
                "empty": node("EmptyLatentVideo", width=64, height=64, length="@measured:2"),
                "out": sampler("@empty"),
            },
            "give --num-frames",
        ),
        ({"out": sampler("@out")}, "loop"),
    ],
)
def test_a_number_that_the_graph_does_not_show_is_never_guessed(read, nodes, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(run(**nodes))
