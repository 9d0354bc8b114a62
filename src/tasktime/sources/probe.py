"""Timing a small designed set of requests against a live inference server."""

import math
import random
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence

from tasktime.domain.identity import Gpu, Model
from tasktime.domain.question import Question
from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload
from tasktime.estimation.engine import Engine
from tasktime.settings import Settings
from tasktime.sources.inference_server import InferenceServer, OutOfTime, Request

REQUESTS_PER_MODEL = 48
_RUN_LENGTH = 4
"""Requests to one model before the next has its turn."""
_HELD_OUT_EVERY = 5  # coprime with the run length, so that switches fall on both sides
_MOST_WORDS, _MOST_TOKENS, _SPAN = 2048, 512, 16
_IMAGE_SIDES = ((), (256,), (), (768,), (384, 384), (), (1024,))
_WORDS = "river stone harbour lantern meadow winter engine garden letter market bridge forest".split()
_IRRATIONAL_STEPS = (
    0.7548776662,
    0.5698402910,
)  # the R2 sequence fills a square evenly from the first points on


def probe(
    server: InferenceServer, models: Mapping[str, Model], gpu: Gpu, *, budget_seconds: float, images: bool
) -> Iterator[Sample]:
    """Prompt and output lengths vary independently, and grow or shrink together to fit the budget.

    `models` is keyed by the names that the server knows.
    """
    ends = time.monotonic() + budget_seconds
    total, scale = REQUESTS_PER_MODEL * len(models), 1 / 16
    previous = None
    for number in range(total):
        if (left := ends - time.monotonic()) <= 0:
            return
        name, model = list(models.items())[number // _RUN_LENGTH % len(models)]
        prompt_share, output_share = (_SPAN ** -(number * step % 1) for step in _IRRATIONAL_STEPS)
        request = Request(
            prompt=_prompt(round(_MOST_WORDS * scale * prompt_share)),
            max_tokens=max(round(_MOST_TOKENS * scale * output_share), 2),
            image_sides=_IMAGE_SIDES[number % len(_IMAGE_SIDES)] if images else (),
        )
        try:
            reply = server.generate(name, request, timeout=left)
        except OutOfTime:
            return
        # A server that does not say whether it loaded the model leaves the very first request unknown.
        switched = reply.loaded if reply.loaded is not None else previous and model != previous
        previous = model
        if switched is None:
            continue
        workload = LlmWorkload(
            input_tokens=reply.input_tokens,
            completion_tokens=reply.completion_tokens,
            max_new_tokens=request.max_tokens,
            model_switched=bool(switched),
            image_count=len(request.image_sides),
            image_pixels=sum(side * side for side in request.image_sides),
        )
        yield Sample(
            model=model,
            workload=workload,
            gpu=gpu,
            duration_seconds=reply.seconds,
            finished_at=round(time.time(), 6),
        )
        fair_share = (ends - time.monotonic()) / max(total - number - 1, 1)
        if not switched:
            scale = min(max(scale * (1.3 if reply.seconds < fair_share else 1 / 1.3), 1 / 16), 1)


def held_out_errors(samples: Sequence[Sample], settings: Settings) -> dict[Model, tuple[float, int]]:
    """Per model, the mean |ln(estimate / duration)| on requests that the fit did not see, and their number."""
    engine = Engine(settings)
    for number, sample in enumerate(samples, 1):
        if number % _HELD_OUT_EVERY:
            engine.learn(sample)
    errors: dict[Model, list[float]] = {}
    for sample in samples[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]:
        seconds = engine.estimate(
            Question(sample.model, sample.workload, sample.gpu, conditions=sample.conditions)
        ).seconds
        errors.setdefault(sample.model, []).append(abs(math.log(max(seconds, 1e-3) / sample.duration_seconds)))
    return {model: (statistics.fmean(found), len(found)) for model, found in errors.items()}


def _prompt(words: int) -> str:
    """A random number comes first, so that no prefix cache helps."""
    notes = " ".join(random.choices(_WORDS, k=words))
    return f"{random.getrandbits(40)}. Notes: {notes}.\nWrite a very long story from these notes. Do not stop early."
