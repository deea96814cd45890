"""Gives each version its own recipe, so that its model can go on with the encoding model and the `layered` target."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_MODEL = sa.table("model", sa.column("id"), sa.column("recipe", sa.JSON))
_VERSION = sa.table("version", sa.column("id"), sa.column("facts", sa.JSON))


def _moved_on(recipe: dict[str, Any]) -> dict[str, Any]:
    """Puts the new defaults in place of the old. A network without the linear decoder learns as before."""
    moved = dict(recipe)
    if recipe["target"] == "pooled" and recipe.get("guide") != "none":
        moved["target"] = "layered"
    if recipe.get("distillation") == 1:
        moved["distillation"] = None
    if recipe["encoder"] == "linear":
        # Values that suited the ridge decoder are on another scale.
        moved |= {"penalty": None, "whitening": None, "trust": None}
        if recipe["axes"] == 256:
            moved["axes"] = 128
    return moved


def upgrade() -> None:
    op.add_column("version", sa.Column("recipe", sa.JSON(), nullable=False, server_default="{}"))
    op.execute("UPDATE version SET recipe = (SELECT recipe FROM model WHERE model.id = version.model_id)")

    connection = op.get_bind()
    for model_id, recipe in connection.execute(sa.select(_MODEL)).all():
        connection.execute(sa.update(_MODEL).where(_MODEL.c.id == model_id).values(recipe=_moved_on(recipe)))
    for version_id, record in connection.execute(sa.select(_VERSION)).all():
        completed = record | {"encoding_model": False, "cross_validation": None, "donors": []}
        connection.execute(sa.update(_VERSION).where(_VERSION.c.id == version_id).values(facts=completed))
