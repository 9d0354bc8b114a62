"""The log of llama.cpp's server. Line prefixes vary by version, so only the phrases are matched."""

import re
from collections.abc import Iterable, Iterator

from tasktime.sources.rows import Item, Row, Skip

_PHASE = re.compile(r"(prompt )?eval time\s*=\s*\S+ ms\s*/\s*(\d{1,18}) (?:tokens|runs)")
_TOTAL = re.compile(r"total time\s*=\s*(\d{1,15}(?:[.,]\d+)?) ms")
_LOADING = re.compile(r"loading model '([^']+)'")
_LOADED = re.compile(r"loaded meta data with .{1,80}? from (.+?\.gguf)")
_INSTANCE = re.compile(r"\[\s*(\d{2,5})\]")  # in router mode, each model's lines start with its port
_SLOT = re.compile(r"id\s+(\d+) \| task (\d+)")


def recognises(head: str) -> bool:
    return bool(_PHASE.search(head) or _LOADED.search(head))


def read(lines: Iterable[str]) -> Iterator[Item]:
    models: dict[str, str] = {}
    announced: set[str] = set()
    phases: dict[tuple[str, str], dict[str, int]] = {}
    for number, line in enumerate(lines, 1):
        line = line.replace("\xa0", " ")  # as a log copied from a web page has it
        instance = found[1] if (found := _INSTANCE.match(line)) else ""
        if found := _LOADING.search(line):
            models[instance] = _file_name(found[1])
            announced.add(instance)
        elif (found := _LOADED.search(line)) and instance not in announced:  # else it may be a draft model
            models[instance] = _file_name(found[1])
        # Newer versions name the slot on each line, so that concurrent requests may interleave.
        request = instance, (found[1] if (found := _SLOT.search(line)) else "")
        if found := _PHASE.search(line):
            if found[1]:
                phases[request] = {"input_tokens": int(found[2])}
            else:
                phases.setdefault(request, {})["completion_tokens"] = int(found[2])
        elif found := _TOTAL.search(line):
            counts = phases.pop(request, {})
            if len(counts) < 2:
                yield Skip(number, "a total time without its prompt eval and eval lines")
                continue
            seconds = float(found[1].replace(",", ".")) / 1000
            fields = {"duration_seconds": seconds, "model_switched": False, **counts}
            yield Row(number, fields, guesses={"model": models.get(instance)})


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
