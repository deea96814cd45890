import json
import shutil

import nibabel
import numpy as np
import pytest
from nibabel.cifti2.cifti2_axes import BrainModelAxis, SeriesAxis

from tests.support import scanner
from tests.support.errors import refused
from tests.support.lab import codes, exported, fingerprint
from tests.support.scanner import change_column, correlation, lab_scan, read_tsv, sidecar_of, write_tsv, write_volumes
from voxelkeep.errors import Cancelled, Fix
from voxelkeep.handover import Handover
from voxelkeep.progress import Progress
from voxelkeep.views import Views
from voxelkeep_app.cli.main import run


@pytest.fixture
def scan(lab):
    return lab_scan(lab)[0]


@pytest.fixture
def files(lab, tmp_path):
    scan, names = lab_scan(lab)
    return scan.write(tmp_path / "func", names)


def betas_of(study, subject="s1", **files):
    study.add_session(subject, 1, **files)
    return exported(study, subject=subject)["betas"]


def test_time_series_become_betas_with_a_record_of_how(lab, study, scan, files):
    arguments = [part for role in ("bold", "trials", "confounds") for part in (f"--{role}", *map(str, files[role]))]
    command = ["add", str(study.path), "--subject", "s1", "--session", "1", "--mask", str(files["mask"]), *arguments]
    assert run(command) == 0
    stored = exported(study)
    assert scan.agreement(stored["betas"]) > 0.7
    assert stored["images"].tolist() == lab_scan(lab)[1]

    session = study.session("s1", 1)
    fitting = session.imported.fitting
    assert not session.is_in_doubt and list(fitting.runs) == [1, 2, 3] and len(fitting.confounds) == 6
    assert 40 < fitting.runs[1].tsnr < 100 and 0.3 < fitting.runs[1].explained < 1
    assert session.run_table()[0][-3:] == ["Motion (mm)", "tSNR", "Explained"]
    study.report("s1", 1, out := study.path.parent / "report.html")
    study.report("s1", 1, out)  # It knows its own tables, and so may replace them.
    assert "tSNR" in out.read_text() and "Fitted by Voxelkeep" in out.read_text()


def test_files_are_paired_by_their_runs_in_whatever_order(study, files):
    expected = betas_of(study, **files)
    mixed = files | {"bold": files["bold"][::-1], "confounds": files["confounds"][1:] + files["confounds"][:1]}
    np.testing.assert_allclose(betas_of(study, "s2", **mixed), expected, atol=1e-4)


def test_one_table_may_hold_all_runs(study, files, tmp_path):
    rows = [[*row, run] for run, path in enumerate(files["trials"], 1) for row in read_tsv(path)[1:]]
    write_tsv(tmp_path / "all.tsv", [["onset", "duration", "trial_type", "stim_file", "run"], *rows[::-1]])
    expected = betas_of(study, **files).reshape(3, 50, -1)[::-1].reshape(150, -1)
    assert correlation(betas_of(study, "s2", **files | {"trials": tmp_path / "all.tsv"}), expected) > 0.9999


def as_cifti(path, series):
    axes = (SeriesAxis(0, 2.0, len(series)), BrainModelAxis.from_mask(np.ones(series.shape[1], bool), "CortexLeft"))
    nibabel.save(nibabel.Cifti2Image(series, axes), cifti := path.with_name(f"{path.name}_bold.dtseries.nii"))
    return [cifti]


def as_gifti(path, series):
    paths = []
    for side, half in zip("LR", np.split(series, 2, axis=1), strict=True):
        paths.append(path.with_name(f"{path.name}_hemi-{side}_bold.func.gii"))
        nibabel.save(nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(row) for row in half]), paths[-1])
        sidecar_of(paths[-1]).write_text('{"RepetitionTime": 2}')
    return paths


@pytest.mark.parametrize("write", [as_cifti, as_gifti])
def test_surfaces_give_the_same_betas_as_volumes(study, scan, files, tmp_path, write):
    bold = []
    for number, series in enumerate(scan.series, 1):
        bold += write(tmp_path / f"sub-s1_ses-1_task-view_run-{number}_space-fsLR", series)
    np.save(tmp_path / "mask.npy", np.arange(180) < 120)
    surface = betas_of(study, "s2", **files | {"bold": bold[::-1], "mask": tmp_path / "mask.npy"})
    np.testing.assert_allclose(surface, betas_of(study, **files), atol=1e-3)


def test_start_time_says_when_a_volume_was_taken(lab, study, tmp_path):
    scan, names = lab_scan(lab, tr=3.0, start_time=2.9)
    files = scan.write(tmp_path / "late", names)
    right = study.add_session("s1", 1, **files).imported.fitting
    for bold in files["bold"]:
        sidecar_of(bold).write_text('{"RepetitionTime": 3, "SliceTimingCorrected": true}')
    unstated = study.add_session("s2", 1, **files).imported.fitting
    assert (right.runs[1].start_time, unstated.runs[1].start_time) == (2.9, 1.5)
    assert abs(right.best_shift) <= 0.5 and unstated.best_shift <= right.best_shift - 1


def test_a_header_in_milliseconds_and_an_inherited_sidecar_are_read(study, scan, files):
    for bold, series in zip(files["bold"], scan.series, strict=True):
        write_volumes(bold, series, 2000, "msec")
        sidecar_of(bold).unlink()
    (bold.parent.parent / "dataset_description.json").write_text("{}")
    (bold.parent.parent / "task-view_bold.json").write_text('\ufeff{"RepetitionTime": 2, "StartTime": 0.25}', "utf-8")
    (bold.parent.parent / "task-rest_bold.json").write_text('{"RepetitionTime": 1}')
    first = study.add_session("s1", 1, **files).imported.fitting.runs[1]
    assert (first.repetition_time, first.start_time) == (2, 0.25)


def say(**fields):
    return lambda files: sidecar_of(files["bold"][1]).write_text(json.dumps(fields))


def change(name, how):
    return lambda files: change_column(files["trials"][1], name, how)


def rewrite(role, how):
    return lambda files: write_tsv(files[role][1], how(read_tsv(files[role][1])))


def without_repetition_time(files):
    write_volumes(files["bold"][1], np.ones((200, 180), np.float32), 1, "unknown")
    sidecar_of(files["bold"][1]).unlink()


def copy_a_run(files):
    for role in ("bold", "trials", "confounds"):
        shutil.copy(files[role][0], files[role][1])


SLIPS = {
    ("tr_mismatch", "2 s in its header, but 1.5 s in its JSON file"): say(RepetitionTime=1.5),
    ("invalid_tr", "RepetitionTime of 2000. The value seems to be in milliseconds"): say(RepetitionTime=2000),
    ("invalid_start_time", "StartTime of 980 s"): say(RepetitionTime=2, StartTime=980),
    ("uneven_volume_timing", ""): say(VolumeTiming=[0, 3, 4]),
    ("invalid_sidecar", "bold.json"): say(RepetitionTime="two"),
    ("missing_tr", ""): without_repetition_time,
    ("onsets_in_milliseconds", ""): change("onset", lambda onset: 1000 * onset),
    ("durations_in_milliseconds", ""): change("duration", lambda _: 250),
    ("onsets_in_volumes", ""): lambda files: [
        change_column(path, "onset", lambda onset: onset / 2) for path in files["trials"]
    ],
    ("run_mismatch", "run-02.*no rows"): rewrite("trials", lambda rows: rows[:1]),
    ("onset_after_run", ""): change("onset", lambda onset: onset + 40),
    ("onset_before_run", ""): change("onset", lambda onset: onset - 100),
    ("missing_onset", ""): change("onset", lambda onset: "n/a" if onset > 100 else onset),
    ("missing_column", "column named onset"): rewrite("trials", lambda rows: [row[1:] for row in rows]),
    ("duplicate_onset", ""): rewrite("trials", lambda rows: [*rows, rows[-1]]),
    ("confound_length_mismatch", r"rows, but .* has \d+ volumes"): rewrite("confounds", lambda rows: rows[:-3]),
    ("run_mismatch", "run-02.*no time series"): lambda files: files["bold"].pop(1),
    ("run_mismatch", "no confounds for task-view_run-03"): lambda files: files["confounds"].pop(),
    ("duplicate_series", ""): copy_a_run,
    ("series_as_betas", ""): lambda files: files.update(betas=files.pop("bold")),
    ("betas_or_bold", ""): lambda files: files.update(betas=files["bold"]),
}


@pytest.mark.parametrize(("code", "facts"), SLIPS)
def test_a_slip_is_refused_with_its_cause(study, files, code, facts):
    before = fingerprint(study.path)
    SLIPS[code, facts](files)
    with refused(code, facts):
        study.add_session("s1", 1, **files)
    assert fingerprint(study.path) == before


def test_the_operator_settles_a_disputed_repetition_time(study, files):
    say(RepetitionTime=1.5)(files)
    assert study.add_session("s1", 1, **files, repetition_time=2).imported.fitting.runs[2].repetition_time == 2


def test_gaps_and_outliers_in_confounds_are_understood(study, files):
    header, *rows = read_tsv(files["confounds"][0])
    more = [["n/a" if not place else 0.2, int(place == 0), int(place == 30), "n/a"] for place in range(len(rows))]
    rows[4][0] = "n/a"
    names = ["framewise_displacement", "non_steady_state_outlier00", "motion_outlier00", "csf"]
    write_tsv(files["confounds"][0], [header + names, *(row + own for row, own in zip(rows, more, strict=True))])
    imported = study.add_session("s1", 1, **files).imported
    assert imported.motion[1] == pytest.approx((0.2, 0.2)) and imported.fitting.runs[1].censored_volumes == 2
    steps = abs(np.diff(np.array(read_tsv(files["confounds"][1])[1:], float), axis=0)) @ np.repeat([1, 50], 3)
    assert imported.motion[2] == pytest.approx((steps.mean(), steps.max()))


def test_other_events_are_modelled_and_not_stored(study, files):
    for path in files["trials"]:
        more = [[2, 3, "instruction", "n/a"], [5, 4, "fixation", "n/a"], [31.7, "n/a", "press", "n/a"]]
        write_tsv(path, read_tsv(path) + more)
    session = study.add_session("s1", 1, **files)
    assert session.trials == 150 and session.imported.fitting.other_events == ["instruction", "press"]


def test_shifted_events_hold_the_session_until_they_are_moved(study, scan, files):
    for path in files["trials"]:
        change_column(path, "onset", lambda onset: onset + 8)
    held = study.add_session("s1", 1, **files)
    seconds = held.imported.fitting.best_shift
    assert held.state == "held" and seconds == pytest.approx(-8, abs=0.5)
    assert f"shifted {-seconds:g} s earlier" in held.flags[0].message
    assert study.add_session("s1", 1, **files, shift_events=seconds, replace=True).state == "waiting"
    assert scan.agreement(exported(study)["betas"]) > 0.7


def test_a_shifted_or_ruined_run_holds_the_session_until_it_is_excluded(lab, study, tmp_path):
    scan, names = lab_scan(lab, trials=250, runs=5)
    scan.series[0] += np.random.default_rng(0).normal(0, 80, scan.series[0].shape).astype(np.float32)
    files = scan.write(tmp_path / "func", names)
    change_column(files["trials"][3], "onset", lambda onset: onset + 6)
    assert {"noisy_run", "run_shifted"} <= set(codes(study.add_session("s1", 1, **files)))
    study.exclude("s1", 1, runs=[1, 4])
    assert study.session("s1", 1).state == "waiting"


def test_betas_from_elsewhere_beside_fitted_ones_are_flagged(lab, study, files):
    study.add_session("s1", 1, **files)
    assert "mixed_betas" in codes(lab.add(study, 2)) and "mixed_betas" not in codes(study.session("s1", 1))


def test_cancelling_the_fit_stores_nothing(study, files):
    def cancel_in_the_fit(tick):
        if tick.message.startswith("Fitting betas"):
            raise Cancelled

    with pytest.raises(Cancelled):
        study.add_session("s1", 1, progress=Progress(cancel_in_the_fit), **files)
    assert not study.status().subjects


def write_bids(lab, root, sessions=("1", "2")):
    """A raw dataset with fMRIPrep's output: two tasks with events and one without, in two spaces."""
    pipeline = root / "derivatives" / "fmriprep"
    for number, label in enumerate(sessions, 1):
        within = f"sub-s1/ses-{label}/func"
        for task, trials in (("view", 150), ("faces", 30), ("rest", 30)):
            scan, names = lab_scan(lab, number, trials)
            for space in ("T1w", "MNI152NLin2009cAsym_res-2"):
                stem = f"sub-s1_ses-{label}_task-{task}"
                files = scan.write(pipeline / within, names, stem, space, events_folder=root / within)
                for bold in files["bold"]:
                    shutil.copy(files["mask"], str(bold).replace("preproc_bold", "brain_mask"))
                    shutil.copy(files["mask"], str(bold).replace("desc-preproc_bold", "boldref"))
                files["mask"].unlink()
        for events in files["trials"]:
            events.unlink()
    for folder in (root, pipeline):
        (folder / "dataset_description.json").write_text("{}")
    return pipeline


def test_task_and_space_are_asked_for_once(lab, study, tmp_path):
    pipeline = write_bids(lab, tmp_path / "bids")

    def files(number):
        return {"bold": pipeline / f"sub-s1/ses-{number}", "trials": tmp_path / f"bids/sub-s1/ses-{number}"}

    preview = Views(study).preview(Handover(subject="s1", number=1, **files(1)))
    assert preview.offer == (["faces", "view"], ["MNI152NLin2009cAsym:res-2", "T1w"], [])
    assert (preview.code, preview.fixes) == ("ambiguous_task", (Fix("tasks"),)) and "faces, view" in preview.problem
    with refused("ambiguous_space"):
        study.add_session("s1", 1, **files(1), tasks=["view"])
    study.add_session("s1", 1, **files(1), tasks=["view"], space="MNI152NLin2009cAsym")
    second = study.add_session("s1", 2, **files(2))
    assert (second.trials, second.voxels, len(second.imported.motion)) == (150, 120, 3)
    assert not any("T1w" in name or "faces" in name for name, _ in second.imported.sources)


@pytest.mark.parametrize("labels", [("01", "02"), ("20240131", "20240207")])
def test_a_bids_dataset_is_added_whole(lab, study, tmp_path, labels):
    write_bids(lab, tmp_path / "bids", labels)
    command = ["add-dataset", str(study.path), str(tmp_path / "bids")]
    assert run(command) == 2 and not study.jobs.recent()
    assert run([*command, "--task", "view", "--space", "T1w"]) == 0
    sessions = study.status().subject("s1").sessions
    assert [(session.number, session.trials) for session in sessions] == [(1, 150), (2, 150)]
    assert not any(entry.is_new for entry in study.preview_dataset(tmp_path / "bids").sessions)


def test_the_inbox_takes_time_series(lab, study):
    scan, names = lab_scan(lab)
    files = scan.write(study.path / "inbox/sub-s1/ses-1/func", names)
    (files["mask"].parent / "sub-s1_ses-1_task-view_run-01_from-boldref_to-T1w_xfm.h5").write_text("not betas")
    study.poll_inbox()
    (job,) = study.poll_inbox()
    study.jobs.wait(job)
    assert scan.agreement(exported(study)["betas"]) > 0.7


def test_a_strong_response_to_a_later_event_does_not_pass_for_a_shift(lab, study, tmp_path):
    scan, names = lab_scan(lab, trials=75, spacing=12)
    hrf = scanner.glover(np.random.default_rng(0))
    for series, onsets in zip(scan.series, scan.onsets, strict=True):
        series[:, :60] += 60 * scanner.responses(onsets + 6, 1, 2.0 * np.arange(len(series)), hrf).sum(1, keepdims=True)
    files = scan.write(tmp_path / "func", names)
    for path in files["trials"]:
        header, *rows = read_tsv(path)
        write_tsv(path, [header, *rows, *([float(row[0]) + 6, 1, "response", row[3]] for row in rows)])
        write_tsv(path, [header, *sorted(read_tsv(path)[1:], key=lambda row: float(row[0]))])
    with refused("doubled_trials", fix=Fix("drop", "response", "trial_type")):
        study.add_session("s1", 1, **files)
    session = study.add_session("s1", 1, **files, columns={"drop": {"trial_type": ["response"]}})
    assert session.trials == 75 and abs(session.imported.fitting.best_shift) <= 1 and not session.is_in_doubt


def test_brief_trials_among_long_ones_keep_their_betas(study, files):
    change_column(files["trials"][0], "duration", lambda _: "n/a")
    assert study.add_session("s1", 1, **files).used_trials == 150


@pytest.mark.parametrize("second", ["task-view_rec-b_run-01", "task-view_acq-mb4_run-01", "task-more"])
def test_runs_that_only_some_names_tell_apart_are_paired_rightly(study, scan, files, second):
    for role in ("bold", "trials", "confounds"):
        path = files[role][1]
        files[role][1] = path.rename(path.with_name(path.name.replace("task-view_run-02", second)))
    files["bold"].reverse()
    notes = study.add_session("s1", 1, **files, tasks={"view", "more"} if "more" in second else None).imported.notes
    pairs = [note.split(": ")[1].split(" was paired with ") for note in notes if " was paired with " in note]
    assert len(pairs) == 3 and all(bold.startswith(events.removesuffix("events.tsv.")) for bold, events in pairs)


def test_another_task_than_the_studys_is_asked_about(study, files):
    study.configure(tasks=["faces"])
    with refused("new_task", "task faces.* for view"):
        study.add_session("s1", 1, **files)


def test_a_dated_session_is_new_whatever_became_of_the_earlier_ones(lab, study, tmp_path):
    pipeline = write_bids(lab, tmp_path / "bids", ("20240131", "20240207"))
    (tmp_path / "bids/sub-s1/ses-20240101/anat").mkdir(parents=True)
    (tmp_path / "bids/sub-s1/ses-20240101/anat/sub-s1_T1w.nii.gz").touch()
    later = shutil.move(pipeline / "sub-s1/ses-20240207", tmp_path)
    (job,) = study.start_add_dataset(tmp_path / "bids", tasks=["view"], space="T1w")
    study.jobs.wait(job)
    shutil.rmtree(pipeline / "sub-s1/ses-20240131")
    shutil.move(later, pipeline / "sub-s1")
    assert [entry.number for entry in study.preview_dataset(tmp_path / "bids").sessions if entry.is_new] == [2]
