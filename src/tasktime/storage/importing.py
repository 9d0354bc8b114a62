"""Adding history to the log, in short transactions so that a running service is never held up."""

from collections.abc import Iterable, Iterator
from itertools import islice

from tasktime.domain.sample import Sample
from tasktime.storage import log
from tasktime.storage.database import Database

CHUNK = 1000


def add_history(database: Database, samples: Iterable[Sample]) -> Iterator[tuple[int, int]]:
    """Yields, for each chunk, how many samples it had and how many were new.

    If this is interrupted, what was committed is whole and in order, and importing again adds the rest.
    """
    earlier, remaining = database.head().last_entry, iter(samples)
    while chunk := list(islice(remaining, CHUNK)):
        with database.writing() as writing:
            added = log.append(writing, chunk, imported_after=earlier)
        yield len(chunk), len(added)
