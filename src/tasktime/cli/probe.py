"""`tasktime probe`"""

import os
from contextlib import closing
from typing import Annotated, Any

import typer
from msgspec.structs import asdict, replace

from tasktime.cli.flags import STORE_SETTINGS, Json, with_fields, with_settings
from tasktime.cli.output import progress, say, show_json, tell
from tasktime.cli.records import show_records
from tasktime.codec.answers import RecordData
from tasktime.codec.flat import read_model, require_gpu
from tasktime.codec.vocabulary import SAMPLE_FIELDS
from tasktime.config import Config
from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput, Unavailable
from tasktime.domain.sample import Sample
from tasktime.presentation import units
from tasktime.presentation.records import RecordView
from tasktime.settings import Settings, task_types_of
from tasktime.sources.defaults import Defaults

_FIELDS = {name: SAMPLE_FIELDS[name] for name in "gpu_name gpu_vram worker dtype quantize_bits source".split()}


@with_settings(STORE_SETTINGS)
@with_fields(_FIELDS, "What the server does not say")
def probe(
    url: Annotated[str, typer.Argument(help="Ollama, or an OpenAI-compatible server. OPENAI_API_KEY is sent if set.")],
    *,
    model: Annotated[list[str] | None, typer.Option(help="Give two to time model switches as well.")] = None,
    budget_seconds: Annotated[float, typer.Option(help="Stop after this long.")] = 120,
    images: Annotated[bool, typer.Option("--images", help="Send images too, for a vision model.")] = False,
    parallel: Annotated[int, typer.Option(help="Also send bursts of 2, 4, 8… requests, up to this many.")] = 1,
    repeat_prefix: Annotated[
        bool, typer.Option("--repeat-prefix", help="Start every other prompt like the last, to time the cache.")
    ] = False,
    as_json: Json = False,
    fields: dict[str, Any],
    config: Config,
) -> None:
    """Calibrate a GPU that has no history by timing requests to a live server."""
    from tasktime.cli import store
    from tasktime.sources import probe as probing
    from tasktime.sources.inference_server import InferenceServer

    fields = Defaults({"source": "probe"} | fields, config.options.endpoints, task_types_of(Settings())).behind(url)
    gpu, budget = require_gpu(fields), checks.number("--budget-seconds", budget_seconds)
    if not 1 <= parallel <= probing.MOST_PARALLEL:
        raise InvalidInput("--parallel", f"must be from 1 to {probing.MOST_PARALLEL}")
    labels = {name: checks.optional_name(name, fields.get(name)) for name in ("worker", "source")}
    store.add(config, [], 0, [])  # find out now if the store cannot be used
    samples: list[Sample] = []
    with closing(InferenceServer(url, os.environ.get("OPENAI_API_KEY"))) as server:
        models = {name: read_model(fields | {"model": name}) for name in model or [_only(server.models())]}
        plan = probing.ProbePlan(
            models=models, gpu=gpu, budget_seconds=budget, images=images, parallel=parallel, repeat_prefix=repeat_prefix
        )
        with progress("Probing", "requests", plan.most_requests) as advance:
            try:
                for sample in probing.Probe(server, plan).samples():
                    samples.append(replace(sample, **labels))
                    advance()
            except (InvalidInput, Unavailable, KeyboardInterrupt) as error:
                if len({sample.model for sample in samples}) < len(models):
                    raise
                tell(f"The probe stopped early, and keeps what it has. {error}")
    if not samples:
        raise InvalidInput("--budget-seconds", f"no request finished within {budget:g} s; allow more")
    _, engine = store.add(config, samples, len(samples), samples)
    errors = probing.held_out_errors(samples, engine.settings)
    numbers = [n for n, each in engine.catalog.by_number.items() if each.gpu == gpu and each.model in models.values()]
    found = list(map(engine.record, numbers))
    if as_json:
        held = [errors.get(record.model, (None, 0)) for record in found]
        pairs = zip(found, held, strict=True)
        show_json([asdict(RecordData.of(r)) | {"held_out_error": e, "held_out_requests": n} for r, (e, n) in pairs])
        return
    say(f"Stored {units.counted(len(samples), 'sample')}.\n")
    show_records([RecordView.of(engine, number) for number in numbers])
    say()
    for probed, (log_error, count) in errors.items():
        requests = units.counted(count, "request")
        say(f"{probed}: off by {units.off_by(log_error)} on {requests} that the fit did not see.")
    if (reached := 1 + max(sample.conditions.in_flight or 0 for sample in samples)) < parallel:
        say(f"At most {reached} of {parallel} requests ran at once. If time ran out, raise --budget-seconds.")
    if not all(record.ready for record in found) or len(found) < len(models):
        say("That is too few requests to rely on. Probe again with a larger --budget-seconds.")


def _only(names: list[str]) -> str:
    if not names:
        raise InvalidInput("", "the server has no models; give it one first, as with ollama pull")
    if len(names) > 1:
        raise InvalidInput("model", f"required; the server has {', '.join(names[:20])}")
    return names[0]
