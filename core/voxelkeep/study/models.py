"""A subject's models and their versions: their status, their donors, which version is best, and which is active.

A donor is another subject's version of `linear`, whose transfer weights a model borrows as a prior.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field, SkipValidation, computed_field
from sqlalchemy import select
from sqlalchemy.orm import object_session

from voxelkeep.arguments import check_name
from voxelkeep.display import wording
from voxelkeep.errors import InputError
from voxelkeep.learning.recipes import ENCODERS, MIN_VALIDATION_TRIALS, AnyRecipe, Recipe, parse_recipe
from voxelkeep.learning.training_record import TrainingRecord
from voxelkeep.metrics.scores import METRICS, Score, Verdict, score_record
from voxelkeep.results import Record, Result
from voxelkeep.store import lookup
from voxelkeep.store.database import Db, Store, read_settings
from voxelkeep.store.journal import recording_decision
from voxelkeep.store.lookup import get_model, get_subject, get_version, record_event, session_numbers, weights_path
from voxelkeep.store.records import Donor, VersionRecord
from voxelkeep.store.settings import Settings
from voxelkeep.store.tables import ModelRow, SessionRow, SubjectRow, VersionRow
from voxelkeep.study.flags import left_out_by
from voxelkeep.study.holding import may_be_learned, refresh_states
from voxelkeep.tasks.specs import DonorSpec
from voxelkeep.text import counted

# A donor's two-way accuracy must exceed this. Chance is 0.5, and the margin allows for settings chosen on those trials.
_MIN_DONOR_TWO_WAY = 0.55
# To be compared with others, a version must have learned this share of the largest number of sessions among them.
_COMPARABLE_SHARE = 0.8


def is_retired_version(version: VersionRow) -> bool:
    """Says whether a version is of a retired kind, which can be run but not trained."""
    return bool(version.record.get("retired"))


# Donors


def _can_donate(version: VersionRow, target: str) -> bool:
    """Says whether a linear version uses the kind of `target`, and decodes its own subject clearly above chance."""
    cross_validation = version.record["cross_validation"]
    if cross_validation is None or is_retired_version(version) or version.recipe["target"] != target:
        return False
    return bool(cross_validation["two_way"]["low"] > _MIN_DONOR_TWO_WAY)


def _donor_version(db: Db, donor: Donor) -> VersionRow | None:
    return db.get_one(SubjectRow, donor.subject_id).models[0].version(donor.version)


def _donor_spec(version: VersionRow) -> DonorSpec:
    donor = Donor(subject_id=version.model.subject_id, version=version.number)
    return DonorSpec(donor=donor, weights=weights_path(version))


def offered_donors(db: Db, subject: SubjectRow, target: str) -> list[DonorSpec]:
    """Lists the other subjects' active versions of `linear` that can be donors. There are none if borrowing is off."""
    if not read_settings(db).borrow:
        return []
    donors = []
    for other in sorted(lookup.subjects(db), key=lambda row: row.id):
        version = other.models[0].active
        if other is not subject and version and _can_donate(version, target):
            donors.append(_donor_spec(version))
    return donors


def donors_of(version: VersionRow) -> list[Donor]:
    return [Donor(**donor) for donor in version.record["donors"]]


def recorded_donors(db: Db, version: VersionRow) -> list[DonorSpec]:
    """Lists the versions that a version borrowed from, or refuses if one of them is gone."""
    specs = []
    for donor in donors_of(version):
        source = _donor_version(db, donor)
        if source is None or source.weights_path is None:
            raise InputError("donor_gone", "A version that it borrowed from was pruned or erased.")
        specs.append(_donor_spec(source))
    return specs


def _all_donors(version: VersionRow) -> set[Donor]:
    """Lists every donor whose data a version depends on. A network inherits what its ancestors borrowed."""
    sources = version.lineage_since_restart if version.recipe["encoder"] in ENCODERS else [version]
    return {donor for source in sources for donor in donors_of(source)}


def donor_names(version: VersionRow) -> list[str]:
    """Names the subjects that a version borrowed from, directly or through its ancestors."""
    db = object_session(version)
    assert db
    subject_ids = {donor.subject_id for donor in _all_donors(version)}
    return sorted({db.get_one(SubjectRow, subject_id).plain_name for subject_id in subject_ids})


def _used_trials(db: Db, session: SessionRow) -> set[int]:
    return {trial.number for trial in lookup.trials_of(db, session.id) if trial.used}


def _is_withdrawn(db: Db, session: SessionRow) -> bool:
    """Says whether any trial that this row of a session used has been withdrawn. A later row may still use them all."""
    latest = next((row for row in session.subject.sessions if row.scan == session.scan), None)
    if latest is None or latest.state == "excluded" or latest.betas_hash != session.betas_hash:
        return True
    return latest is not session and not _used_trials(db, session) <= _used_trials(db, latest)


def borrows_withdrawn_data(model: ModelRow) -> bool:
    """Says whether a model's active version borrowed although borrowing is off, or from trials that were withdrawn."""
    donors = _all_donors(model.active) if model.active else set()
    db = object_session(model)
    assert db
    if donors and not read_settings(db).borrow:
        return True
    borrowed: dict[int, set[int]] = defaultdict(set)  # session ids, by subject
    for donor in donors:
        if source := _donor_version(db, donor):
            borrowed[donor.subject_id].update(source.sessions)
    for subject_id, session_ids in borrowed.items():
        rows = [row for row in db.get_one(SubjectRow, subject_id).all_sessions if row.id in session_ids]
        if any(_is_withdrawn(db, row) for row in rows if not row.current or row.state == "excluded"):
            return True
    return False


# Status


class FlatScore(BaseModel, frozen=True):
    """A score for scripts. Every key is there even with no trial behind it, so that they need no special case."""

    pool: int | None = None
    trials: int = 0
    top1: float | None = None
    top5: float | None = None
    two_way: float | None = None
    chance: dict[str, float] | None = None
    intervals: dict[str, tuple[float, float]] | None = None

    @staticmethod
    def of(score: Score | None) -> "FlatScore":
        if score is None:
            return FlatScore()
        return FlatScore(
            pool=score.pool,
            trials=score.trials,
            top1=score.top1.value,
            top5=score.top5.value,
            two_way=score.two_way.value,
            chance={metric: score.chance(metric) for metric in METRICS},
            intervals={metric: (score.of(metric).low, score.of(metric).high) for metric in METRICS},
        )


class VersionStatus(Result, BaseModel, frozen=True):
    """One version. A study has hundreds, and few are looked into, so the scores are unpacked on demand."""

    version: int
    parent: int | None
    sessions: list[int]
    new_sessions: list[int]
    test_trials: int
    verdict: Verdict
    outdated: bool
    pruned: bool
    donors: list[str]  # the subjects that it borrowed from
    device: str
    parameters: int | None  # that map a trial to its vector. None if it is from an earlier release
    weights_bytes: int | None  # likewise
    created: datetime
    stored_record: SkipValidation[dict[str, Any]] = Field(exclude=True, repr=False)

    @cached_property
    def record(self) -> VersionRecord:
        return VersionRecord(**self.stored_record)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def brain_to_image(self) -> FlatScore:
        return FlatScore.of(self.record.test["brain_to_image"])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def image_to_brain(self) -> FlatScore:
        return FlatScore.of(self.record.test["image_to_brain"])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def repeats_averaged(self) -> FlatScore:
        return FlatScore.of(self.record.averaged)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def validation(self) -> FlatScore:
        return FlatScore.of(self.record.validation)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def training(self) -> TrainingRecord | None:
        return self.record.training

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cross_validation(self) -> FlatScore:
        return FlatScore.of(self.record.cross_validation)

    def _brief(self) -> str:
        return f"version {self.version}, {wording.sessions(self.sessions)}, {wording.VERDICT_NAMES[self.verdict]}"

    def _records(self) -> list[Record]:
        about = {"version": self.version, "sessions": len(self.sessions), "verdict": self.verdict}
        return [
            {**about, "direction": direction, **score_record(score)} for direction, score in self.record.test.items()
        ]


class ModelStatus(Result, BaseModel, frozen=True):
    """A model with its versions, and the sessions that it has yet to learn."""

    name: str
    active_version: int | None
    versions: list[VersionStatus]
    pending_sessions: list[int]
    awaits_new_decoder: bool  # The next update retrains it, with or without a new session.
    borrows_withdrawn_data: bool  # The next update learns its sessions again without them.
    paused: bool  # The study has changed to another encoder, so it learns no more sessions.
    recipe: AnyRecipe

    @property
    def active(self) -> VersionStatus | None:
        return next((version for version in self.versions if version.version == self.active_version), None)

    def _brief(self) -> str:
        return f"{self.name}, {counted(len(self.versions), 'version')}"

    def _records(self) -> list[Record]:
        return [{"model": self.name, **record} for version in self.versions for record in version._records()]


def version_status(version: VersionRow, numbers: dict[int, int]) -> VersionStatus:
    """Describes a version. `numbers` gives each session's number by its id."""
    record = version.record
    return VersionStatus(
        version=version.number,
        parent=version.parent_number,
        sessions=sorted(numbers[session] for session in version.sessions),
        new_sessions=sorted(numbers[session] for session in version.new_sessions),
        test_trials=record["test_trials"],
        verdict=record["verdict"],
        outdated=version.outdated,
        pruned=version.weights_path is None,
        donors=donor_names(version),
        device=record["device"],
        parameters=record.get("parameters"),
        weights_bytes=record.get("weights_bytes"),
        created=version.created,
        stored_record=record,
    )


def pending_sessions(model: ModelRow, again: bool = False) -> list[SessionRow]:
    """Lists the usable sessions that a model has not tried. With `again`, all that its active version lacks."""
    if model.paused:
        return []
    had = set(model.active.sessions) if model.active else set()
    if not again:
        had.update(left_out_by(model))
    return [session for session in model.subject.sessions if session.id not in had and may_be_learned(session)]


def awaits_new_decoder(model: ModelRow) -> bool:
    """Says whether a model must be retrained to replace a retired version. Not if the operator rolled back to it."""
    if model.paused or model.active is None or not is_retired_version(model.active):
        return False
    return all(version.outdated or is_retired_version(version) for version in model.versions)


def model_status(model: ModelRow) -> ModelStatus:
    numbers = session_numbers(model.subject)
    return ModelStatus(
        name=model.name,
        active_version=model.active_number,
        versions=[version_status(version, numbers) for version in model.versions],
        pending_sessions=[session.number for session in pending_sessions(model)],
        awaits_new_decoder=awaits_new_decoder(model),
        borrows_withdrawn_data=borrows_withdrawn_data(model),
        paused=model.paused,
        recipe=parse_recipe(model.recipe),
    )


# Choosing a version


def _ranking_key(version: VersionRow) -> tuple[float, int]:
    """Gives the key by which versions are compared: the validation score, then the number of sessions.

    A network counts with the lower end of its interval, so that it passes `linear` only by more than noise.
    """
    validation = version.record["validation"]
    has_enough_trials = validation is not None and validation["trials"] >= MIN_VALIDATION_TRIALS
    bound = "low" if version.recipe["encoder"] in ENCODERS else "value"
    two_way = validation["two_way"][bound] if has_enough_trials else 0.0
    return two_way, len(version.sessions)


def best_of(versions: Iterable[VersionRow | None]) -> VersionRow | None:
    """Picks the headline among some versions: the best on validation, where a network needs a clear lead.

    With too few validation trials it picks the one with most sessions, and among equals the first, which is `linear`.
    """
    candidates = [version for version in versions if version]
    # A model that is far behind was scored on other trials, so its score does not compare.
    most_sessions = max((len(version.sessions) for version in candidates), default=0)
    comparable = [version for version in candidates if len(version.sessions) >= _COMPARABLE_SHARE * most_sessions]
    return max(comparable, key=_ranking_key, default=None)


def best_version(subject: SubjectRow) -> VersionRow | None:
    """Picks the best of the active versions of a subject's models."""
    return best_of(model.active for model in subject.learning_models)


def choose_version(subject: SubjectRow, model: str | None, number: int | None = None) -> VersionRow:
    """Finds a version, or refuses. The best model stands in for `model`, and the active version for `number`."""
    if model is not None:
        return get_version(get_model(subject, model), number)
    best = best_version(subject)
    if best is None:
        raise InputError("model_not_trained", f"No model of {subject.name} has been trained yet. Run an update first.")
    return get_version(best.model, number)


class Headline(BaseModel, frozen=True):
    """The version whose scores are shown for a session: the best of those that learned it."""

    model: str
    version: int


def versions_by_session(subject: SubjectRow) -> dict[int, list[VersionRow]]:
    """Finds, by session id, each model's version that learned the session. The active lineage is preferred."""
    versions = defaultdict(list)
    for model in subject.models:
        active_lineage = model.active.lineage if model.active else []
        learned_by: dict[int, VersionRow] = {}
        for version in (*model.versions, *active_lineage):
            if not version.outdated:
                learned_by |= dict.fromkeys(version.new_sessions, version)
        for session_id, version in learned_by.items():
            versions[session_id].append(version)
    return versions


def headline_of(versions: Sequence[VersionRow]) -> VersionRow | None:
    """Chooses the best of some versions. One that was judged worse is chosen only if all were."""
    not_worse = [version for version in versions if version.record["verdict"] != "worse"]
    return best_of(not_worse or versions)


def headlines(subject: SubjectRow) -> dict[int, Headline]:
    """Gives, by its number, the headline of each session that a model has learned."""
    versions = versions_by_session(subject)
    found = {}
    for session in subject.sessions:
        if best := headline_of(versions[session.id]):
            found[session.number] = Headline(model=best.model.name, version=best.number)
    return found


# Changes to models


def create_model(store: Store, subject: str, name: str, recipe: Recipe) -> None:
    """Gives a subject another model. It has no version until the next update."""
    name = check_name(name)
    with store.write() as db:
        row = get_subject(db, subject)
        if any(model.name.casefold() == name.casefold() for model in row.models):
            raise InputError("model_exists", f"{subject} already has a model '{name}'.")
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
                "model_exists",
                f"{subject.plain_name} has a model named '{new.name}' that uses another encoder, so the study's "
                f"network cannot take that name. Add a model with the recipe {settings.encoder} instead.",
            )
        refresh_states(subject)


def remove_model(store: Store, subject: str, name: str) -> None:
    """Removes a model that has no version yet. A subject's first model, `linear`, always stays."""
    with store.write() as db:
        model = get_model(get_subject(db, subject), name)
        if model.versions or model is model.subject.models[0]:
            raise InputError(
                "model_not_removable", "Only a model that has no version yet can be removed, and never `linear`."
            )
        record_event(db, f"Removed model {name}", model.subject)
        db.delete(model)


def activate(store: Store, subject: str, model: str, number: int, reason: str) -> None:
    """Makes a version the one that its model uses and builds on. It must be up to date, with sound weights."""
    with store.write() as db:
        row = get_model(get_subject(db, subject), model)
        version = get_version(row, number)
        if version.outdated:
            raise InputError(
                "outdated_version",
                f"Version {number} of {model} is outdated: it was trained on a session that has since been replaced "
                "or excluded, or on a copy of a test image, or it rests on a decision that was undone. "
                "Its scores can still be seen, but it cannot be made active.",
            )
        store.files.checked(weights_path(version))
        with recording_decision(db, f"Made version {number} of {model} active for {subject}", reason, [row.subject]):
            row.active_number = number
            refresh_states(row.subject)
