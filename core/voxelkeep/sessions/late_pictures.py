"""Picks up pictures that have arrived since their session was added without them."""

from sqlalchemy import select

from voxelkeep import wording
from voxelkeep.errors import InputError
from voxelkeep.intake.stimuli import Stimuli, open_stimuli
from voxelkeep.sessions.assessing import assess
from voxelkeep.sessions.revising import read_stored, store_revision
from voxelkeep.sessions.splits import place_pictures, register_pictures
from voxelkeep.store.arrays import read_betas
from voxelkeep.store.database import Db, Store, Transaction
from voxelkeep.store.lookup import get_subject, record_event
from voxelkeep.store.tables import SessionRow, TrialRow


def _labels_without_picture(db: Db, subject: str) -> dict[int, set[str]]:
    """Gives, by session number, what the tables call the pictures that were not found."""
    in_use = (SessionRow.subject_id == get_subject(db, subject).id, SessionRow.current, SessionRow.state != "excluded")
    query = select(SessionRow.number, TrialRow.image_name).join(SessionRow).where(*in_use)
    labels: dict[int, set[str]] = {}
    for number, label in db.execute(query.where(TrialRow.image_id.is_(None), TrialRow.image_name != "")):
        labels.setdefault(number, set()).add(label)
    return labels


def _pick_up(store: Store, write: Transaction, stimuli: Stimuli, subject: str, number: int, labels: set[str]) -> None:
    """Gives a session's trials those of their pictures that are there now. That makes a new row, to be learned."""
    names = {label: name for label in sorted(labels) if (name := stimuli.find(label))}
    if not names:
        return
    by_name = stimuli.pictures(list(dict.fromkeys(names.values())))
    pictures = {label: by_name[name] for label, name in names.items()}
    stored = read_stored(store, subject, number)
    betas = read_betas(store.files, stored.path)

    with write() as db:
        placements = place_pictures(db, pictures.values())
        image_ids = register_pictures(db, pictures.values())
        trials = []
        for trial in stored.trials:
            picture = None if trial.image_id else pictures.get(trial.image_name)
            if picture:
                split = placements[picture.identity].split
                trial = trial._replace(image_id=image_ids[picture.identity], image_name=picture.name, split=split)
            trials.append(trial)
        row, trials = assess(betas, trials, stored.profiles)
        store_revision(db, stored, row, trials)

        count = wording.counted(len(by_name), "picture")
        row.imported = row.imported | {
            "notes": [*row.imported["notes"], f"Since then, {count} arrived and came into use."]
        }
        record_event(db, f"Picked up {count} that session {number} had lacked", row.subject)


def pick_up_late_pictures(store: Store, write: Transaction, subject: str) -> list[str]:
    """Looks again for the pictures that a subject's sessions lack. Returns a line for each that could not be used."""
    place = store.locate(store.settings().images)
    with store.read() as db:
        labels_by_session = _labels_without_picture(db, subject)
    if not labels_by_session or not place.exists():
        return []
    stimuli = open_stimuli(place)
    problems = []
    for number, labels in labels_by_session.items():
        try:
            _pick_up(store, write, stimuli, subject, number, labels)
        except InputError as error:
            problems.append(f"{subject}, session {number} goes on without its late pictures. {error}")
    return problems
