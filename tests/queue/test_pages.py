"""What the pages say of tasks and workers, on a queue whose clock the test moves."""

import random
import re

import pytest
from markupsafe import Markup

from tasktime import Conditions, LlmWorkload, Model
from tasktime.domain.sample import Outcome, Sample
from tasktime.presentation.links import Pager
from tasktime.presentation.queue_state import QueueState
from tasktime.presentation.rendering import PageFrame, render
from tasktime.presentation.tasks import STAGES, Listing
from tasktime.presentation.workers import WorkerView
from tests.queue.harness import GPU, IMAGE, MODEL, sqlite_only

pytestmark = sqlite_only
OPEN_ENDED = LlmWorkload(input_tokens=100, max_new_tokens=4000)


def view(fleet, task_id="t"):
    with fleet.queue.reading() as rows:
        state = QueueState(fleet.engine, rows)
    return state.view(fleet.get(task_id), fleet.eta(task_id))


def pages(fleet, task_id="t"):
    """The words of the task's own page, and of its row in the queue."""
    task = view(fleet, task_id)
    stage = next((each for each in STAGES.values() if each.status == task.state.status), STAGES["ended"])
    common = {"frame": PageFrame("", "", "", fleet.now, False, False, False), "settings": fleet.engine.settings}
    listed = {"listings": [Listing(stage, Pager("", {}, 0, 1, 1), [task])], "shown": stage, "query": {}, "outcomes": {}}
    html = render("task.html", task=task, **common), render("queue.html", **listed, **common)
    return [Markup(each.replace("<", " <")).striptags() for each in html]


def worker(fleet, name="w"):
    with fleet.queue.reading() as rows:
        return WorkerView.of(fleet.engine, name, rows.workers.get(name), fleet.now)


def learn(fleet, workload, seconds, **more):
    fleet.engine.learn(Sample(model=MODEL, workload=workload, gpu=GPU, duration_seconds=seconds, **more))


def teach_answers(fleet):
    """Half end within 4 s, 9 of 10 within 11 s and 99 of 100 within 26 s."""
    draw = random.Random(1)
    for _ in range(400):
        tokens = min(round(draw.lognormvariate(5.3, 0.8)), 4000)
        learn(fleet, LlmWorkload(input_tokens=100, max_new_tokens=4000, completion_tokens=tokens), tokens / 50)


def test_a_long_answer_is_not_said_to_have_hung_until_nearly_all_have_ended(make):
    fleet = make(min_timeout_seconds=600)
    teach_answers(fleet)
    fleet.create(workload=OPEN_ENDED)
    fleet.start()
    labels = [fleet.wait(seconds) or view(fleet).standing.label for seconds in (9.5, 6, 60)]
    assert labels == ["running", "running long", "overdue"] and view(fleet).time_left is None


def test_a_task_that_others_have_joined_is_set_beside_tasks_at_that_load(fleet):
    for others in list(range(9)) * 4:
        learn(fleet, IMAGE, 4 * (1 + others), conditions=Conditions(in_flight=others))
    for task_id in "tabcde":
        fleet.create(task_id, IMAGE)
        fleet.start(task_id)
    fleet.wait(15)
    assert view(fleet).standing.label == "running" and all("now that others run" in page for page in pages(fleet))


def test_finish_times_have_a_range_and_are_unknown_behind_a_task_that_may_have_hung(make):
    fleet = make(min_timeout_seconds=600)
    teach_answers(fleet)
    for task_id in ("ahead", "t", "other"):
        fleet.create(task_id, OPEN_ENDED)
    fleet.start("ahead")
    assert all(re.search(r"\d+ s to \d+ s", page) for page in pages(fleet) + pages(fleet, "ahead"))
    fleet.wait(100)
    assert (view(fleet).starts_in_seconds, view(fleet).time_left) == (None, None)
    assert all("It waits behind a task that may have hung" in page for page in pages(fleet))
    fleet.start("other", "sound")
    assert view(fleet).time_left and "Of the 2 workers that can take it, 1 may have hung" in pages(fleet)[1]


def test_a_guess_is_marked_and_never_called_hung_and_a_model_that_cannot_fit_is_said_so(fleet):
    for task_id in ("t", "waiting"):
        fleet.create(task_id, model=Model("llama3.1:70b"))
    fleet.start(loaded=["llama3.1:70b"])
    for page in pages(fleet) + pages(fleet, "waiting"):
        assert "a guess" in page and "The model does not fit on RTX 4090 (24 GB)" in page
    fleet.wait(fleet.get().run.timeout_seconds - 1)
    assert (view(fleet).standing.label, view(fleet).time_left) == ("running long", None)


def test_a_task_that_waited_too_long_after_an_attempt_keeps_that_attempt(make):
    fleet = make(queue_timeout_seconds=30)
    fleet.create(max_attempts=3)
    fleet.start(worker="box-7")
    fleet.wait(7)
    fleet.fail()
    fleet.wait(31)
    own, row = pages(fleet)
    assert "never started" not in own + row
    assert "attempt 1 of 3 box-7 then back in the queue waited too long 7 s" in row


def test_an_outage_is_named_so_that_the_times_add_up(fleet):
    fleet.teach(20)
    fleet.create(workload=IMAGE)
    fleet.start()
    fleet.wait(10)
    fleet.outage(100)
    own, row = pages(fleet)
    assert "Deadline 60 s" in own and "110 s 100 s of it in an outage" in own and "Given up in 50 s" in own
    assert "110 s 100 s of it in an outage" in row and view(fleet).standing.label == "running"
    fleet.wait(51)
    assert all("2 min 41 s 100 s of it in an outage" in page for page in pages(fleet))
    assert worker(fleet).troubles == {"timed out": 1}


def test_a_tasks_page_has_its_first_token_and_its_limits_on_silence(fleet):
    done = LlmWorkload(input_tokens=100, max_new_tokens=50, completion_tokens=50)
    for _ in range(60):
        learn(fleet, done, 9, outcome=Outcome(first_token_seconds=0.5, longest_gap_seconds=0.1))
    fleet.create()
    fleet.start()
    assert "only the deadline holds" in pages(fleet)[0]
    fleet.wait(2)
    fleet.heartbeat(progress=0.1)
    own = pages(fleet)[0]
    for words in ("First token 2 s", "Usual first token 0.5 s", "First token limit 10 s", "Stall limit 10 s"):
        assert words in own


def test_a_worker_was_last_seen_at_its_last_heartbeat_and_a_lost_lease_is_a_bad_ending(fleet):
    fleet.create(max_attempts=2)
    fleet.start(lease_seconds=30)
    fleet.wait(25)
    fleet.heartbeat()
    heard_at = fleet.now
    fleet.wait(31)
    assert (worker(fleet).seen_at, worker(fleet).troubles) == (heard_at, {"lost": 1})


def test_a_result_that_never_came_is_a_bad_ending_and_the_command_shows_it(fleet, db, tasktime):
    fleet.scored()
    fleet.validate()
    fleet.wait(601)
    assert "1 without a result" in tasktime("workers", "--db", db).out


@pytest.mark.parametrize(("rounds_before", "verdict"), [(6, "slow"), (0, "not judged")])
def test_one_unfinished_task_does_not_make_a_slow_worker_normal(make, rounds_before, verdict):
    fleet = make(min_timeout_seconds=7000)
    for turn in range(rounds_before + 12):
        if turn == rounds_before:
            fleet.create("unfinished", IMAGE)
            fleet.start("unfinished", "w")
        for name, seconds in {"a": 5, "b": 5, "c": 5, "w": 20}.items():
            fleet.create(task_id := f"{name}{turn}", IMAGE)
            fleet.start(task_id, name)
            fleet.wait(seconds)
            fleet.finish(task_id, tokens=None)
            fleet.engine.learn(fleet.log()[-1])
    assert [worker(fleet, name).verdict for name in "abcw"] == ["normal"] * 3 + [verdict]
    assert worker(fleet).summary.relative_duration == pytest.approx(4, rel=0.05)


def test_tasks_that_were_stopped_early_do_not_make_a_slow_worker_normal_and_finished_ones_do(fleet):
    def run(rounds, seconds, **more):
        for _ in range(rounds):
            for name in "abc":
                learn(fleet, IMAGE, 5, worker=name)
            learn(fleet, IMAGE, seconds, worker="w", **more)
        return worker(fleet).verdict, round(worker(fleet).summary.relative_duration)

    assert [run(6, 20), run(3, 2, timed_out=True), run(5, 5)] == [("slow", 4), ("slow", 4), ("normal", 1)]


def test_two_slow_workers_under_a_load_that_most_have_not_met_do_not_clear_each_other(fleet):
    def run(rounds, loads):
        for _ in range(rounds):
            for name, others in loads.items():
                conditions = Conditions(in_flight=others, mean_in_flight=others)
                learn(fleet, IMAGE, 20 if name in ("old", "new") else 5, worker=name, conditions=conditions)

    run(10, dict.fromkeys(["a", "b", "c", "old"], 0))
    run(14, {"a": 0, "b": 0, "c": 0, "new": 1, "old": 1})
    assert [worker(fleet, name).verdict for name in ("a", "old", "new")] == ["normal", "slow", "not judged"]
    assert worker(fleet, "new").summary.relative_duration == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("loaded", "labels"), [(None, ["running long", "overdue"]), (["qwen"], ["overdue", "overdue"])]
)
def test_a_task_that_may_be_loading_its_model_is_not_overdue_until_a_load_has_had_its_time(fleet, loaded, labels):
    for number in range(40):
        switched = number % 8 == 7
        learn(fleet, IMAGE, 42 if switched else 2, conditions=Conditions(model_switched=switched))
    fleet.create(workload=IMAGE)
    fleet.start(loaded=loaded)
    assert [fleet.wait(seconds) or view(fleet).standing.label for seconds in (22, 33)] == labels
