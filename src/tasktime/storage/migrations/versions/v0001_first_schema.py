"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    head = op.create_table(
        "head",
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
    op.create_table(
        "samples",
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
    op.create_table(
        "snapshots",
        sa.Column("algorithm_version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("entry", sa.BigInteger, nullable=False),
        sa.Column("checksum", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "tasks",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("rank", sa.Text, nullable=False),
        sa.Column("gpu_name", sa.Text, nullable=False),
        sa.Column("vram", sa.Integer, nullable=False),
        sa.Column("group_id", sa.Text),
        sa.Column("worker", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("due", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("task_type", sa.Text, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
        sa.Index("tasks_by_rank", "status", "rank", "number"),
        sa.Index("tasks_by_demand", "status", "gpu_name", "vram", "rank", "number"),
        sa.Index("tasks_by_number", "number"),
        sa.Index("tasks_by_group", "group_id", "worker"),
        sa.Index("tasks_by_request", "request_id"),
        sa.Index("tasks_by_due", "due"),
        sa.Index("tasks_by_end", "ended_at"),
    )
    op.create_table(
        "worker_models",
        sa.Column("worker", sa.Text, primary_key=True),
        sa.Column("models", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
    )
    op.create_table(
        "task_outcomes",
        sa.Column("outcome", sa.Text, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
    )
    op.bulk_insert(head, [dict.fromkeys(head.columns.keys(), 0) | {"id": 1, "settings": "{}"}])
