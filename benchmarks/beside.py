"""What a deadline and a sample cost, beside another release in the same run.

Each release runs in a process of its own, and the two take turns. A turn is the same tasks for both.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.tables import Target, show_targets

TASKS, TURNS = 1500, 9
CASES = {
    "known": "asked with the real length",
    "live": "asked as a live caller asks",
    "told": "the same, reported with the deadline that it was given, as `timed` and the queue do",
}


def take_turns():
    from msgspec.structs import replace

    from benchmarks.workloads import traffic
    from tasktime import Settings
    from tasktime.codec.flat import read_sample, sample_fields
    from tasktime.domain.question import Question
    from tasktime.domain.sample import Sample
    from tasktime.estimation.engine import Engine

    engines = {case: Engine(Settings()) for case in CASES}
    tasks = {case: [] for case in CASES}
    for model, job, gpu, seconds in traffic(TASKS, 10):
        sample, live = (
            Sample(model=model, workload=job, gpu=gpu, duration_seconds=seconds),
            replace(job, completion_tokens=None),
        )
        told = read_sample(sample_fields(sample) | {"timeout_seconds": 120}, engines["told"].task_types)
        for case, asked, reported in (("known", job, sample), ("live", live, sample), ("told", live, told)):
            tasks[case].append((Question(model, asked, gpu), reported))
    for case in map(str.strip, sys.stdin):
        engine, began = engines[case], time.process_time()
        for question, sample in tasks[case]:
            engine.deadline(question)
            engine.observe(sample)
        print((time.process_time() - began) / TASKS, flush=True)


def run(source):
    def started(folder):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(Path.cwd())])}
        command = [sys.executable, "-c", f"import {__name__}; {__name__}.take_turns()"]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def turn(process, case):
        print(case, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    targets = []
    with started(Path("src").resolve()) as ours, started(source) as theirs:
        for case, title in CASES.items():
            now, then = map(min, zip(*[(turn(ours, case), turn(theirs, case)) for _ in range(TURNS)], strict=True))
            targets.append(Target(f"{title}: {1e6 * now:.0f} µs over {1e6 * then:.0f} µs", now / then, 1))
    return show_targets(targets)
