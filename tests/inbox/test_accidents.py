"""What happens in real scans, and the way forward from each without editing a file."""

import nibabel
import numpy as np
import pytest
from scipy import ndimage

from tests.benchmarks.series import haxby_session
from tests.support.bids import AFFINE, BRAIN, TR, TRIALS, VOLUMES, volume, write, write_events
from tests.support.errors import refused
from tests.support.lab import codes, exported
from tests.support.scanner import write_tsv
from voxelkeep.errors import Fix
from voxelkeep.handover import Choices
from voxelkeep_app.cli.main import run

VIEW = "sub-s1_ses-1_task-view"


def remark(session):
    (flag,) = [flag for flag in session.flags if flag.code == "incomplete_run"]
    assert not flag.holds
    return flag.message


def test_a_run_that_stopped_early_keeps_its_scanned_trials(study, bids):
    bids.run(f"{VIEW}_run-1")
    for number, volumes in ((2, 26), (3, 8)):
        bids.run(f"{VIEW}_run-{number}", rows := bids.rows(), bids.scan(rows, volumes))
    session = bids.add(study)
    assert session.trials == TRIALS + 8 and bids.agreement(study) > 0.8
    assert "4 trials after the scan ended at 52 s" in remark(session) and "8 volumes" in remark(session)


def test_events_that_outlast_every_run_are_asked_about_once(study, bids):
    for label in (1, 2):
        bids.run(f"sub-s1_ses-{label}_task-view", rows := bids.rows(), bids.scan(rows, 32))
    with refused("onset_after_run", fix=Fix("trim_events", True)):
        bids.add(study)
    bids.add(study, trim_events=True)
    assert bids.add(study, "2").trials == 10 and bids.agreement(study, 2) > 0.8


def test_practice_before_the_scan_is_left_out(study, bids):
    rows = bids.rows()
    bids.run(VIEW, [(-40.0, 2.0, bids.names[0]), (-12.0, 2.0, bids.names[1]), *rows])
    session = bids.add(study)
    assert exported(study)["images"].tolist() == [row[2] for row in rows]
    assert "2 trials before the scan" in remark(session) and bids.agreement(study) > 0.8


def test_unknown_durations_are_the_usual_one(study, bids):
    rows = bids.run(VIEW)
    bids.add(study)
    known = study.betas("s1", 1)
    write_events(bids.raw(VIEW), [(onset, "n/a" if onset % 18 == 0 else 2, name) for onset, _, name in rows])
    assert any("4 trials without a duration" in note for note in bids.add(study, replace=True).imported.notes)
    assert np.array_equal(study.betas("s1", 1), known)


@pytest.mark.parametrize(
    ("kind", "image", "modelled"), [("null", True, []), ("-1", False, []), ("feedback_win", True, ["feedback_win"])]
)
def test_rows_that_are_no_trials_are_not_stored(study, bids, kind, image, modelled):
    rows = bids.run(VIEW)
    others = [(onset + 3, 1, bids.names[0] if image else "n/a", kind) for onset, *_ in rows[::3]]
    table = sorted([*((*row, "image") for row in rows), *others])
    write_tsv(bids.raw(VIEW), [["onset", "duration", "stim_file", "trial_type"], *table])
    session = bids.add(study)
    assert session.trials == TRIALS and session.imported.fitting.other_events == modelled


def test_a_wrong_repetition_time_is_settled_once_for_files_that_say_the_same(study, bids, capsys):
    for label, header, stated in ((1, 1.0, TR), (2, 1.0, TR), (3, 1.0, 2.5), (4, 2.5, 2.5)):
        stem = f"sub-s1_ses-{label}_task-view"
        bids.run(stem, rows := bids.rows(), values := bids.scan(rows), RepetitionTime=stated)
        volume(bids.derived(stem), values, tr=header)
    with refused("tr_mismatch"):
        bids.add(study)
    bids.add(study, repetition_time=TR)
    assert bids.add(study, "2").imported.fitting.runs[1].repetition_time == TR
    with refused("tr_mismatch"):
        bids.add(study, "3")
    assert bids.add(study, "4").imported.fitting.runs[1].repetition_time == 2.5

    assert len(study.settings.describe_choices()) == 1
    assert run(["settings", str(study.path), "repetition_times=", "tasks=", "space=", "auto_mask="]) == 0
    assert study.settings.model_dump(include=set(Choices.model_fields)) == Choices().model_dump()


def test_even_volume_times_give_the_repetition_time(study, bids):
    bids.run(VIEW, VolumeTiming=[TR * index for index in range(VOLUMES)])
    assert bids.add(study).imported.fitting.runs[1].repetition_time == TR


@pytest.mark.parametrize(
    ("header", "unit", "columns"),
    [
        ("image.started,image.stopped,waiting_fmri.stopped", 1, None),
        ("show.started,show.stopped,wait.stopped", 1, {"onset": "show.started", "trigger": "wait.stopped"}),
        ("Pic.OnsetTime,Pic.OffsetTime,Sync.RTTime", 1000, {"onset": "Pic.OnsetTime", "trigger": "Sync.RTTime"}),
    ],
)
def test_onsets_in_a_log_count_from_each_runs_trigger(study, bids, tmp_path, header, unit, columns):
    lines = [f"current_image,run_num,{header}"]
    for number in (1, 2):
        start = 170.5 * number
        lines.append(f",,,,{unit * start}")
        for onset, duration, name in bids.run(f"{VIEW}_run-{number}"):
            lines.append(f"{name},{number - 1},{unit * (start + onset)},{unit * (start + onset + duration)},")
    log = write(tmp_path / "log.csv", "\n".join(lines))
    bids.add(study)
    expected = study.betas("s1", 1)
    if columns:
        with refused("missing_column", fix=Fix("onset")):
            bids.add(study, trials=log, replace=True)
        bids.add(study, trials=log, replace=True, columns=columns)
    bids.add(study, trials=log, replace=True)
    np.testing.assert_allclose(study.betas("s1", 1), expected, atol=1e-3)


def test_volumes_of_zeros_are_censored_but_an_unfinished_copy_is_refused(study, bids):
    bids.run(VIEW, rows := bids.rows(), values := bids.scan(rows))
    bids.derived(VIEW).unlink()
    values[..., [0, 1, -1]] = 0
    path = volume(bids.derived(VIEW, "space-T1w_desc-preproc_bold.nii"), values)
    mask = bids.derived(VIEW, "space-T1w_desc-brain_mask.nii.gz")
    session = bids.add(study, mask=mask)
    assert session.imported.fitting.runs[1].censored_volumes == 3 and not session.is_in_doubt
    values[:, :, 3:, -2] = 0
    volume(path, values)
    with refused("incomplete_file"):
        bids.add(study, replace=True)


def test_series_in_their_runs_own_spaces_are_refused_unless_another_space_is_there(study, bids):
    rows = bids.run(VIEW, space="")
    with refused("runs_in_own_space", "--output-spaces T1w", Fix("space", "native")):
        bids.add(study)
    bids.run(VIEW, rows)
    assert bids.add(study).imported.space == "T1w"


MOTIONS = {
    "one voxel": lambda values: np.roll(values, 1, 0),
    "most of a voxel": lambda values: ndimage.shift(values, (0, 0.8, 0, 0), order=1, mode="grid-wrap"),
    "turned": lambda values: ndimage.rotate(values, 20, reshape=False, order=1, mode="grid-wrap"),
    "mirrored": lambda values: values[::-1],
}


@pytest.mark.parametrize("motion", MOTIONS)
def test_a_run_that_does_not_line_up_holds_the_session_until_it_is_excluded(study, bids, motion):
    for number in (1, 2, 3):
        values = bids.scan(rows := bids.rows())
        bids.run(f"{VIEW}_run-{number}", rows, MOTIONS[motion](values) if number == 1 else values)
    session = bids.add(study)
    assert session.state == "held" and "run_misaligned" in codes(session)
    assert [bool(run.misalignment) for run in session.imported.fitting.runs.values()] == [True, False, False]
    study.exclude("s1", 1, runs=[1])
    assert "run_misaligned" not in codes(study.session("s1", 1))


def test_another_gain_or_a_slight_motion_is_no_misalignment(study, bids):
    changes = (
        lambda values: values,
        lambda values: 3 * values * np.linspace(0.9, 1.1, 8)[:, None, None, None],
        lambda values: ndimage.shift(values, (0.2, 0, 0, 0), order=1, mode="grid-wrap"),
        lambda values: 100 * values / values.mean(3, keepdims=True),
    )
    for number, change in enumerate(changes, 1):
        bids.run(f"{VIEW}_run-{number}", rows := bids.rows(), change(bids.scan(rows)))
    assert "run_misaligned" not in codes(bids.add(study))


def test_a_subject_keeps_their_space_whatever_its_size(study, bids):
    bids.run(VIEW)
    bids.run("sub-s1_ses-2_task-view", space="space-MNI152NLin6Asym_")
    bids.add(study)
    with refused("other_space", "MNI152NLin6Asym.*T1w"):
        bids.add(study, "2")
    assert [session.code for session in study.preview_dataset(bids.root).sessions] == ["", "other_space"]


def test_a_larger_field_of_view_is_cut_to_the_subjects_voxels(study, bids):
    bids.run(VIEW)
    bids.run(stem := "sub-s1_ses-2_task-view")
    bids.add(study)
    bids.add(study, "2")
    expected = study.betas("s1", 2)
    values = nibabel.load(bids.derived(stem)).get_fdata()
    moved = AFFINE + np.eye(4, k=3) * -4
    volume(bids.derived(stem), np.pad(values, ((2, 0), (0, 1), (0, 0), (0, 0)), constant_values=5), moved)
    bids.add(study, "2", replace=True)
    assert np.array_equal(study.betas("s1", 2), expected) and expected.shape[1] == BRAIN.sum()

    for cut, affine in (
        (values[:-2], AFFINE),
        (np.pad(values, ((1, 0), (0, 0), (0, 0), (0, 0))), moved + np.eye(4, k=3)),
    ):
        volume(bids.derived(stem), cut, affine)
        with refused("grid_mismatch") as caught:
            bids.add(study, "2", replace=True)
        assert not caught.value.fixes


def test_real_runs_are_neither_misaligned_nor_the_same_scan(data, tmp_path):
    session, *_ = haxby_session(data, tmp_path)
    assert len(session.imported.fitting.runs) == 12 and "run_misaligned" not in codes(session)


def test_a_log_may_have_practice_before_its_trigger_and_a_run_that_was_lost(study, bids, tmp_path):
    lines = ["current_image,run_num,image.started,image.stopped,waiting_fmri.stopped", f"{bids.names[0]},1,5,7,"]
    for number in (1, 2, 3):
        rows = bids.rows() if number == 2 else bids.run(f"{VIEW}_run-{number}")
        lines.append(f",,,,{200 * number}")
        lines += [f"{name},{number},{200 * number + onset},{200 * number + onset + 2}," for onset, _, name in rows]
    session = bids.add(study, trials=write(tmp_path / "log.csv", "\n".join(lines)))
    assert "Run 2 is skipped" in remark(session) and "1 trial before the scan" in remark(session)
    assert session.trials == 2 * TRIALS and bids.agreement(study) > 0.8


def test_a_run_without_confounds_or_without_a_scanned_trial_can_be_left_out(study, bids):
    for number in (1, 2):
        bids.run(f"{VIEW}_run-{number}")
    bids.derived(f"{VIEW}_run-2", "desc-confounds_timeseries.tsv").unlink()
    bids.run(f"{VIEW}_run-3", rows := bids.rows()[7:], bids.scan(rows, 21))
    with refused("run_mismatch", fix=Fix("skip_incomplete_runs", True)):
        bids.add(study)
    assert bids.add(study, skip_incomplete_runs=True).trials == TRIALS
