"""Which deadline a timeout is held against, when it states both an output and a budget."""

from tasktime import Estimator, Settings
from tests.estimation.world import GPU, MODEL, UNCLAMPED, llm, true_seconds


def deadline_after(job, timeout, stopped_at_deadline_of):
    estimator = Estimator(Settings(**UNCLAMPED))
    for tokens in range(20, 2000, 40):
        estimator.observe(MODEL, done := llm(tokens=tokens), gpu=GPU, duration_seconds=true_seconds(done))
    before = estimator.deadline(MODEL, job, gpu=GPU).timeout_seconds
    seconds = estimator.deadline(MODEL, stopped_at_deadline_of, gpu=GPU).timeout_seconds
    estimator.observe_timeout(MODEL, timeout, gpu=GPU, after_seconds=seconds)
    return estimator.deadline(MODEL, job, gpu=GPU).timeout_seconds / before


def test_how_far_a_task_got_changes_nothing():
    job, partial = llm(tokens=None, max_new_tokens=1500), llm(tokens=30, max_new_tokens=1500)
    assert deadline_after(job, partial, job) == deadline_after(job, job, job) > 1


def test_a_callers_own_short_timeout_is_no_miss_however_little_it_got():
    job, partial = llm(tokens=None, max_new_tokens=1500), llm(tokens=30, max_new_tokens=1500)
    assert deadline_after(job, partial, llm(tokens=400)) == 1


def test_a_deadline_that_was_set_for_a_known_length_backs_off_too():
    job = llm(tokens=30, max_new_tokens=1500)
    assert deadline_after(job, job, job) > 2
