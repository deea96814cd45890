"""Makes and removes a subject's models, and chooses which version of each is active."""

from sqlalchemy import select

from voxelkeep.errors import InputError
from voxelkeep.fields import check_name
from voxelkeep.recipes import Recipe
from voxelkeep.sessions.states import refresh_states
from voxelkeep.settings import Settings
from voxelkeep.store.database import Db, Store
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.lookup import get_model, get_subject, get_version, record_event, weights_path
from voxelkeep.store.tables import ModelRow, SubjectRow


def create_model(store: Store, subject: str, name: str, recipe: Recipe) -> None:
    """Gives a subject another model. It has no version until the next update."""
    name = check_name(name)
    with store.write() as db:
        row = get_subject(db, subject)
        if any(model.name.casefold() == name.casefold() for model in row.models):
            raise InputError(f"{subject} already has a model '{name}'.")
        row.models.append(ModelRow(name=name, recipe=recipe.model_dump(mode="json")))
        record_event(db, f"Made model {name}", row)


def change_encoder(db: Db, before: Settings, settings: Settings) -> None:
    """Gives every subject the network of the study's new encoder, and pauses that of the encoder `before`."""
    for subject in db.scalars(select(SubjectRow)):
        by_name = {model.name.casefold(): model for model in subject.models}
        old = by_name.get(before.encoder)
        if old and old.recipe["encoder"] == before.encoder:
            old.paused = True
        new = by_name.get(settings.encoder)
        if new is None:
            recipe = settings.network_recipe.model_dump(mode="json")
            subject.models.append(ModelRow(name=settings.encoder, recipe=recipe))
        elif new.recipe["encoder"] == settings.encoder:
            new.paused = False
        else:
            raise InputError(
                f"{subject.plain_name} has a model named '{new.name}' that uses another encoder, so the study's "
                f"network cannot take that name. Add a model with the recipe {settings.encoder} instead."
            )
        refresh_states(subject)


def remove_model(store: Store, subject: str, name: str) -> None:
    """Removes a model that has no version yet. A subject's first model, `linear`, always stays."""
    with store.write() as db:
        model = get_model(get_subject(db, subject), name)
        if model.versions or model is model.subject.models[0]:
            raise InputError("Only a model that has no version yet can be removed, and never `linear`.")
        record_event(db, f"Removed model {name}", model.subject)
        db.delete(model)


def activate(store: Store, subject: str, model: str, number: int, reason: str) -> None:
    """Makes a version the one that its model uses and builds on. It must be up to date, with sound weights."""
    with store.write() as db:
        row = get_model(get_subject(db, subject), model)
        version = get_version(row, number)
        if version.outdated:
            raise InputError(
                f"Version {number} of {model} learned a session that has since been replaced or excluded, or a "
                "copy of a test image, or rests on a decision that was undone. "
                "Its scores can still be seen, but nothing more can be built on it."
            )
        store.files.checked(weights_path(version))
        with recording_decision(db, f"Made version {number} of {model} active for {subject}", reason, [row.subject]):
            row.active_number = number
            refresh_states(row.subject)
