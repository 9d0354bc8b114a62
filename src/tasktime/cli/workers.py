"""`tasktime workers`"""

from tasktime.cli.flags import STORE_SETTINGS, Json, with_settings
from tasktime.cli.output import say, show_json, show_table
from tasktime.config import Config


@with_settings(STORE_SETTINGS)
def workers(*, as_json: Json = False, config: Config) -> None:
    """Which workers are slow or suspiciously fast, and the evidence."""
    from tasktime.cli import store

    engine = store.learned(config)
    found = sorted(map(engine.worker, engine.workers), key=lambda worker: (worker.verdict == "normal", worker.name))
    if as_json:
        show_json(found)
    elif found:
        rows = [[w.name, w.verdict, f"{w.samples:,}", f"{w.timeouts:,}", w.evidence] for w in found]
        show_table(["Worker", "Verdict", ">Samples", ">Timeouts", "Evidence"], rows)
    else:
        say("No sample has named its worker yet. Give one with --worker, or in a worker column.")
