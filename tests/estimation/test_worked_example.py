"""The deadline that docs/method.md works through is the one that the code gives."""

from pathlib import Path

from tasktime import Conditions
from tasktime.estimation.adaptive.crowding import Load
from tasktime.estimation.tuning import TUNING
from tests.estimation.world import GPU, MODEL, World, llm

PAGE = Path(__file__).parents[2] / "docs" / "method.md"


def steps():
    world = World(1)
    for _ in range(300):
        others = world.random.randint(0, 12)
        world.run(slowdown=1 + 0.35 * others, conditions=Conditions(in_flight=others))
    busy = Conditions(in_flight=9)
    alone, at_9, at_12 = (world.estimate(conditions=Conditions(in_flight=others)) for others in (0, 9, 12))
    record = world.estimator._engine().catalog.on_gpu("llm", MODEL, GPU)[0]
    learned = record.learned
    assert learned.crowding.within_seen(learned.crowding.highest(busy, at_9, TUNING)) == (Load(12, 12), 16 / 13)
    bound, cushion = at_12 * 16 / 13, learned.noise.cushion(0.01, True, TUNING)
    usual = sum(weight * amount for weight, amount in zip(record.weights, learned.usual_amounts, strict=False))
    deadline = world.deadline(llm(), conditions=busy)
    assert round(bound + cushion * (bound + TUNING.jitter * usual), 6) == round(deadline, 6)
    seconds = [f"{each:.1f} s" for each in (alone, at_9, at_12, bound, usual, deadline)]
    return [*seconds, f"{learned.noise.spread:.3f}", f"{cushion:.3f}"]


def test_the_method_page_has_the_numbers_of_each_step():
    page = PAGE.read_text()
    assert [number for number in steps() if number not in page] == []
