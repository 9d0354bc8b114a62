"""The memory that an import takes as its file grows."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.processes import TASKTIME, write_trace
from benchmarks.tables import Target, show_targets


def _peak(folder, rows):
    trace, began = write_trace(folder / "trace.csv", rows, 100), time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*TASKTIME, "import", trace, "--db", folder / f"{rows}.db"], **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"{rows:,} rows: {time.perf_counter() - began:.0f} s, {usage.ru_maxrss / 1024:.0f} MB at the peak")
    return usage.ru_maxrss


def run():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (_peak(Path(folder), rows) for rows in (100_000, 1_000_000))
    print()
    return show_targets([Target("peak memory importing a million rows / 100,000", large / small, 1.2)])
