"""The digest that stands in for the id of an imported row that has none.

Stores hold these ids, and a row that release 1.0 imported must stay a duplicate. So the recipe is frozen: it hashes
what that release read of a row, and the cells that it left unread, however much more is read today.
"""

import hashlib

import msgspec
from msgspec.structs import astuple, replace

from tasktime.domain.sample import Sample
from tasktime.domain.workload import LlmWorkload
from tasktime.sources.rows import Row


def digest(row: Row, sample: Sample) -> str:
    workload = sample.workload
    if isinstance(workload, LlmWorkload):
        workload = replace(workload, model_switched=sample.conditions.model_switched)
    what = workload.task_type, astuple(sample.model), sample.gpu.name, sample.gpu.vram, workload
    how = sample.duration_seconds, sample.timed_out, sample.worker, sample.min_vram, sample.finished_at
    content = msgspec.json.encode((*what, *how)) + ascii(row.identity).encode()
    return hashlib.blake2b(content, digest_size=12).hexdigest()
