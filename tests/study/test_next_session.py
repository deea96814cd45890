import shutil

import pytest

from tests.support.errors import refused
from voxelkeep.io.next_files import find_renaming, next_files


def found(tmp_path, last, others, subject="s1", number=1):
    for name in (*last, *others):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    renaming = find_renaming([tmp_path / name for name in last], subject, number)
    paths = next_files([tmp_path / name for name in last], renaming) if renaming else []
    return [path.relative_to(tmp_path).as_posix() for path in paths]


def bids(label, *runs, subject="01", kind="bold.nii.gz"):
    return [f"sub-{subject}/ses-{label}/func/sub-{subject}_ses-{label}_run-{run}_{kind}" for run in runs]


@pytest.mark.parametrize(
    ("last", "expected", "decoys"),
    [
        (["betas_session01.npy"], ["betas_session02.npy"], ["betas_session03.npy", "betas_session12.npy"]),
        (["s1/betas1.npy"], ["s1/betas2.npy"], ["s2/betas1.npy", "s2/betas2.npy"]),
        (["P1_day1.mat"], ["P1_day2.mat"], ["P2_day2.mat", "P2_day1.mat"]),
        (["w1/run1.nii", "w1/run2.nii"], ["w2/run1.nii", "w2/run2.nii", "w2/run10.nii"], ["w2/mask.nii"]),
        (["ses1/beta_01.nii", "ses1/beta_02.nii"], ["ses2/beta_01.nii", "ses2/beta_03.nii"], []),
        (["s1_ses1_2025-03-04_10h12.15.csv"], ["s1_ses2_2025-03-11_09h58.02.csv"], ["s2_ses2_2025-03-11_09h58.02.csv"]),
        (bids("01", 1, 2), bids("02", 1, 2, 3), [*bids("02", 1, subject="02"), *bids("02", 1, kind="boldref.nii.gz")]),
        (bids("9", 1), bids("10", 1), bids("11", 1)),
        (bids("20250304", 1), bids("20250311", 1), [*bids("20250225", 1), *bids("20250318", 1)]),
        (["s1.npy"], [], ["s2.npy"]),
        (["sub-01/betas.npy"], [], ["sub-02/betas.npy"]),
        (["monday/betas.npy"], [], ["tuesday/betas.npy"]),
        (["ses-1/b.npy"], [], []),
    ],
)
def test_the_next_sessions_files_are_found_and_never_another_subjects(tmp_path, last, expected, decoys):
    assert found(tmp_path, last, [*decoys, *expected]) == expected


def test_a_folder_that_is_named_after_the_subject_is_not_counted_on(tmp_path):
    assert found(tmp_path, ["1/betas.npy"], ["2/betas.npy"], subject="1") == []
    assert found(tmp_path, ["001/betas.npy"], ["002/betas.npy"], subject="sub-01") == []


def test_a_table_is_proposed_again_only_if_it_has_every_session(study, lab, tmp_path):
    assert lab.add(study, 1) and study.next_session("s1").handover().trials == (lab.table(2),)

    study.add_session("s2", 3, lab.betas(3), shutil.copy(lab.table(3), tmp_path / "monday.csv"))
    assert study.next_session("s2").fields["betas"] == [lab.betas(4)]
    with refused("next_table_not_found"):
        study.next_session("s2").handover()

    rows = [f"{number},{lab.names[image]}" for number in (5, 6) for image in lab.sessions[number].images]
    (tmp_path / "all.csv").write_text("\n".join(["session,image", *rows]))
    study.add_session("s3", 5, lab.betas(5), tmp_path / "all.csv")
    assert study.next_session("s3").handover().trials == (tmp_path / "all.csv",)


def test_a_folder_that_has_the_sessions_number_by_chance_is_not_renamed(tmp_path):
    (folder := tmp_path / "study1").mkdir()
    for name in ("betas1.npy", "betas2.npy"):
        (folder / name).touch()
    last = [folder / "betas1.npy"]
    assert next_files(last, find_renaming(last, "ann", 1)) == [folder / "betas2.npy"]
    runs = [*last, folder / "betas2.npy"]
    assert next_files(runs, find_renaming(runs, "ann", 1)) == []


def test_a_table_is_found_in_another_folder_that_has_the_sessions_number_by_chance(tmp_path):
    assert found(tmp_path, ["scans/betas1.npy"], ["scans/betas2.npy", "exp1/trials2.csv"]) == ["scans/betas2.npy"]
    renaming = find_renaming([tmp_path / "scans/betas1.npy"], "ann", 1)
    assert next_files([tmp_path / "exp1/trials1.csv"], renaming) == [tmp_path / "exp1/trials2.csv"]
