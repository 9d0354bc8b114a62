"""No order of calls, repeats, expiries and outages breaks a task's promises."""

from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tasktime import InvalidInput, SdWorkload, Settings
from tasktime.domain.errors import Conflict
from tasktime.domain.workload import output_of
from tasktime.estimation.engine import Engine
from tasktime.scheduling.task import TERMINAL
from tests.scheduling.harness import JOB, Fleet

IDS = ["a", "b", "c"]
ids = st.sampled_from(IDS)
NEXT_CALL = {"queued": "start", "started": "score", "score_ready": "validate", "validated": "upload"}


class Life(RuleBasedStateMachine):
    """Each task is started by a worker of its own name, so that the log says whose each entry is."""

    def __init__(self, db):
        super().__init__()
        self.fleet, self.ends, self.priorities = Fleet(db), {}, {}

    def teardown(self):
        self.fleet.database.close()

    @initialize(workload=st.sampled_from([JOB, JOB, SdWorkload(num_images=1)]), enforce=st.booleans())
    def create(self, workload, enforce):
        self.fleet.engine = Engine(Settings(enforce_deadlines=enforce))
        for task_id in IDS:
            self.priorities[task_id] = self.fleet.create(task_id, workload, group_id="g").priority

    @rule(task_id=ids, verb=st.sampled_from([*NEXT_CALL.values(), "finish", "fail", "cancel"]), times=st.integers(1, 2))
    def call(self, task_id, verb, times):
        self.fleet.wait(1, sweep=False)
        for _ in range(times):
            with suppress(Conflict):
                getattr(self.fleet, verb)(task_id, *([task_id] if verb == "start" else []))

    @rule(task_id=ids, steps=st.integers(1, 4))
    def go_on(self, task_id, steps):
        for _ in range(steps):
            self.call(task_id, NEXT_CALL.get(self.fleet.get(task_id).status, "cancel"), 1)

    @rule(task_id=ids, outcome=st.sampled_from(["duplicate", "invalid"]))
    def judge(self, task_id, outcome):
        with suppress(Conflict):
            self.fleet.validate(task_id, outcome)

    @rule(task_id=ids)
    def upload_a_forgery(self, task_id):
        with suppress(Conflict, InvalidInput):
            self.fleet.upload(task_id, b'{"usage": {"completion_tokens": 666}}')

    @rule(seconds=st.sampled_from([5, 100, 700, 8000]), how=st.sampled_from(["swept", "unswept", "down"]))
    def time_passes(self, seconds, how):
        self.fleet.outage(seconds) if how == "down" else self.fleet.wait(seconds, sweep=how == "swept")

    @invariant()
    def promises_hold(self):
        log = self.fleet.log()
        assert max(Counter(sample.worker for sample in log).values(), default=1) == 1
        for task_id, priority in self.priorities.items():
            task = self.fleet.get(task_id)
            assert task.priority == priority
            assert (task.due is None) == (task.status in TERMINAL)
            if task.status in TERMINAL or task_id in self.ends:
                assert self.ends.setdefault(task_id, (task.status, task.reason)) == (task.status, task.reason)
        for sample in log:
            assert self.ends[sample.worker] == (
                ("aborted", "execution_timeout") if sample.timed_out else ("succeeded", None)
            )
            assert output_of(sample.workload)[0] in (None, 42)


def test_no_order_of_calls_ends_a_task_twice_or_learns_what_it_should_not(new_db):
    run_state_machine_as_test(lambda: Life(new_db()), settings=settings(stateful_step_count=25))
