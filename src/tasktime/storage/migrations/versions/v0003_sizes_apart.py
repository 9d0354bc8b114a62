"""A sample's sizes stand apart from its other details, and tasks lose two columns that nothing reads.

The log is not rewritten, so the time that this takes does not grow with it. Its older rows are read as they are.
"""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    with op.batch_alter_table("tasks") as tasks:
        tasks.drop_column("gpu_name")
        tasks.drop_column("vram")
