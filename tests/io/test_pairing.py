"""Files are paired by what they say of themselves: rightly, or not at all."""

import shutil

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.errors import refused
from tests.support.formats import AFFINE, afni, nifti, npy
from tests.support.lab import exported
from voxelkeep.errors import InputError
from voxelkeep.handover import Handover
from voxelkeep.io.session import open_session
from voxelkeep.io.stimuli import open_stimuli

BETAS = np.random.default_rng(0).normal(size=(12, 20)).astype(np.float32)
RUNS = np.repeat([1, 2, 10], 4)
KINDS = np.array(["face", "house", "old_car"] * 4)


def table(path, names, **columns):
    rows = zip(names, *columns.values(), strict=True)
    path.write_text("\n".join(["\t".join(["image", *columns]), *("\t".join(map(str, row)) for row in rows)]))
    return path


def write_session(layout, folder, names):
    """Gives the files of betas and the tables, in a layout in which the files carry their identity."""
    names = np.array(names)
    whole = [table(folder / "trials.tsv", names, run=RUNS, trial_type=KINDS)]
    tasks = {1: "view", 2: "view", 10: "judge"}
    events = [
        table(folder / f"task-{task}_run-{run}_events.tsv", names[run == RUNS], trial_type=KINDS[run == RUNS])
        for run, task in tasks.items()
    ]
    if layout in ("a file a run", "a file a run, one table"):
        betas = [npy(folder / f"task-{task}_run-{run}_betas.npy", BETAS[run == RUNS]) for run, task in tasks.items()]
        return betas, events if layout == "a file a run" else whole
    if layout == "a table a run":
        return [npy(folder / "betas.npy", BETAS)], events
    if layout == "a file a trial":
        return [npy(folder / f"beta_{row + 1}.npy", BETAS[row]) for row in range(12)], whole
    if layout == "a file per image":
        return [npy(folder / f"beta_{name[:-4]}.npy", BETAS[row]) for row, name in enumerate(names)], events
    if layout == "a numbered file a condition's trial":
        return [npy(folder / f"{KINDS[row]}__{row // 3:03d}.npy", BETAS[row]) for row in range(12)], whole
    assert layout == "a file a condition"
    return [npy(folder / f"desc-{kind.replace('_', '')}_betas.npy", BETAS[kind == KINDS]) for kind in set(KINDS)], whole


LAYOUTS = [
    "a file a run",
    "a file a run, one table",
    "a table a run",
    "a file a trial",
    "a file per image",
    "a numbered file a condition's trial",
    "a file a condition",
]


def opened(lab, betas, tables, **options):
    handover = Handover(subject="s1", number=1, betas=betas, trials=tables, **options)
    return open_session(handover, open_stimuli(lab.images))


def assert_right(session, names):
    """Some trials may be missing, but each has its own beta, and they are in the order shown."""
    rows = [names.index(image) for image in session.image_names]
    assert rows == sorted(set(rows))
    assert np.array_equal(session.betas.read(session.rows), BETAS[rows])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_pair_in_whatever_order_they_come(lab, scan, layout):
    betas, tables = write_session(layout, scan.folder, scan.names)
    random = np.random.default_rng(1)
    session = opened(lab, random.permutation(betas).tolist(), tables[::-1])
    assert session.image_names == scan.names
    assert_right(session, scan.names)
    assert any(" was paired with " in note for note in session.notes)


def mishandle(files, action, random):
    victim = files[random.integers(len(files))]
    others = [path for path in files if path != victim]
    if action == "drop":
        return others or files
    if action == "double":
        return [*files, victim]
    suffix = random.choice([" copy", "(1)", "_old", "_v2"])
    renamed = victim.with_name(random.choice([f"{victim.stem}{suffix}", f"x{random.integers(99)}"]) + victim.suffix)
    shutil.copy(victim, renamed)
    return [*(files if action == "copy" else others), renamed]


@settings(max_examples=400)
@given(
    st.sampled_from(LAYOUTS),
    st.lists(st.tuples(st.sampled_from(["drop", "double", "copy", "rename"]), st.booleans()), min_size=1, max_size=3),
    st.integers(0, 1000),
)
def test_mishandled_files_pair_rightly_or_are_refused(lab, tmp_path_factory, layout, mistakes, seed):
    names = lab.names[100:112]
    random = np.random.default_rng(seed)
    sides = list(write_session(layout, tmp_path_factory.mktemp("mistakes"), names))
    for action, side in mistakes:
        sides[side] = mishandle(sides[side], action, random)
    has_identity = all(len(side) == 1 or not all(path.name.startswith("x") for path in side) for side in sides)
    lost_both_names = all(len(side) == 1 for side in sides) and any(side[0].name.startswith("x") for side in sides)
    if not has_identity or lost_both_names:
        return
    try:
        session = opened(lab, *(random.permutation(side).tolist() for side in sides))
        session.betas.read()
    except InputError:
        return
    assert_right(session, names)


def test_a_second_table_of_a_run_does_not_stand_in_for_a_lost_one(lab, scan):
    names = ("run-1_events.tsv", "run-2_events.tsv", "run-2_events_old.tsv")
    tables = [
        table(scan.folder / name, scan.names[start : start + 4]) for name, start in zip(names, (0, 4, 4), strict=True)
    ]
    with refused("duplicate_run"):
        opened(lab, [npy(scan.folder / "betas.npy", BETAS)], tables)


def test_runs_that_only_one_side_has_are_refused_showing_both(lab, scan):
    betas = [npy(scan.folder / f"run-{run}.npy", part) for run, part in zip((1, 2, 4), np.split(BETAS, 3), strict=True)]
    tables = [table(scan.folder / f"run-{run}.tsv", scan.names[4 * run - 4 : 4 * run]) for run in (1, 2, 3)]
    with refused("run_mismatch", r"betas are for runs 1–2, 4, but the trials are for runs 1–3"):
        opened(lab, betas, tables)
    assert_right(opened(lab, betas, tables, in_order=True), scan.names)


def test_runs_that_count_from_zero_pair_with_runs_that_count_from_one(lab, scan):
    betas = [npy(scan.folder / f"run{run}.npy", part) for run, part in enumerate(np.split(BETAS, 3))]
    session = opened(lab, betas[::-1], [table(scan.table, scan.names, run=np.repeat([1, 2, 3], 4))])
    assert_right(session, scan.names)
    assert "numbers, which differ" in session.notes[0]


def test_files_that_say_nothing_go_by_order_and_that_is_said(lab, scan):
    session = opened(lab, [npy(scan.folder / "b.npy", BETAS[:5]), npy(scan.folder / "a.npy", BETAS[5:])], [scan.table])
    assert_right(session, scan.names)
    assert (
        "paired in order" in session.notes[0] and session.notes[2] == "a.npy was paired with trials.csv: trials 6–12."
    )


@pytest.mark.parametrize(
    ("betas", "tables", "code", "facts"),
    [
        (
            ["sub-01_betas"],
            ["sub-02_events"],
            "entity_mismatch",
            "Only among the betas: sub-1. Only among the tables: sub-2",
        ),
        (["task-a_run-1"], ["task-b_run-1"], "entity_mismatch", "task-a run 1.*task-b run 1"),
        (["betas_1", "betas_3"], ["trials_1", "trials_2"], "run_mismatch", "runs 1, 3, but"),
        (["desc-face", "desc-house"], ["events"], "no_condition_column", ""),
        (["cond-1", "cond-2"], ["events"], "no_condition_column", ""),
        (["dir-AP_run-1"], ["dir-PA_run-1"], "entity_mismatch", "dir-ap run 1.*dir-pa run 1"),
        (["task-a_hemi-L_b", "task-b_hemi-R_b"], ["events"], "not_two_hemispheres", ""),
    ],
)
def test_files_of_different_things_are_refused_though_their_counts_agree(lab, scan, betas, tables, code, facts):
    parts = zip(betas, np.split(BETAS, len(betas)), strict=True)
    rows = zip(tables, np.split(np.array(scan.names), len(tables)), strict=True)
    with refused(code, facts):
        opened(
            lab,
            [npy(scan.folder / f"{name}.npy", part) for name, part in parts],
            [table(scan.folder / f"{name}.tsv", names) for name, names in rows],
        )


@pytest.mark.parametrize(
    ("column", "values", "code", "facts"),
    [
        ("session", (2, 1), "session_mismatch", "run-1.tsv says session 2"),
        ("run", (2, 1), "run_column_mismatch", "says run 2"),
    ],
)
def test_every_table_is_checked_against_the_others(lab, scan, column, values, code, facts):
    halves = np.split(np.array(scan.names), 2)
    tables = [table(scan.folder / f"run-{run + 1}.tsv", halves[run], **{column: [values[run]] * 6}) for run in (0, 1)]
    with refused(code, facts):
        opened(lab, [npy(scan.folder / "b.npy", BETAS)], tables)


def test_confounds_go_with_their_runs(lab, scan):
    betas, tables = write_session("a file a run", scan.folder, scan.names)
    confounds = {run: scan.folder / f"run-{run}_confounds.tsv" for run in (10, 3, 2, 1)}
    for run, path in confounds.items():
        path.write_text(f"framewise_displacement\n{run}\n")
    by_run = opened(lab, betas, tables, confounds=[confounds[run] for run in (10, 2, 1)]).confounds
    assert {run: each.motion for run, each in by_run.items()} == {run: (run, run) for run in (1, 2, 10)}
    with refused("run_mismatch", "confounds are for runs 1–3"):
        opened(lab, betas, tables, confounds=[confounds[run] for run in (1, 2, 3)])


def test_an_spm_folder_gives_its_trials_by_run_and_condition(study, scan):
    kinds = np.array(["house", "face"] * 6)
    regressors = []
    for run, rows in enumerate(np.split(np.arange(12), 2), 1):
        for row in rows[kinds[rows].argsort(kind="stable")]:
            regressors += [(f"Sn({run}) {kinds[row]}_{row}*bf({basis})", row if basis == 1 else 0) for basis in (1, 2)]
        regressors += [(f"Sn({run}) R1", 0), (f"Sn({run}) constant", 0)]
    (folder := scan.folder / "spm").mkdir()
    for number, (regressor, row) in enumerate(regressors, 1):
        image = nibabel.Nifti1Image(scan.volumes[..., row], AFFINE)
        image.header["descrip"] = f"spm_spm:beta ({number:04d}) - {regressor}"
        image.to_filename(folder / f"beta_{number:04d}.nii")
    trials = table(scan.table, scan.names, run=np.repeat([3, 4], 6), condition=kinds)
    session = study.add_session("s1", 1, folder, trials, mask=scan.mask_file)
    assert np.array_equal(exported(study)["betas"], scan.matrix)
    assert any(note.startswith("Other regressors") for note in session.imported.notes)


def test_an_afni_bucket_gives_its_coefficients_by_their_labels(study, scan):
    order = KINDS.argsort(kind="stable")
    labels = ["Full_Fstat"]
    for place, row in enumerate(order):
        labels += [f"{KINDS[row]}#{place % 4}_Coef", f"{KINDS[row]}#{place % 4}_Tstat"]
    path = afni(scan.folder / "stats+orig.HEAD", scan.volumes[..., [0, *np.repeat(order, 2)]])
    text = "~".join(labels) + "~"
    with path.open("a") as header:
        header.write(f"\ntype = string-attribute\nname = BRICK_LABS\ncount = {len(text)}\n'{text}\n")
    with refused("no_condition_column"):
        study.add_session("s1", 1, path, scan.table, mask=scan.mask_file)
    study.add_session("s1", 1, path, table(scan.table, scan.names, trial_type=KINDS), mask=scan.mask_file)
    np.testing.assert_allclose(exported(study)["betas"], scan.matrix, rtol=2e-7)


def test_a_last_trial_of_zeros_is_left_out(study, scan):
    scan.volumes[..., -1] = 0
    study.add_session("s1", 1, nifti(scan.folder / "b.nii", scan.volumes), scan.table, mask=scan.mask_file)
    assert exported(study)["images"].tolist() == scan.names[:-1]


@pytest.mark.parametrize(
    "name",
    [
        lambda row: f"stim-{row * 5 % 12:03d}_trial-{row + 1:03d}",
        lambda row: f"beta_{row + 1:03d}_{KINDS[row]}",
        lambda row: f"run{RUNS[row]}_tool_{row % 4}",
        lambda row: f"run-{RUNS[row]}/beta_{row}",
    ],
    ids=["an id before the trial", "a word that two columns have", "a word like to", "runs as folders"],
)
def test_one_file_a_trial_is_ordered_by_the_trials_number(lab, scan, name):
    paths = [scan.folder / f"{name(row)}.npy" for row in range(12)]
    for path, values in zip(paths, BETAS, strict=True):
        path.parent.mkdir(exist_ok=True)
        npy(path, values)
    trials = table(scan.table, scan.names, run=RUNS, response=KINDS[::-1], trial_type=KINDS)
    assert_right(opened(lab, np.random.default_rng(0).permutation(paths).tolist(), [trials]), scan.names)


def test_counterbalanced_lists_stay_in_the_order_given(lab, scan):
    betas = [npy(scan.folder / f"run{run}.npy", part) for run, part in enumerate(np.split(BETAS, 3), 1)]
    lists = [table(scan.folder / f"order{n}.tsv", scan.names[4 * at : 4 * at + 4]) for at, n in enumerate((3, 1, 2))]
    assert_right(opened(lab, betas, lists), scan.names)


def test_conditions_may_be_numbers(lab, scan):
    codes = np.arange(12) % 3 + 1
    betas = [npy(scan.folder / f"cond-{code}_betas.npy", BETAS[code == codes]) for code in (1, 2, 3)]
    assert_right(opened(lab, betas, [table(scan.table, scan.names, run=RUNS, trial_type=codes)]), scan.names)


def test_numbers_that_show_no_one_order_are_refused(lab, scan):
    by_trial = [npy(scan.folder / f"trial{row}.npy", BETAS[row]) for row in range(12)]
    with refused("unsorted_table", "column trial"):
        opened(lab, by_trial, [table(scan.table, scan.names, trial=range(11, -1, -1))])
    with_gap = [npy(scan.folder / f"{KINDS[row]}__{row // 3 + (row == 9)}.npy", BETAS[row]) for row in range(12)]
    with refused("gap_in_files", r"between face__2\.npy and face__4"):
        opened(lab, with_gap, [table(scan.table, scan.names, trial_type=KINDS)])
