"""A format after today's, so that migrating can be tested before there is a second real one."""

import shutil
from pathlib import Path

from voxelkeep.store import database

_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9000", "{current}"


def upgrade():
    op.create_table("future", sa.Column("id", sa.Integer, primary_key=True))
    op.add_column("subject", sa.Column("future", sa.Integer))
    op.execute("INSERT INTO future SELECT id FROM session")
"""


def future_format(folder):
    """What to set in `voxelkeep.store.database` to become a release that has it."""
    shutil.copytree(Path(database.__file__).parent / "migrations", folder)
    (folder / "versions/9000_future.py").write_text(_MIGRATION.format(current=database.FORMAT))
    return {"FORMAT": "9000", "MIGRATIONS": str(folder)}
