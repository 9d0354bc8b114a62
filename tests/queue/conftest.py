import pytest

from tests.queue.harness import Fleet


@pytest.fixture
def make(db):
    fleets = []
    yield lambda **settings: fleets.append(Fleet(db, **settings)) or fleets[-1]
    for made in fleets:
        made.database.close()


@pytest.fixture
def fleet(make):
    return make()
