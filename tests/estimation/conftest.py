import pytest

from tests.estimation.world import World


@pytest.fixture
def world():
    return World(0)
