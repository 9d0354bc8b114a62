"""Each rule of a task's life, on both databases."""

import pytest
import sqlalchemy as sa

from tasktime import Gpu, InvalidInput, Model, SdWorkload, VideoWorkload
from tasktime.domain.errors import Conflict, NotFound
from tasktime.domain.workload import with_output
from tasktime.queue.task import Moment
from tests.queue.harness import GPU, JOB, MODEL
from tests.support.engines import facade


def test_an_llm_sample_runs_from_start_to_score_and_comes_with_the_upload(fleet):
    fleet.create()
    fleet.wait(100)
    fleet.start()
    fleet.wait(7)
    fleet.score(dtype="float16")
    fleet.wait(200)
    fleet.validate()
    fleet.wait(200)
    assert fleet.log() == []
    assert fleet.upload().status == "succeeded"
    (sample,) = fleet.log()
    assert (sample.duration_seconds, sample.workload.completion_tokens) == (7, 42)
    assert (sample.gpu, sample.worker, sample.model.dtype, sample.min_vram) == (GPU, "w", "float16", 8)


@pytest.mark.parametrize("workload", [SdWorkload(), VideoWorkload()])
def test_an_image_or_video_task_is_a_sample_once_validated(fleet, workload):
    fleet.scored(workload=workload)
    assert fleet.validate().status == fleet.upload(content=b"any bytes").status == "succeeded"
    assert [sample.workload for sample in fleet.log()] == [workload]


def test_an_upload_with_the_wrong_hash_is_refused_and_the_right_one_may_follow(fleet):
    fleet.scored(), fleet.validate()
    with pytest.raises(InvalidInput, match="SHA-256"):
        fleet.upload(content=b"forged")
    assert (fleet.get().status, fleet.log()) == ("validated", [])
    assert fleet.upload().sampled


@pytest.mark.parametrize("usage", ["{}", '{"completion_tokens": -1}', '{"completion_tokens": 1.5}', "[", "null"])
def test_a_result_without_a_token_count_succeeds_and_is_logged_and_not_learned(fleet, usage, caplog):
    content = f'{{"usage": {usage}}}'.encode()
    fleet.scored(content=content), fleet.validate()
    assert (fleet.upload(content=content).status, fleet.log()) == ("succeeded", [])
    assert "teaches nothing" in caplog.text


@pytest.mark.parametrize("upload_first", [True, False])
def test_a_duplicate_takes_its_tokens_from_the_groups_verified_upload(fleet, upload_first):
    fleet.scored("a", group_id="g")
    fleet.scored("b", seconds=11, worker="w2", gpu=Gpu("A100", 80), group_id="g")
    fleet.scored("other score", content=b"else", group_id="g")
    fleet.scored("other group", group_id="h")
    fleet.validate("a")
    if upload_first:
        fleet.upload("a")
    for name in ("b", "other score", "other group"):
        assert fleet.validate(name, "duplicate").status == "succeeded"
    fleet.upload("a")
    found = {(s.gpu.name, s.duration_seconds, s.workload.completion_tokens) for s in fleet.log()}
    assert (found, len(fleet.log())) == ({("RTX 4090", 7, 42), ("A100", 11, 42)}, 2)


def test_failed_cancelled_and_invalid_tasks_teach_nothing(fleet):
    fleet.create("f"), fleet.start("f"), fleet.scored("c"), fleet.scored("i", workload=SdWorkload())
    ended = fleet.fail("f"), fleet.cancel("c"), fleet.validate("i", "invalid")
    assert ([task.status for task in ended], fleet.log()) == (["failed", "aborted", "invalidated"], [])


def test_a_repeat_is_harmless_and_a_forbidden_call_is_a_conflict(fleet):
    assert fleet.create() == fleet.create()
    for forbidden in (fleet.score, fleet.validate, fleet.upload, fleet.finish, fleet.fail, lambda: fleet.create(fee=1)):
        with pytest.raises(Conflict):
            forbidden()
    assert fleet.start() == fleet.start()
    with pytest.raises(Conflict, match="must be queued"):
        fleet.start(worker="another")
    fleet.wait(3)
    assert fleet.finish() == fleet.finish()
    assert len(fleet.log()) == 1
    with pytest.raises(NotFound):
        fleet.cancel("unknown")


def test_the_quote_is_frozen_and_the_deadline_is_for_the_gpu_that_starts(fleet):
    created = fleet.create()
    for _ in range(12):
        facade(fleet.engine).observe(MODEL, with_output(JOB, 50), gpu=GPU, duration_seconds=400)
    started = fleet.start()
    assert (started.priority, started.estimated_seconds) == (created.priority, created.estimated_seconds)
    assert started.run.timeout_seconds == facade(fleet.engine).deadline(MODEL, JOB, gpu=GPU).timeout_seconds > 400


@pytest.mark.parametrize(
    ("policy", "loaded", "required", "switched"),
    [
        ("adaptive", ["qwen", "extra"], (), False),
        ("relay", ["qwen", "extra"], (), True),
        ("relay", ["qwen"], (), False),
        ("adaptive", [], (), True),
        ("adaptive", ["qwen"], ("qwen", "lora"), True),
    ],
)
def test_a_switch_is_set_from_the_loaded_models(make, policy, loaded, required, switched):
    fleet = make(policy=policy)
    fleet.create(required_models=required)
    run = fleet.start(loaded=loaded).run
    assert (run.model_switched, run.timeout_seconds) == (switched, 311 if switched else 71)
    fleet.wait(5), fleet.finish()
    assert fleet.log()[0].conditions.model_switched is switched


def test_without_loaded_models_the_previous_task_decides_unless_the_caller_says(fleet):
    for task_id, model in zip("abcd", ["qwen", "qwen", "llama", "qwen"], strict=True):
        fleet.create(task_id, model=Model(model))
    runs = [(fleet.start(task_id, loaded=None), fleet.fail(task_id))[1].run for task_id in "abc"]
    assert [(run.model_switched, run.timeout_seconds) for run in runs] == [(False, 311), (False, 71), (True, 311)]
    assert fleet.start("d", loaded=None, model_switched=False).run.model_switched is False


def test_the_queue_runs_by_exact_priority_then_by_age(fleet):
    fees = {"small": 10**6, "older": 2**255, "newer": 2**255, "a hair more": 2**255 + 100, "free": 0}
    for task_id, fee in fees.items():
        fleet.create(task_id, fee=fee)
    with fleet.queue.reading() as (rows, *_):
        assert rows.queued_priorities() == (5, [fleet.get(name).priority for name in ("a hair more", "newer", "free")])
    assert [fleet.claim() for _ in range(6)] == ["a hair more", "older", "newer", "small", "free", None]


def test_a_task_that_does_not_fit_blocks_nothing(fleet):
    fleet.create("too big", fee=10**20, min_vram=80)
    fleet.create("other card", fee=10**20, gpu=Gpu("A10", 24))
    fleet.create("this card", fee=10**9, gpu=GPU)
    fleet.create("just fits", fee=10**12, min_vram=24)
    fleet.create("small", fee=10**10)
    assert [fleet.claim() for _ in range(4)] == ["just fits", "small", "this card", None]
    with pytest.raises(Conflict, match="80 GB"):
        fleet.start("too big")


def test_a_worker_never_claims_two_of_one_group_and_a_repeated_claim_gives_the_same_task(fleet):
    fleet.create("a", group_id="g"), fleet.create("b", group_id="g"), fleet.create("c", fee=1)
    assert [fleet.claim(request_id="1"), fleet.claim(request_id="1"), fleet.claim(), fleet.claim()] == [
        "a",
        "a",
        "c",
        None,
    ]
    assert fleet.claim("w2", request_id="1") == "b"


@pytest.mark.parametrize(
    ("steps", "seconds", "reason"),
    [
        (0, 21_600, "queue_timeout"),
        (1, 71, "execution_timeout"),
        (2, 600, "validation_timeout"),
        (3, 600, "upload_timeout"),
    ],
)
def test_each_stage_has_its_deadline_and_only_an_execution_timeout_is_learned(fleet, steps, seconds, reason):
    fleet.create()
    for step in [fleet.start, fleet.score, fleet.validate][:steps]:
        fleet.wait(1), step()
    fleet.wait(seconds)
    assert fleet.get().status != "aborted"
    fleet.wait(0.1)
    assert (fleet.get().status, fleet.get().reason) == ("aborted", reason)
    assert [(s.timed_out, s.duration_seconds) for s in fleet.log()] == ([(True, 71)] if steps == 1 else [])


def test_a_score_after_the_deadline_loses_even_before_the_sweep(fleet):
    fleet.create(), fleet.start(), fleet.wait(72, sweep=False)
    with pytest.raises(Conflict, match="execution_timeout"):
        fleet.score()
    assert (fleet.get().status, len(fleet.log())) == ("aborted", 1)


def test_watching_only_counts_a_late_task_and_lets_it_run_to_the_maximum(make):
    fleet = make(enforce_deadlines=False)
    for task_id in ("slow", "hung"):
        fleet.create(task_id), fleet.start(task_id)
    fleet.wait(500)
    assert fleet.finish("slow").overran
    fleet.wait(6701)
    assert [(s.timed_out, s.duration_seconds) for s in fleet.log()] == [(False, 500), (True, 7200)]
    with fleet.queue.reading() as (rows, *_):
        assert rows.outcomes() == {"overran": 2, "succeeded": 1, "execution_timeout": 1}


def test_downtime_is_not_held_against_a_worker_and_teaches_nothing(fleet):
    for task_id in ("finishes", "hangs"):
        fleet.create(task_id), fleet.start(task_id, worker=task_id)
    fleet.wait(10), fleet.outage(50_000), fleet.wait(60)
    assert fleet.finish("finishes").status == "succeeded"
    fleet.wait(2)
    assert (fleet.get("hangs").reason, fleet.log()) == ("execution_timeout", [])
    fleet.scored("later", workload=SdWorkload())
    assert fleet.validate("later").sampled


def test_a_stall_too_brief_to_show_in_a_long_task_does_not_cost_its_sample(fleet):
    fleet.create(), fleet.start(loaded=[]), fleet.outage(2), fleet.wait(200)
    assert fleet.finish().sampled


def test_the_remaining_time_falls_and_stays_sensible_once_overdue(fleet):
    fleet.create()
    run = fleet.start().run
    remaining = [run.remaining_seconds(Moment(fleet.now + elapsed)) for elapsed in (0, 20, 35, 50, 70.5, 80)]
    assert remaining[0] == pytest.approx(35.04)
    assert remaining[0] > remaining[1] > remaining[2] > 0 and 0 < remaining[3] < 21
    assert remaining[4:] == [0.5, 0]


def test_finished_tasks_are_removed_after_their_time_and_their_samples_stay(fleet):
    fleet.scored("old", workload=SdWorkload()), fleet.validate("old"), fleet.create("waiting")
    fleet.wait(100)
    fleet.create("recent"), fleet.cancel("recent")
    fleet.queue.remove_ended(50)
    assert [bool(fleet.get(name)) for name in ("old", "waiting", "recent")] == [False, True, True]
    assert len(fleet.log()) == 1


def test_a_task_whose_expiry_raises_does_not_stop_the_sweep(fleet, caplog):
    for task_id in ("damaged", "sound"):
        fleet.create(task_id), fleet.start(task_id, worker=task_id), fleet.wait(1)
    with fleet.database.writing() as writing:
        writing.connection.execute(sa.text("UPDATE tasks SET body = 'junk' WHERE task_id = 'damaged'"))
    fleet.wait(8000), fleet.wait(1)
    assert fleet.get("sound").reason == "execution_timeout"
    assert [record.task_id for record in caplog.records] == ["damaged"]
