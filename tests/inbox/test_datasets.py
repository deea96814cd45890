"""BIDS datasets as labs have them. Each session and run is imported rightly, or has a line that says why not."""

import json
import shutil

import bids2table
import nibabel
import numpy as np
import pytest

from tests.inbox.test_inbox import deliver, poll
from tests.support.bids import BRAIN, SHAPE, TRIALS, Dataset, unfetch, volume, write, write_events
from tests.support.errors import refused
from tests.support.lab import codes, exported
from tests.support.scanner import change_column
from voxelkeep.errors import Fix
from voxelkeep.io.bids import parse, sidecars_of
from voxelkeep_app.cli.main import run

VIEW = "sub-s1_ses-1_task-view"


def fates(plan):
    assert not plan.problem
    return {session.label: (session.number, session.fate) for session in plan.sessions}


def stored(study, subject="s1"):
    return {session.label: session.number for session in study.status().subject(subject).sessions}


def series_of(session):
    return [name for name, _ in session.imported.sources if "bold" in name and not name.endswith(".json")]


@pytest.mark.parametrize(
    "labels",
    [
        {"mri": 1},
        {"02": 2, "05": 5},
        {"things01": 1, "things03": 3},
        {"00": 1, "01": 2},
        {"240105": 1, "240212": 2},
        {"20240131": 1, "20240207": 2},
        {"7T1": 1, "7T2": 2},
        {"pre": 1, "post": 2},
        {"test01": 1, "train01": 2, "train02": 3},
        {"beta1": 1},
    ],
    ids="+".join,
)
def test_sessions_are_numbered_and_then_known_by_their_labels(study, bids, labels):
    for label in labels:
        bids.run(f"sub-s1_ses-{label}_task-tibetan")
    assert [job.state for job in bids.add_all(study)] == ["done"] * len(labels)
    assert stored(study) == labels
    assert [session.state for session in study.status().subject("s1").sessions] == ["waiting"] * len(labels)
    assert fates(study.preview_dataset(bids.root)) == {label: (labels[label], "already there") for label in labels}


def test_times_of_acquisition_give_the_order_and_a_held_session_keeps_its_place(study, bids, capsys):
    for day, label in enumerate(("train01", "test01", "train02"), 1):
        bids.run(stem := f"sub-s1_ses-{label}_task-view")
        scans = f"filename\tacq_time\nfunc/{stem}_bold.nii.gz\t2026-03-0{day}T09:00:00\n"
        write(bids.root / f"sub-s1/ses-{label}/sub-s1_ses-{label}_scans.tsv", scans)
    series = bids.derived("sub-s1_ses-test01_task-view")
    content = series.read_bytes()
    unfetch(series)
    assert run(["add-dataset", str(study.path), str(bids.root)]) == 2
    assert "session 2 (test01): held" in capsys.readouterr().out
    assert stored(study) == {"train01": 1, "train02": 3} and str(study.session("s1", 3).scan_date) == "2026-03-03"

    series.unlink()
    series.write_bytes(content)
    bids.add_all(study)
    assert stored(study)["test01"] == 2 and run(["status", str(study.path)]) == 0
    assert "2 (test01)" in capsys.readouterr().out


def test_a_label_that_ends_like_a_stored_one_is_another_session(study, bids):
    bids.run("sub-s1_ses-train01_task-train")
    bids.run("sub-s1_ses-test01_task-test")
    bids.add_all(study, tasks="train")
    assert fates(study.preview_dataset(bids.root, tasks="test")) == {
        "test01": (2, "imported"),
        "train01": (1, "already there"),
    }


def test_a_session_is_found_again_after_it_was_moved(study, bids):
    for subject, label in (("s1", 1), ("s1", 2), ("s2", 1)):
        bids.run(f"sub-{subject}_ses-{label}_task-view")
    bids.add_all(study)
    study.move("s1", 2, "s2", 5)
    bids.run("sub-s2_ses-2_task-view")
    plan = study.preview_dataset(bids.root)
    assert [(each.subject, each.number) for each in plan.sessions] == [("s1", 1), ("s2", 1), ("s2", 2), ("s2", 5)]
    assert [each.is_new for each in plan.sessions] == [False, False, True, False]


def test_a_shared_table_is_cut_by_the_labels_own_number(study, lab, tmp_path):
    rows = []
    for session in (0, 1):
        place = tmp_path / f"sessions/sub-s1/ses-0{session}"
        place.mkdir(parents=True)
        np.save(place / "betas.npy", lab.sessions[session + 1].betas[:30])
        rows += [f"{session},{name}" for name in lab.names[30 * session : 30 * session + 30]]
    write(place.parent / "trials.csv", "\n".join(["session,image", *rows]))
    for job in study.start_add_dataset(tmp_path / "sessions"):
        study.jobs.wait(job)
    assert [exported(study, number)["images"][0] for number in (1, 2)] == [lab.names[0], lab.names[30]]
    assert "other_session" not in codes(study.session("s1", 1))


@pytest.mark.parametrize("datatype", ["perf", "pet", "mrs", "anat"])
def test_other_datatypes_never_make_raw_series_pass_for_a_session(study, bids, datatype):
    rows = bids.run(VIEW)
    volume(bids.raw(VIEW, "bold.nii.gz"), np.roll(bids.scan(rows), 1, 0))
    volume(bids.root / f"sub-s1/ses-2/{datatype}/sub-s1_ses-2_scan.nii.gz", np.ones((*SHAPE, 2)))
    write(bids.root / f"sub-s1/ses-2/{datatype}/sub-s1_ses-2_context.tsv", "volume_type\ncontrol\nlabel\n")
    volume(bids.raw("sub-s1_ses-3_task-view", "bold.nii.gz"), bids.scan(rows))
    write_events(bids.raw("sub-s1_ses-3_task-view"), rows)
    assert fates(study.preview_dataset(bids.root)) == {
        "1": (1, "imported"),
        "2": (None, "skipped"),
        "3": (3, "skipped"),
    }
    bids.add_all(study)
    assert stored(study) == {"1": 1} and bids.agreement(study) > 0.8


@pytest.mark.parametrize("table", ["task-view_events.tsv", "sub-s1/sub-s1_task-view_events.tsv"])
def test_runs_inherit_their_events_unless_they_have_their_own(study, bids, table):
    shared = bids.rows()
    write_events(bids.root / table, shared)
    bids.run(f"{VIEW}_run-2", shared, has_events=False)
    own = bids.run(f"{VIEW}_run-3")
    bids.run(f"{VIEW}_run-10", shared, has_events=False)
    bids.add_all(study)
    expected = [(number, row[2]) for number, rows in ((2, shared), (3, own), (10, shared)) for row in rows]
    assert list(zip(exported(study)["runs"], exported(study)["images"], strict=True)) == expected
    assert bids.agreement(study) > 0.8 and len(study.session("s1", 1).imported.motion) == 3
    assert bids.add(study, replace=True).used_trials == 3 * TRIALS


@pytest.mark.parametrize("inherits", [True, False])
def test_a_localiser_does_not_become_the_session(study, bids, inherits):
    rows = bids.rows()
    if inherits:
        write_events(bids.root / "task-view_events.tsv", rows)
    for number in (1, 2):
        bids.run(f"{VIEW}_run-{number}", rows, has_events=False)
    bids.run("sub-s1_ses-1_task-localiser")
    plan = study.preview_dataset(bids.root)
    assert plan.code == "ambiguous_task" and "view" in plan.problem


def test_sidecars_are_inherited_as_the_library_has_it(bids):
    bids.run(stem := f"{VIEW}_run-1", RepetitionTime=2, Own=1)
    levels = (
        "bold",
        "task-view_bold",
        "task-rest_bold",
        "sub-s1/sub-s1_space-T1w_bold",
        "sub-s1/sub-s1_space-MNI_bold",
    )
    for rank, name in enumerate(levels):
        write(bids.pipeline / f"{name}.json", json.dumps({name: rank, "RepetitionTime": rank}))
    merged = {}
    for sidecar in sidecars_of(bids.derived(stem)):
        merged |= json.loads(sidecar.read_text())
    assert merged == bids2table.load_bids_metadata(bids.derived(stem)) and len(merged) == 5


def test_a_surface_without_a_sidecar_has_the_raw_runs_repetition_time(study, bids):
    write(bids.root / "task-view_bold.json", '{"RepetitionTime": 2}')
    write_events(bids.raw(VIEW), rows := bids.rows())
    for side, half in zip("LR", np.split(bids.scan(rows)[BRAIN].astype(np.float32), 2), strict=True):
        image = nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(column.copy()) for column in half.T])
        nibabel.save(image, write(bids.derived(VIEW, f"space-fsaverage5_hemi-{side}.func.gii")))
    bids.add_all(study)
    assert bids.agreement(study) > 0.8 and study.session("s1", 1).imported.space == "fsaverage5"


@pytest.mark.parametrize(
    ("name", "space", "is_main"),
    [
        ("bold_space-T1w_preproc.nii.gz", "T1w", True),
        ("bold_preproc.nii.gz", "native", True),
        ("bold_space-MNI152NLin2009cAsym_variant-smoothAROMAnonaggr_preproc.nii.gz", "MNI152NLin2009cAsym", False),
        ("bold_space-fsaverage5.L.func.gii", "fsaverage5", True),
        ("space-fsnative_hemi-L.func.gii", "fsnative", True),
        ("space-fsLR_den-91k_bold.dtseries.nii", "fsLR:den-91k", True),
        ("hemi-R_space-fsaverage5_bold.func.gii", "fsaverage5", True),
        ("space-MNI152NLin6Asym_res-2_desc-smoothAROMAnonaggr_bold.nii.gz", "MNI152NLin6Asym:res-2", False),
        ("space-MNIPediatricAsym_cohort-1_res-2_desc-preproc_bold.nii.gz", "MNIPediatricAsym:cohort-1:res-2", True),
    ],
)
def test_the_names_of_every_fmriprep_are_understood(bids, name, space, is_main):
    parsed = parse(bids.derived(f"{VIEW}_run-01", name))
    assert (parsed.suffix, parsed.space, parsed.is_preprocessed) == ("bold", space, is_main)
    assert parsed.is_valid and parsed.run_key == parse(bids.raw(f"{VIEW}_run-1")).run_key


def test_an_early_fmripreps_output_is_read_with_its_mask_and_confounds(study, bids):
    bids.run(VIEW)
    for current, older in (
        ("space-T1w_desc-preproc_bold.nii.gz", "bold_space-T1w_preproc.nii.gz"),
        ("space-T1w_desc-brain_mask.nii.gz", "bold_space-T1w_brainmask.nii.gz"),
        ("desc-confounds_timeseries.tsv", "bold_confounds.tsv"),
    ):
        bids.derived(VIEW, current).rename(bids.derived(VIEW, older))
    bids.add_all(study)
    assert bids.agreement(study) > 0.8 and study.session("s1", 1).imported.fitting.confounds


@pytest.mark.parametrize("raw", ["sourcedata", "sourcedata/raw", "sourcedata/ds000001", "../linked"])
def test_fmripreps_own_folder_leads_to_the_raw_data(study, bids, tmp_path, raw):
    bids.run(VIEW)
    pipeline = bids.pipeline.rename(tmp_path / "fmriprep")
    shutil.copytree(bids.root, pipeline / raw)
    write(pipeline / "dataset_description.json", '{"DatasetLinks": {"raw": "../linked"}}')
    assert fates(study.preview_dataset(pipeline)) == {"1": (1, "imported")}


@pytest.mark.parametrize(
    "ending",
    ["space-T1w_desc-preproc_bold.nii.gz", "space-T1w_desc-brain_mask.nii.gz", "desc-confounds_timeseries.tsv", ""],
)
@pytest.mark.parametrize("is_pointer", [False, True])
def test_a_file_that_is_not_fetched_is_named(study, bids, ending, is_pointer):
    for number in (1, 2):
        bids.run(f"{VIEW}_run-{number}")
    path = bids.derived(f"{VIEW}_run-1", ending) if ending else bids.raw(f"{VIEW}_run-1")
    write(path, "/annex/objects/MD5E-s1--0.gz\n") if is_pointer else unfetch(path)
    (session,) = study.preview_dataset(bids.root).sessions
    assert (session.fate, session.code) == ("held", "not_fetched") and path.name in session.reason
    with refused("not_fetched", path.name):
        bids.add(study)
    assert [job.code for job in bids.add_all(study)] == ["not_fetched"] and not study.status().subjects


def test_a_pipeline_that_is_not_installed_is_not_said_to_be_missing(study, bids):
    bids.run(VIEW)
    shutil.rmtree(bids.pipeline)
    assert study.preview_dataset(bids.root).code == "no_preprocessed_series"
    bids.pipeline.mkdir()
    assert study.preview_dataset(bids.root).code == "not_fetched"


def write_versions(bids, *versions):
    for number in (1, 2):
        values = bids.scan(rows := bids.rows())
        for gain, version in enumerate(versions, 1):
            bids.run(f"{VIEW}{version}_run-{number}", rows, (gain * values).round())


def test_a_second_reconstruction_is_not_a_repeat(study, bids):
    write_versions(bids, "", "_rec-norm")
    session = bids.add(study)
    assert session.trials == 2 * TRIALS and not any("rec-" in name for name in series_of(session))
    assert sum("rec-norm" in note for note in session.imported.notes) == 2


@pytest.mark.parametrize(("entity", "code"), [("rec", "ambiguous_version"), ("acq", "duplicate_series")])
def test_the_version_of_a_run_is_asked_for_once(study, bids, entity, code):
    write_versions(bids, f"_{entity}-a", f"_{entity}-b")
    with refused(code, fix=Fix("prefer", f"{entity}-b")):
        bids.add(study)
    bids.add(study, prefer=f"{entity}-b")
    session = bids.add(study, replace=True)
    assert session.trials == 2 * TRIALS and all(f"{entity}-b" in name for name in series_of(session))


def test_incomplete_runs_are_named_and_a_late_one_can_be_added(study, bids):
    for number in (1, 2, 3, 11):
        bids.run(f"{VIEW}_run-{number}")
    events = bids.raw(f"{VIEW}_run-11").rename(bids.root / "later")
    write_events(bids.raw(f"{VIEW}_run-3"), [])
    (job,) = bids.add_all(study)
    assert "run-11" in job.results[1] and "run-3" in job.results[1]
    assert study.session("s1", 1).trials == 2 * TRIALS and codes(study.session("s1", 1)) == ["incomplete_run"]

    events.rename(bids.raw(f"{VIEW}_run-11"))
    (planned,) = study.preview_dataset(bids.root).sessions
    assert planned.fate == "already there" and [run.fate for run in planned.runs].count("skipped") == 2
    bids.add_all(study, replace=True)
    assert study.session("s1", 1).trials == 3 * TRIALS and bids.agreement(study) > 0.8
    assert bids.add_all(study, replace=True) == []


def test_runs_that_may_only_be_numbered_differently_are_not_paired_by_a_guess(study, bids):
    for number in (1, 3, 4):
        bids.run(f"{VIEW}_run-{number}")
    for old, new in ((3, 2), (4, 3)):
        bids.raw(f"{VIEW}_run-{old}").rename(bids.raw(f"{VIEW}_run-{new}"))
    with refused("run_mismatch", fix=Fix("in_order", True)):
        bids.add(study)
    bids.add(study, in_order=True)
    assert bids.agreement(study) > 0.8


def test_the_command_prints_the_plan_and_says_what_is_held(study, bids, capsys):
    for number in (1, 2, 3):
        bids.run(f"{VIEW}_run-{number}", values=bids.scan(rows := bids.rows(), 60), rows=rows)
        change_column(bids.raw(f"{VIEW}_run-{number}"), "onset", lambda onset: onset + 9)
    bids.run("sub-s1_ses-1_task-rest", has_events=False)
    command = ["add-dataset", str(study.path), str(bids.root)]
    assert run([*command, "--dry-run"]) == 0 and not study.jobs.recent()
    assert "task-view runs 1–3: to import.\n  task-rest: skipped." in capsys.readouterr().out
    assert run(command) == 0 and "added, and is held for review" in capsys.readouterr().out


def test_folders_that_are_not_named_as_sessions_get_a_line(study, lab):
    deliver(lab, study, "sub-s1/ses-1", 1)
    deliver(lab, study, "sub-s1/ses-2 (copy)", 2)
    (deliver(lab, study, "sub-s1/ses-3", 3) / "trials.csv").unlink()
    plan = study.preview_dataset(study.path / "inbox")
    assert {each.place: each.fate for each in plan.sessions} == {
        "ses-1": "imported",
        "ses-3": "held",
        "sub-s1/ses-2 (copy)": "skipped",
    }


def test_the_inbox_numbers_labelled_folders_and_shows_those_that_wait(study, lab):
    for number, label in enumerate(("train01", "test01"), 1):
        deliver(lab, study, f"sub-s1/ses-{label}", number)
        poll(study)
    table = (deliver(lab, study, "sub-s1/ses-train02", 3) / "trials.csv").rename(study.path / "later")
    assert poll(study) == []
    assert [(each.folder, each.code) for each in study.status().inbox_problems] == [
        ("sub-s1/ses-train02", "incomplete_session")
    ]
    table.rename(study.path / "inbox/sub-s1/ses-train02/trials.csv")
    poll(study)
    assert stored(study) == {"train01": 1, "test01": 2, "train02": 3} and not study.status().inbox_problems


def test_the_inbox_waits_for_an_incomplete_run_until_the_study_remembers_to_skip_it(study, bids):
    for label in (1, 2):
        bids.run(f"sub-s1_ses-{label}_task-view_run-1")
        bids.run(f"sub-s1_ses-{label}_task-view_run-2", has_events=False)
    for top in (bids.root, bids.pipeline):
        shutil.copytree(top / "sub-s1/ses-2", study.path / "inbox/sub-s1/ses-2", dirs_exist_ok=True)
    poll(study)
    (problem,) = study.status().inbox_problems
    assert problem.fixes == (Fix("skip_incomplete_runs", True),) and "run-2" in problem.reason
    bids.add(study, skip_incomplete_runs=True)
    (job,) = poll(study)
    assert any("run-2 is skipped" in line for line in study.jobs.get(job).results) and bids.agreement(study, 2) > 0.8


ACCIDENTS = ("no events", "no series", "raw only", "other space only", "not fetched", "no rows", "inherits", "rec")


def write_random_session(bids, stem, shared):
    """Writes a session with accidents. Returns, by name, the images of each run that is whole, or else None."""
    random = bids.random
    truth = {}
    for number in range(1, random.integers(2, 5)):
        name = f"task-view_run-{number:02d}"
        own = f"{stem}_{name}"
        accident = random.choice([*ACCIDENTS, *[""] * 8])
        inherits = accident in ("inherits", "no events") and shared
        values = bids.scan(rows := shared if inherits else bids.rows())
        has_events = not inherits and accident != "no events"
        bids.run(own, rows, np.roll(values, 2, 0), "space-MNI152NLin6Asym_res-2_", has_events)
        volume(bids.raw(own, "bold.nii.gz"), np.roll(values, number, 1))
        if accident in ("no series", "raw only"):
            for path in bids.derived(own).parent.glob(f"{own}_*"):
                path.unlink()
        elif accident != "other space only":
            bids.run(own, rows, values, has_events=False)
        if accident == "no series":
            bids.raw(own, "bold.nii.gz").unlink()
        if accident == "not fetched":
            unfetch(
                bids.derived(
                    own, random.choice(["space-T1w_desc-preproc_bold.nii.gz", "desc-confounds_timeseries.tsv"])
                )
            )
        if accident == "no rows":
            write_events(bids.raw(own), [])
        if accident == "rec":
            bids.run(own.replace("_run", "_rec-norm_run"), rows, 2 * values, has_events=random.random() < 0.5)
            truth[name.replace("_run", "_rec-norm_run")] = None
        truth[name] = [row[2] for row in rows] if inherits or accident in ("", "inherits", "rec") else None
    for task, has_events in (("faces", True), ("rest", False)):
        if random.random() < 0.4:
            bids.run(f"{stem}_task-{task}", has_events=has_events)
            truth[f"task-{task}"] = None
    return truth


@pytest.mark.parametrize("seed", range(10))
def test_any_dataset_is_imported_rightly_or_names_what_it_left_out(study, bids, lab, tmp_path, seed):
    bids = Dataset(tmp_path / "random", lab.names, seed)
    random = bids.random
    shared = bids.rows() if random.random() < 0.5 else None
    if shared:
        write_events(bids.root / "task-view_events.tsv", shared)
    schemes = (("01", "02"), ("0", "1"), ("train01", "test01"), ("240105", "240301"), ("mri",), ("",))
    bids.run("sub-s0_task-view")
    truth = {}
    for label in schemes[random.integers(len(schemes))]:
        truth[label] = write_random_session(bids, f"sub-s1_ses-{label}" if label else "sub-s1", shared)
    datatype = random.choice(["anat", "dwi", "perf", "pet", "fmap"])
    volume(bids.root / f"sub-s2/ses-1/{datatype}/sub-s2_ses-1_scan.nii.gz", np.ones((*SHAPE, 2)))

    options = {"tasks": "view", "space": "T1w"}
    plan = study.preview_dataset(bids.root, **options)
    bids.add_all(study, **options)
    planned = {each.label: each for each in plan.sessions if each.subject == "s1"}
    assert planned.keys() == truth.keys() and [each.subject for each in plan.sessions][-1] == "s2"
    for label, runs in truth.items():
        entry = planned[label]
        subject = study.status().subject("s1")
        numbers = [session.number for session in subject.sessions] if subject else []
        assert (entry.number in numbers) == (entry.fate == "imported"), entry
        if entry.fate != "imported":
            assert entry.reason and None in runs.values()
            continue
        assert {run.name: run.fate == "imported" for run in entry.runs} == {name: bool(runs[name]) for name in runs}
        assert all(run.reason for run in entry.runs if run.fate != "imported")
        images = [name for shown in runs.values() for name in shown or ()]
        assert exported(study, entry.number)["images"].tolist() == images
        assert bids.agreement(study, entry.number) > 0.8
        assert not study.session("s1", entry.number).is_in_doubt


def test_a_run_numbered_zero_does_not_shift_the_others(study, bids):
    bids.run(f"{VIEW}_run-0", has_events=False)
    for number in (1, 2):
        bids.run(f"{VIEW}_run-{number}")
    write_events(bids.raw(f"{VIEW}_run-3"), bids.rows())
    assert [job.code for job in bids.add_all(study)] == ["run_mismatch"]
    bids.add_all(study, skip_incomplete_runs=True)
    assert study.session("s1", 1).trials == 2 * TRIALS and bids.agreement(study) > 0.8


def test_a_dataset_follows_a_renaming_and_a_removal(study, bids):
    for label in (1, 2):
        bids.run(f"sub-s1_ses-{label}_task-view")
    bids.add_all(study)
    study.rename_subject("s1", "anna")
    study.remove_session("anna", 2)
    bids.run("sub-s1_ses-3_task-view")
    bids.add_all(study)
    assert stored(study, "anna") == {"1": 1, "3": 3} and len(study.status().subjects) == 1
    bids.add_all(study, replace=True)
    assert stored(study, "anna") == {"1": 1, "3": 3, "2": 2}


def test_replacing_never_loses_a_stored_run(study, bids):
    for number in (1, 2):
        bids.run(f"{VIEW}_run-{number}")
    bids.add_all(study)
    bids.run(f"{VIEW}_run-3")
    bids.raw(f"{VIEW}_run-1").unlink()
    (planned,) = study.preview_dataset(bids.root, replace=True).sessions
    assert planned.fate == "already there" and "lose task-view_run-1" in planned.reason


def test_stored_sessions_without_labels_are_known_by_their_numbers(study, lab):
    lab.add(study, 1, 2)
    for number, label in enumerate(("1", "2", "2b"), 1):
        deliver(lab, study, f"sub-s1/ses-{label}", number)
    expected = {"1": (1, "already there"), "2": (2, "already there"), "2b": (3, "imported")}
    assert fates(study.preview_dataset(study.path / "inbox")) == expected


def test_the_inbox_shows_a_misnamed_folder_until_it_is_renamed(study, lab):
    place = deliver(lab, study, "sub-s1/ses-day_3", 1)
    assert poll(study) == [] and [each.code for each in study.status().inbox_problems] == ["misnamed_folder"]
    place.rename(place.with_name("ses-day3"))
    poll(study)
    assert stored(study) == {"day3": 3} and not study.status().inbox_problems


def test_one_hemisphere_is_never_taken_for_the_other(study, bids):
    for label, side in ((1, "L"), (2, "R")):
        stem = f"sub-s1_ses-{label}_task-view"
        write_events(bids.raw(stem), rows := bids.rows())
        arrays = [nibabel.gifti.GiftiDataArray(column.copy()) for column in bids.scan(rows)[BRAIN].astype("f4").T]
        nibabel.save(
            nibabel.GiftiImage(darrays=arrays), write(bids.derived(stem, f"hemi-{side}_space-fsaverage5_bold.func.gii"))
        )
    assert any("only the left" in note for note in bids.add(study, repetition_time=2).imported.notes)
    with refused("hemisphere_mismatch"):
        bids.add(study, "2")
