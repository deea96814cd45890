import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.errors import refused
from voxelkeep.errors import DamagedStudy
from voxelkeep.store.database import Store
from voxelkeep.store.tables import Base


def test_the_migrations_give_the_tables_that_the_code_expects(study):
    with Store.open(study.path).write() as db:
        assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []
        pragmas = [
            db.connection().exec_driver_sql(f"PRAGMA {name}").scalar()
            for name in ("journal_mode", "synchronous", "foreign_keys")
        ]
    assert pragmas == ["delete", 2, 1]


def test_a_study_is_never_made_over_another(study, lab):
    with refused("study_exists"):
        lab.study(study.path)


def test_a_changed_file_is_never_used(learned, tmp_path):
    path = next(learned.path.glob("subjects/*/sessions/1.*"))
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    with refused("damaged_study", "has changed", kind=DamagedStudy):
        learned.export("s1", 1, tmp_path / "out.npz")


@pytest.mark.parametrize("subject", ["../out", "a\\b", "", "..", "a\nb"])
def test_a_subjects_id_is_a_plain_name(study, lab, subject):
    with refused("invalid_name"):
        lab.add(study, 1, subject=subject)


def test_a_subject_that_differs_only_in_case_is_taken_for_a_slip(study, lab):
    lab.add(study, 1)
    with refused("similar_subject"):
        lab.add(study, 2, subject="S1")
