"""Servers and load for the benchmarks, all on loopback. Linux only; the load comes from `wrk`."""

import csv
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks.workloads import traffic

TASKTIME = [sys.executable, "-m", "tasktime"]
CONNECTIONS = 16


def write_trace(path, count, records):
    with path.open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["model", "gpu_name", "gpu_vram", "text_input_bytes", "completion_tokens", "duration_seconds"])
        for model, job, gpu, seconds in traffic(count, records):
            out.writerow([model.name, gpu.name, gpu.vram, job.text_input_bytes, job.completion_tokens, seconds])
    return path


def store(folder, count, records):
    db, trace = folder / f"{count}-{records}.db", write_trace(folder / "trace.csv", count, records)
    subprocess.run([*TASKTIME, "import", trace, "--db", db], check=True, capture_output=True)
    return db


class Running(NamedTuple):
    url: str
    pid: int

    def megabytes(self):
        """Resident memory of the worker process."""
        (child,) = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{child}/status").read_text())[1]) / 1024


@contextmanager
def running(command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    process = subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL)
    try:
        with httpx.Client() as http:
            for _ in range(12_000):
                assert process.poll() is None, f"{command} ended before it was ready"
                with suppress(httpx.TransportError):
                    if http.get(f"http://127.0.0.1:{port}/readyz").is_success:
                        break
                time.sleep(0.01)
        yield Running(f"http://127.0.0.1:{port}", process.pid)
    finally:
        process.terminate()
        process.wait()


def serving(db):
    return running([*TASKTIME, "serve", "--db", db])


class Load(NamedTuple):
    requests: int
    per_second: float
    p99_seconds: float


def load(folder, server, path, seconds=2):
    """`path` is a Lua expression of the request's number `n`."""
    script = folder / "load.lua"
    script.write_text(
        f"n = os.time() % 1000 * 10000000\nrequest = function() n = n + 1; return wrk.format('GET', {path}) end\n"
        "done = function(s, l) print('RESULT', s.requests, s.duration, l:percentile(99), s.errors.status) end"
    )
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script, server.url]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    requests, microseconds, p99, errors = map(int, output.partition("RESULT")[2].split())
    assert not errors, output
    return Load(requests, 1e6 * requests / microseconds, p99 / 1e6)
