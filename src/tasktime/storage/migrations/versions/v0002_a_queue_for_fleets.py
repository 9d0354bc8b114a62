"""A place in the order apart from the priority, an index of demands, workers' state, and why the log was marked."""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for name in ("demand", "place", "reference"):
        op.add_column("tasks", sa.Column(name, sa.Text))
    demands = op.create_table(
        "demands",
        sa.Column("demand", sa.Text, primary_key=True),
        sa.Column("task_type", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("gpu_name", sa.Text, nullable=False),
        sa.Column("vram", sa.Integer, nullable=False),
        sa.Column("place", sa.Text, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Index("demands_by_place", "place", "number"),
    )
    op.bulk_insert(demands, _fill_tasks(op.get_bind()))
    op.drop_index("tasks_by_demand", "tasks")
    # With no default, a task from a replica of 1.0 that is still running is refused, not queued where no claim looks.
    with op.batch_alter_table("tasks") as tasks:
        tasks.alter_column("demand", nullable=False)
        tasks.alter_column("place", nullable=False)
    op.create_index("tasks_by_demand", "tasks", ["status", "demand", "place", "number"])
    op.create_index("tasks_by_place", "tasks", ["status", "place", "number"])
    op.create_index("tasks_by_worker", "tasks", ["worker", "number"])
    op.create_index("tasks_by_reference", "tasks", ["reference", "number"])

    workers = op.create_table(
        "workers",
        sa.Column("worker", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Index("workers_by_time", "seen_at"),
    )
    known = op.get_bind().execute(sa.text("SELECT worker, models, started_at FROM worker_models")).all()
    states = [(name, {"models": json.loads(models), "seen_at": at}) for name, models, at in known]
    op.bulk_insert(workers, [{"worker": name, "state": json.dumps(s), "seen_at": s["seen_at"]} for name, s in states])
    op.drop_table("worker_models")

    op.create_table(
        "markers", sa.Column("cause", sa.Text, primary_key=True), sa.Column("epoch", sa.BigInteger, nullable=False)
    )
    op.create_table(
        "sign_outs", sa.Column("session", sa.Text, primary_key=True), sa.Column("expires_at", sa.Double, nullable=False)
    )


def _fill_tasks(connection: sa.Connection) -> list[dict[str, Any]]:
    """Fill the new columns a page at a time, and return the row of each demand in the queue."""
    page = sa.text("SELECT * FROM tasks WHERE number > :after ORDER BY number LIMIT 1000")
    fill = sa.text("UPDATE tasks SET demand = :demand, place = rank, reference = :reference WHERE task_id = :task_id")
    demands: dict[str, dict[str, Any]] = {}
    after = -1
    while rows := connection.execute(page, {"after": after}).all():
        filled = []
        for row in rows:
            order = json.loads(row.body)["order"]
            parts = {"task_type": row.task_type, "model": order["model"]["name"], "gpu_name": row.gpu_name}
            key = hashlib.blake2b(json.dumps([*parts.values(), row.vram]).encode(), digest_size=16).hexdigest()
            filled.append({"task_id": row.task_id, "demand": key, "reference": order.get("reference")})
            if row.status == "queued" and (key not in demands or row.rank < demands[key]["place"]):
                demands[key] = parts | {"demand": key, "vram": row.vram, "place": row.rank, "number": row.number}
        connection.execute(fill, filled)
        after = rows[-1].number
    return list(demands.values())
