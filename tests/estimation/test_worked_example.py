"""The deadline that docs/method.md works through is the one that the code gives."""

import math
import re
from pathlib import Path

import pytest

from tasktime import LlmWorkload
from tests.estimation.world import GPU, MODEL, World, llm, true_seconds

PAGE = Path(__file__).parents[2] / "docs" / "method.md"


def learned():
    """The figures that the page starts from, as it prints them, and the code's deadline."""
    world = World(1, target_miss_rate=0.001)
    answers = []
    for _ in range(1000):
        answers.append(min(round(world.random.lognormvariate(5.3, 0.5)), 4096))
        job = llm(2000, answers[-1], max_new_tokens=4096)
        world.completed(job, world.noisy(true_seconds(job)))
    policy, asked = world.estimator._engine().policy, LlmWorkload(text_input_bytes=2000, max_new_tokens=4096)
    (record,), level = policy.catalog.on_gpu("llm", MODEL, GPU), policy._levels.deadline
    lengths = policy._lengths[MODEL.name].for_budget(4096)[0][level].tolist()
    usual = sum(weight * amount for weight, amount in zip(record.weights, record.usual_amounts, strict=True))
    fixed, longest = world.estimate(llm(tokens=0)), sorted(answers, reverse=True)
    figures = [
        f"| {fixed:.0f} s, and {(world.estimate(llm(tokens=1000)) - fixed) / 1000:.2f} s for each token",
        f"| {usual:.0f} s |",
        f"| {record.luck.spread:.3f} |",
        *[f"| {length:,.0f} tokens |" for length in (longest[0], *lengths)],
        *[f"| {luck:.1f} spreads |" for luck in record.luck.learned[level].tolist()],
        f"{longest[19]} tokens, through the second longest, {longest[1]:,}",
    ]
    return figures, world.deadline(asked)


def sums():
    """Each of the page's sums: what a calculator gives, and what the page says."""
    for left, right in re.findall(r"(\(?\d[\d ,.+−×/^()]*) = ([\d,.]+)", PAGE.read_text()):
        python = left.translate(str.maketrans({",": "", "−": "-", "×": "*", "^": "**"}))
        yield eval(python), right.replace(",", "")


def test_the_method_page_starts_from_what_was_learned_and_ends_at_the_codes_deadline():
    (figures, deadline), page = learned(), PAGE.read_text()
    assert [each for each in [*figures, f"the deadline is {math.ceil(deadline)} s"] if each not in page] == []
    by_hand = float(re.search(r"The sum of 1, 2 and 4 \|[^=]+= ([\d.]+)", page)[1])
    assert by_hand == pytest.approx(deadline, rel=0.005)


def test_a_calculator_agrees_with_each_of_its_sums():
    found = list(sums())
    assert len(found) == 10
    assert [f"{value:.{len(said.partition('.')[2])}f}" for value, said in found] == [said for _, said in found]
