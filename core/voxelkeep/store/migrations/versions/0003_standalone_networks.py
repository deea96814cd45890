"""Moves networks on to standing alone, and lets a model be paused."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_Recipe = dict[str, Any]
_JOB = sa.table("job", sa.column("id"), sa.column("kind"), sa.column("arguments", sa.JSON))
# By setting: the default of a network with a guide in format 0002, and its default now.
_DEFAULTS = {
    "patches": (64, 8),
    "dropout": (0.1, 0.0),
    "batch_size": (256, 128),
    "epochs": (10, None),
    "learning_rate": (0.001, 0.002),
    "protection_weight": (1.0, 100.0),
    "keep_best": (True, False),
}


def _as_it_was_trained(recipe: _Recipe) -> _Recipe:
    """Restates a stored network's recipe in today's settings. `patience` used to apply only to a correction."""
    guide = "imitation" if recipe["guide"] == "teacher" else recipe["guide"]
    return recipe | {"guide": guide, "generative_replay": 0, "patience": None}


def _moved_on(recipe: _Recipe) -> _Recipe:
    """Gives a network with a guide the new defaults in place of the old. One without a guide learns as before."""
    if recipe["guide"] == "none":
        return _as_it_was_trained(recipe)
    new_defaults = {name: new for name, (old, new) in _DEFAULTS.items() if recipe[name] == old}
    return recipe | new_defaults | {"guide": "teacher", "generative_replay": 64, "patience": None}


def _change_networks(connection: sa.Connection, table_name: str, change: Callable[[_Recipe], _Recipe]) -> None:
    table = sa.table(table_name, sa.column("id"), sa.column("recipe", sa.JSON))
    for row_id, recipe in connection.execute(sa.select(table)).all():
        if "guide" in recipe:
            connection.execute(sa.update(table).where(table.c.id == row_id).values(recipe=change(recipe)))


def _move_comparison_jobs_on(connection: sa.Connection) -> None:
    """Changes the recipes that a comparison was queued with, so that it can still be run or retried."""
    for job_id, _, arguments in connection.execute(sa.select(_JOB).where(_JOB.c.kind == "compare")).all():
        for arm in arguments.get("arms", ()):
            if "guide" in arm["recipe"]:
                arm["recipe"] = _moved_on(arm["recipe"])
        connection.execute(sa.update(_JOB).where(_JOB.c.id == job_id).values(arguments=arguments))


def upgrade() -> None:
    op.add_column("model", sa.Column("paused", sa.Boolean(), nullable=False, server_default="0"))
    connection = op.get_bind()
    _change_networks(connection, "version", _as_it_was_trained)
    _change_networks(connection, "model", _moved_on)
    _move_comparison_jobs_on(connection)
