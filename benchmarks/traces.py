"""Traces, read as the command reads them."""

from contextlib import closing

from tasktime import Settings
from tasktime.settings import task_types_of
from tasktime.sources.timings import HowToRead, Timings

LOOKS_AHEAD = "llm_vllm_batched"
"""Its rows overlap and have no times, so its scores would look ahead."""


def load(path):
    with closing(Timings([str(path)], HowToRead(), {}, task_types_of(Settings()))) as read:
        return list(read.spool.samples())


def load_all(folder):
    return {
        path.stem: load(path) for path in sorted(folder.glob("*.csv")) if path.stem not in ("baselines", LOOKS_AHEAD)
    }
