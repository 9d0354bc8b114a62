"""`tasktime forget`"""

import sys
from typing import Annotated, Any

import typer

from tasktime.cli.flags import Json, with_fields, with_settings
from tasktime.cli.output import say, show_json, tell
from tasktime.codec.flat import gpu_fields, model_fields, read_model, read_time
from tasktime.codec.vocabulary import GPU_FIELDS, MODEL_FIELDS, WORKER, Field
from tasktime.config import Config
from tasktime.domain import checks
from tasktime.domain.errors import InvalidInput
from tasktime.domain.identity import Gpu
from tasktime.domain.sample import STORED_VRAM_BITS
from tasktime.presentation.units import counted

_FIELDS = {
    "source": Field("text", "An imported file's name, or a feed's label"),
    "worker": WORKER,
    "entry": Field("count", "One entry of the log, by the number that an error gave"),
    **MODEL_FIELDS,
    **GPU_FIELDS,
}


@with_settings(["db"])
@with_fields(_FIELDS, "Which samples; all that are given must match")
def forget(
    *,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those finished before this, as in 2026-01-31.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    as_json: Json = False,
    fields: dict[str, Any],
    config: Config,
) -> None:
    """Drop samples, after showing how many. Every replica then learns the rest afresh."""
    from tasktime.cli import store
    from tasktime.storage.forgetting import Selection

    if not fields and before is None:
        raise InvalidInput("", "say which samples to forget, with --source, --worker, --before, --model or --gpu-name")
    is_number = before is not None and before.replace(".", "", 1).isdecimal() and len(before) > 8
    cutoff = read_time("--before", float(before) if before and is_number else before)
    with store.existing(config, "read" if dry_run else "write") as database:
        selection = Selection(database, _as_stored(fields), cutoff)
        by_source = selection.count_by_source()
        matched, forgotten = sum(by_source.values()), 0
        listed = "".join(
            f"\n  {count:,} from {source or 'no named source'}" for source, count in list(by_source.items())[:20]
        )
        (tell if as_json else say)(f"Found {counted(matched, 'sample')}{':' if matched else '.'}{listed}")
        if not matched:
            sources = ", ".join(filter(None, list(Selection(database, {}).count_by_source())[:20]))
            tell(f"Names must match exactly; tasktime records lists them. The sources are: {sources or 'none'}.")
        if matched and not dry_run and (yes or _confirmed()):
            forgotten = selection.forget()
            store.settle(database, config)
    if as_json:
        show_json({"matched": matched, "forgotten": forgotten})
    else:
        say(f"Forgot {counted(forgotten, 'sample')}.")


def _as_stored(fields: dict[str, Any]) -> dict[str, Any]:
    """Names are matched in the form in which they were stored."""
    gpu = Gpu(
        fields.get("gpu_name", "any"),
        checks.count("gpu_vram", fields.get("gpu_vram", 1), bits=STORED_VRAM_BITS),
    )
    stored = model_fields(read_model({"model": "any"} | fields)) | gpu_fields(gpu)
    stored["entry"] = checks.count("--entry", fields.get("entry", 0), bits=63)
    return {name: stored[name] if name in stored else checks.name(name, value) for name, value in fields.items()}


def _confirmed() -> bool:
    print("Forget them for good? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise InvalidInput("--yes", "is needed where nobody can be asked; nothing was forgotten")
    return answer.strip().lower() in ("y", "yes")
