"""The tables as the newest migration leaves them. A test holds the two together."""

import sqlalchemy as sa

REVISION = "0003"

metadata = sa.MetaData()

head = sa.Table(
    "head",  # one row; every write locks it, so writes commit in the order of their numbers
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("last_entry", sa.BigInteger, nullable=False),
    sa.Column("newest_finished_at", sa.Double, nullable=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("marker", sa.BigInteger, nullable=False),
    sa.Column("settings", sa.Text, nullable=False),
    sa.Column("last_task", sa.BigInteger, nullable=False),
    sa.Column("alive_at", sa.Double, nullable=False),
    sa.Column("downtime", sa.Double, nullable=False),
)

samples = sa.Table(
    "samples",
    metadata,
    sa.Column("entry", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True, autoincrement=False),
    sa.Column("sample_id", sa.Text, nullable=False),
    sa.Column("source", sa.Text),
    sa.Column("finished_at", sa.Double, nullable=False),
    sa.Column("task_type", sa.Text, nullable=False),
    sa.Column("gpu_name", sa.Text, nullable=False),
    sa.Column("gpu_vram", sa.Integer, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("variant", sa.Text, nullable=False),
    sa.Column("dtype", sa.Text, nullable=False),
    sa.Column("quantize_bits", sa.BigInteger, nullable=False),
    sa.Column("quantization_config", sa.Text),
    sa.Column("workload", sa.Text, nullable=False),
    sa.Column("min_vram", sa.Integer, nullable=False),
    sa.Column("worker", sa.Text),
    sa.Column("timed_out", sa.Boolean, nullable=False),
    sa.Column("duration_seconds", sa.Double, nullable=False),
    sa.Index("samples_by_id", "sample_id", unique=True),
    sa.Index("samples_by_time", "finished_at", "entry"),
    sa.Index("samples_by_record", "gpu_name", "model", "finished_at"),
)

markers = sa.Table(
    "markers",  # the latest of each cause
    metadata,
    sa.Column("cause", sa.Text, primary_key=True),
    sa.Column("epoch", sa.BigInteger, nullable=False),
)

sign_outs = sa.Table(
    "sign_outs",  # dashboard sessions that were ended before their time
    metadata,
    sa.Column("session", sa.Text, primary_key=True),
    sa.Column("expires_at", sa.Double, nullable=False),
)

snapshots = sa.Table(
    "snapshots",
    metadata,
    sa.Column("algorithm_version", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.BigInteger, nullable=False),
    sa.Column("entry", sa.BigInteger, nullable=False),
    sa.Column("checksum", sa.Text, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

tasks = sa.Table(
    "tasks",  # `body` is the task; the other columns are copies to search by
    metadata,
    sa.Column("task_id", sa.Text, primary_key=True),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("rank", sa.Text, nullable=False),
    sa.Column("group_id", sa.Text),
    sa.Column("worker", sa.Text),
    sa.Column("request_id", sa.Text),
    sa.Column("due", sa.Double),
    sa.Column("ended_at", sa.Double),
    sa.Column("task_type", sa.Text, nullable=False),
    sa.Column("body", sa.Text, nullable=False),
    sa.Column("demand", sa.Text, nullable=False),
    sa.Column("place", sa.Text, nullable=False),
    sa.Column("reference", sa.Text),
    sa.Index("tasks_by_rank", "status", "rank", "number"),
    sa.Index("tasks_by_demand", "status", "demand", "place", "number"),
    sa.Index("tasks_by_place", "status", "place", "number"),
    sa.Index("tasks_by_worker", "worker", "number"),
    sa.Index("tasks_by_reference", "reference", "number"),
    sa.Index("tasks_by_number", "number"),
    sa.Index("tasks_by_group", "group_id", "worker"),
    sa.Index("tasks_by_request", "request_id"),
    sa.Index("tasks_by_due", "due"),
    sa.Index("tasks_by_end", "ended_at"),
)

demands = sa.Table(
    "demands",
    metadata,
    sa.Column("demand", sa.Text, primary_key=True),
    sa.Column("task_type", sa.Text, nullable=False),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("gpu_name", sa.Text, nullable=False),
    sa.Column("vram", sa.Integer, nullable=False),
    sa.Column("place", sa.Text, nullable=False),
    sa.Column("number", sa.BigInteger, nullable=False),
    sa.Index("demands_by_place", "place", "number"),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("worker", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("seen_at", sa.Double, nullable=False),
    sa.Index("workers_by_time", "seen_at"),
)

task_outcomes = sa.Table(
    "task_outcomes",
    metadata,
    sa.Column("outcome", sa.Text, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
)
