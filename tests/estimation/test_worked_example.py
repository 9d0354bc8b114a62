"""The deadline that docs/method.md works through is the one that the code gives."""

from pathlib import Path

import pytest

from tasktime import LlmWorkload
from tests.estimation.world import GPU, MODEL, World, llm, true_seconds

PAGE = Path(__file__).parents[2] / "docs" / "method.md"


def steps():
    world = World(1, target_miss_rate=0.001)
    for _ in range(1000):
        job = llm(2000, min(round(world.random.lognormvariate(5.3, 0.5)), 4096), max_new_tokens=4096)
        world.completed(job, world.noisy(true_seconds(job)))
    policy, asked = world.estimator._engine()._policy, LlmWorkload(text_input_bytes=2000, max_new_tokens=4096)
    (record,), level = policy.catalog.on_gpu("llm", MODEL, GPU), policy._levels.deadline
    lengths, lucks = (
        policy._lengths[MODEL.name].for_budget(4096)[0][level].tolist(),
        record.luck.learned[level].tolist(),
    )
    usual = sum(weight * amount for weight, amount in zip(record.weights, record.usual_amounts, strict=True))
    numbers, results = [f"{record.luck.spread:.3f}", f"{usual:.1f} s"], []
    for length, luck in zip(lengths, reversed(lucks), strict=True):
        expected = world.estimate(llm(tokens=round(length)))
        results.append(expected + luck * record.luck.spread * (expected + usual / 4))
        numbers += [f"{length:,.0f} tokens", f"{expected:.1f} s", f"{luck:.1f} spreads", f"{results[-1]:.1f} s"]
    return numbers, max(results), world.deadline(asked), world.estimate(asked)


def test_the_method_page_has_the_numbers_of_each_step():
    (numbers, by_hand, deadline, full_budget), page = steps(), PAGE.read_text()
    assert by_hand == pytest.approx(deadline, rel=0.15)
    assert [each for each in [*numbers, f"{deadline:.1f} s", f"{full_budget:.0f} s"] if each not in page] == []
