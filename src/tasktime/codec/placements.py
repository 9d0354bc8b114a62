"""Candidates as flat fields, for rankings and schedules."""

from typing import Any

from msgspec import to_builtins

from tasktime.codec.flat import gpu_fields, read_conditions, require_gpu
from tasktime.codec.vocabulary import CONDITION_FIELDS, GPU_FIELDS, JOB_FIELDS, WORKER, Field, Fields
from tasktime.domain import checks
from tasktime.domain.candidate import Candidate
from tasktime.domain.errors import InvalidInput

CANDIDATE_FIELDS = {
    "worker": WORKER,
    **GPU_FIELDS,
    "free_in_seconds": Field("size", "How long the job would wait before it could start there"),
    **CONDITION_FIELDS,
}
PLACED_JOB_FIELDS = {name: field for name, field in JOB_FIELDS.items() if name not in GPU_FIELDS}
CANDIDATES = Field("objects", "The workers that could run it", members=CANDIDATE_FIELDS)
JOBS = Field("objects", "The jobs, in the order in which they are to be given out", members=PLACED_JOB_FIELDS)


def read_candidate(fields: Fields) -> Candidate:
    wait = fields.get("free_in_seconds")
    worker = checks.name("worker", fields.get("worker"))
    return Candidate(worker, require_gpu(fields), read_conditions(fields), 0 if wait is None else wait)


def candidate_fields(candidate: Candidate) -> dict[str, Any]:
    if not isinstance(candidate, Candidate):
        raise InvalidInput("candidates", "must be a list of Candidates")
    where = {"worker": candidate.worker, **gpu_fields(candidate.gpu), "free_in_seconds": candidate.free_in_seconds}
    return {**where, **to_builtins(candidate.conditions)}
