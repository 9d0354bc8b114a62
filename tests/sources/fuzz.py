"""Coverage-guided fuzzing of the readers, with the extra `fuzz`.

    python -m tests.sources.fuzz json|table|log|graph -max_total_time=180

A source must give samples or an `InvalidInput`. Keep each input that does neither in `tests/sources/found`.
"""

import json
import random
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tasktime"]):
    from tasktime import InvalidInput, Settings
    from tasktime.settings import task_types_of
    from tasktime.sources.timings import HowToRead, Timings

from tests.sources import documents

TESTS = Path(__file__).parents[1]
SEEDS = {"json": ("[!c]*.json", "*.jsonl"), "graph": ("comfyui*",), "table": ("*.csv",), "log": ("*.log", "*.txt")}
MORE_JSON = [documents.JAEGER, documents.PHOENIX, documents.LANGFUSE, documents.SGLANG]
ODD_VALUES = [None, True, 0, -1, 1e-9, 2**31, 2**64, 10**400, 1e308, float("nan"), "", "x", "\ud800", [], {}, ["1", 0]]
HOW, TASK_TYPES = HowToRead({"gpu_name": "G", "gpu_vram": 8, "model": "m"}), task_types_of(Settings())


def seeds(target):
    folders = TESTS / "sources" / "cases", TESTS / "released" / "imports"
    paths = [path for folder in folders for pattern in SEEDS[target] for path in folder.glob(pattern)]
    found = [path.read_bytes() for path in paths if path.name != "expected.json"]
    return found + [json.dumps(document).encode() for document in MORE_JSON if target == "json"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutate(data, most_bytes, seed):
    """Changing bytes seldom leaves valid JSON, so most changes to JSON replace, copy or rename one member."""
    draw = random.Random(seed)
    with suppress(ValueError, IndexError, RecursionError):
        value = json.loads(data if data.count(b"\n{") == 0 else draw.choice(data.splitlines()))
        found = list(places(value))
        (holder, key), (other, other_key) = draw.choice(found), draw.choice(found)
        if draw.random() < 0.8:
            name = other_key if isinstance(holder, dict) and draw.random() < 0.3 else key
            holder[name] = json.loads(json.dumps(draw.choice([other[other_key], draw.choice(ODD_VALUES)])))
            return json.dumps(value).encode()[:most_bytes]
    return atheris.Mutate(data, most_bytes)


def fuzz(target, folder):
    def read(data):
        (folder / "input").write_bytes(data)
        with suppress(InvalidInput), closing(Timings([folder / "input"], HOW, {}, TASK_TYPES)) as timings:
            assert all(sample.duration_seconds > 0 for sample in timings.spool.samples())

    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds(target)):
        (corpus / str(number)).write_bytes(seed)
    atheris.Setup([*sys.argv, "-timeout=10", "-max_len=8000", str(corpus)], read, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        fuzz(sys.argv.pop(1), Path(scratch))
