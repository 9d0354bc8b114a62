"""Clients and stores in programs that fork, exit, or go on after `close`."""

import subprocess
import sys

import pytest

from tasktime import Gpu, Model, SdWorkload, Store
from tasktime.client import Client, fail_open
from tests.support.environment import eventually, free_port

pytestmark = pytest.mark.faults

GPU, MODEL = Gpu("G", 24), Model("m")
PRELUDE = """
import atexit, os, signal, socket, sys, threading
from tasktime import Gpu, Model, SdWorkload, Store
from tasktime.client.address import Address
from tasktime.client.reporter import Reporter
from tasktime.domain.sample import Sample

job = {"model": Model("m"), "workload": SdWorkload(), "gpu": Gpu("G", 24), "duration_seconds": 1}

def fork():
    if not (child := os.fork()):
        signal.alarm(60)  # one that hangs must not outlive the test
    return child
"""
FORKS_DURING_A_REPORT = """
with socket.create_server(("127.0.0.1", 0)) as silent:
    Reporter(Address.of(f"http://127.0.0.1:{silent.getsockname()[1]}", None)).add(Sample(**job, sample_id="s"))
    connection = silent.accept()
    if not (child := fork()):
        sys.exit()
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
REPORTS_WHILE_EXITING = """
reporter = Reporter(Address.of(sys.argv[1], None))
for name in "ab":
    atexit.register(reporter.add, Sample(**job, sample_id=name))
reporter.add(Sample(**job, sample_id="c"))
"""
FORKS_WITH_A_STORE = """
def observe(count):
    for _ in range(count):
        store.observe(**job)
        store.estimate(job["model"], job["workload"], gpu=job["gpu"])

store, children = Store(sys.argv[1]), []
observe(1)
(thread := threading.Thread(target=observe, args=[20])).start()
parent_has_closed, closing = os.pipe()
for _ in range(3):
    if not (child := fork()):
        observe(10)
        os.read(parent_has_closed, 1)
        observe(3)
        os._exit(0)
    children.append(child)
thread.join()
store.close()
os.write(closing, b"123")
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""


def run(program, *arguments):
    ended = subprocess.run([sys.executable, "-c", PRELUDE + program, *arguments], capture_output=True, timeout=120)
    assert ended.returncode == 0, ended.stderr.decode()


def test_a_child_forked_during_a_report_exits():
    run(FORKS_DURING_A_REPORT)


def test_timings_that_exit_handlers_report_are_sent(serve):
    server = serve()
    run(REPORTS_WHILE_EXITING, server.url)
    eventually(lambda: server.learned() == 3)


def test_a_store_in_use_by_a_thread_goes_on_in_parent_and_children(db):
    run(FORKS_WITH_A_STORE, db)
    with Store(db) as store:
        assert store.records()[0].samples == 1 + 20 + 3 * 13


def test_a_client_that_is_used_after_close_still_reports(server, monkeypatch):
    monkeypatch.setattr(fail_open.FailOpenClient, "is_resting", True)  # so that timings go by the background thread
    client = Client(server.url)
    for count in (1, 2):
        with client.timed(MODEL, SdWorkload(), gpu=GPU):
            pass
        eventually(lambda count=count: server.learned() == count)
        client.close()


def test_timings_that_close_cannot_send_are_not_lost_in_silence(caplog):
    with Client(f"http://127.0.0.1:{free_port()}") as client, client.timed(MODEL, SdWorkload(), gpu=GPU):
        pass
    assert "1 timing(s) could not be sent" in caplog.text
