import collections
import os
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import refused
from tests.support.formats import AFFINE, bdata, hdf5, nifti, npy, npz, writers
from tests.support.lab import codes, exported, fingerprint
from voxelkeep import Study, io
from voxelkeep.io.betas.reading import open_betas
from voxelkeep.io.space import Grid, VoxelSpace
from voxelkeep.progress import SILENT

FORMATS = list(writers(Path(), np.ones((2, 2, 2, 2)), np.ones((2, 2, 2), bool)))


def refuses(study, code, facts, betas, table, number=1, **options):
    before = fingerprint(study.path)
    with refused(code, facts):
        study.add_session("s1", number, betas, table, **options)
    assert fingerprint(study.path) == before


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_session(study, scan, name):
    write, needs_mask = writers(scan.folder, scan.volumes, scan.mask)[name]
    study.add_session("s1", 1, write(), scan.table, mask=[scan.mask_file] * needs_mask)
    session = exported(study)
    # AFNI's scale factors are multiplied out in float32.
    np.testing.assert_allclose(session["betas"], scan.matrix, rtol=2e-7 if name == "afni" else 0)
    assert session["images"].tolist() == scan.names


@given(st.permutations([2, 3, 4, 5]), st.sampled_from(FORMATS), st.integers(0, 1000))
def test_any_grid_and_mask_come_out_in_c_order(tmp_path_factory, shape, name, seed):
    random = np.random.default_rng(seed)
    volumes = random.integers(1, 900, shape).astype(np.float32) / np.float32(300)
    mask = (random.permutation(np.prod(shape[:3])) < 7 + seed % 12).reshape(shape[:3])
    write, needs_mask = writers(tmp_path_factory.mktemp("any"), volumes, mask)[name]
    paths = paths if isinstance(paths := write(), list) else [paths]
    space = VoxelSpace(Grid(mask.shape, AFFINE), np.flatnonzero(mask)) if needs_mask else None
    np.testing.assert_allclose(open_betas(paths, {shape[3]}, space, "", SILENT).read(), volumes[mask].T, rtol=2e-7)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_short_is_refused(study, scan, name):
    write, needs_mask = writers(scan.folder, scan.volumes, scan.mask)[name]
    paths = paths if isinstance(paths := write(), list) else [paths]
    victim = paths[-1].with_suffix(".BRIK") if name == "afni" else paths[-1]
    os.truncate(victim, victim.stat().st_size * 3 // 4)
    refuses(study, "incomplete_file", "truncated", paths, scan.table, mask=[scan.mask_file] * needs_mask)


@pytest.mark.parametrize("name", ["nii", "nii.gz", "npy", "hdf5", "npz", "mat", "mgh", "nsd nifti"])
def test_a_full_size_file_whose_tail_is_zeros_is_refused(study, scan, name):
    write, needs_mask = writers(scan.folder, scan.volumes, scan.mask)[name]
    paths = paths if isinstance(paths := write(), list) else [paths]
    content = paths[0].read_bytes()
    paths[0].write_bytes(content[: len(content) * 4 // 5].ljust(len(content), b"\0"))
    refuses(study, "incomplete_file", "being copied", paths, scan.table, mask=[scan.mask_file] * needs_mask)


def test_a_zero_tail_that_blanks_voxels_is_held(study, scan):
    study.add_session("s1", 1, npy(scan.folder / "a.npy", scan.volumes), scan.table, mask=scan.mask_file)
    content = npy(path := scan.folder / "b.npy", scan.volumes + 1).read_bytes()
    path.write_bytes(content[: len(content) * 4 // 5].ljust(len(content), b"\0"))
    session = study.add_session("s1", 2, path, scan.table)
    assert (session.state, codes(session)[0]) == ("held", "constant_voxels")
    assert "newly empty" in session.flags[0].message


def test_such_a_tail_is_held_in_a_first_session_too(study, scan):
    path = writers(scan.folder, scan.volumes, scan.mask)["cifti"][0]()
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 9 // 10].ljust(len(content), b"\0"))
    assert study.add_session("s1", 1, path, scan.table).state == "held"


def test_counts_that_differ_are_both_named(study, scan):
    (eight := scan.folder / "eight.csv").write_text("\n".join(["image", *scan.names[:8]]))
    refuses(
        study,
        "trial_count_mismatch",
        r"b\.npy has 12 trials, but eight\.csv has 8 rows",
        npy(scan.folder / "b.npy", scan.matrix),
        eight,
    )
    refuses(
        study,
        "trial_count_mismatch",
        "36 is a multiple of 12",
        npy(scan.folder / "b.npy", np.tile(scan.matrix, (3, 1))),
        scan.table,
    )


def test_runs_of_other_lengths_than_their_tables_are_refused(study, scan):
    tables = [scan.folder / "1.csv", scan.folder / "2.csv"]
    for table, names in zip(tables, (scan.names[:5], scan.names[5:]), strict=True):
        table.write_text("\n".join(["image", *names]))
    runs = [npy(scan.folder / "a.npy", scan.matrix[5:]), npy(scan.folder / "b.npy", scan.matrix[:5])]
    refuses(study, "run_length_mismatch", r"a\.npy has 7 trials, but run 1 has 5 rows", runs, tables)


def test_glmsingles_on_off_model_is_refused(study, scan):
    path = npy(scan.folder / "TYPEA_ONOFF.npy", {"betasmd": scan.volumes[..., :1]})
    refuses(study, "glmsingle_type_a", "TYPEA.*TYPED", path, scan.table)


def test_a_pickle_that_names_another_class_is_refused_unrun(study, scan):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(scan.folder / "ran"),)

    for stranger, name in ((MakesAFolder(), "mkdir"), (collections.OrderedDict(), "OrderedDict")):
        refuses(
            study,
            "unsafe_pickle",
            name,
            npy(scan.folder / "TYPED.npy", {"betasmd": scan.volumes, "x": stranger}),
            scan.table,
        )
    assert not (scan.folder / "ran").exists()


def test_the_same_betas_cannot_be_a_second_session(study, scan):
    study.add_session("s1", 1, nifti(scan.folder / "b.nii", scan.volumes), scan.table, mask=scan.mask_file)
    refuses(study, "duplicate_session", "session 1", npy(scan.folder / "b.npy", scan.matrix), scan.table, 2)
    refuses(study, "session_exists", "session 1", npy(scan.folder / "b.npy", scan.matrix + 1), scan.table)
    refuses(
        study,
        "grid_mismatch",
        r"has 9 voxels, but subject s1 has \d+",
        npy(scan.folder / "b.npy", scan.matrix[:, :9]),
        scan.table,
        2,
    )


def test_an_ambiguous_layout_is_a_question(study, scan):
    square = npy(scan.folder / "b.npy", scan.matrix[:, :12])
    refuses(study, "ambiguous_layout", "trials,voxels or voxels,trials", square, scan.table)
    two = npz(scan.folder / "b.npz", left=scan.matrix, right=scan.matrix[:, :12])
    refuses(study, "ambiguous_array", "left.*right", two, scan.table)
    study.add_session("s1", 1, two, scan.table, array="right", layout="voxels,trials")
    assert np.array_equal(exported(study)["betas"], scan.matrix[:, :12].T)


def test_a_file_past_the_limits_is_refused_without_reading_it(study, scan):
    with h5py.File(path := scan.folder / "huge.h5", "w") as file:
        file.create_dataset("betas", (12, 2_000_000_000), "f4", chunks=(1, 1000))
    refuses(study, "over_limit", "the limit is 500,000 voxels", path, scan.table)


def test_betas_of_all_sessions_are_cut_by_the_tables_session_column(study, scan):
    scan.table.write_text("\n".join(["session,image", *(f"{1 + i // 4},{name}" for i, name in enumerate(scan.names))]))
    study.add_session("s1", 2, hdf5(scan.folder / "all.h5", betas=scan.matrix), scan.table)
    assert np.array_equal(exported(study, 2)["betas"], scan.matrix[4:8])


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 1)])
def test_a_mask_is_what_lies_above_zero(study, scan, shape):
    values = np.where(scan.mask, 1, np.indices(scan.mask.shape)[0] % 2 - 1).astype(np.float32)
    mask = nifti(scan.folder / "m.nii", values.reshape(shape))
    study.add_session("s1", 1, nifti(scan.folder / "b.nii", scan.volumes), scan.table, mask=mask)
    assert np.array_equal(exported(study)["betas"], scan.matrix)


def test_atlas_labels_are_chosen_by_number_or_name(study, scan):
    values = np.arange(210).reshape(5, 6, 7) % 5 - 1
    atlas = nifti(scan.folder / "rois.nii.gz", values.astype(float))
    betas = nifti(scan.folder / "b.nii", scan.volumes)
    (scan.folder / "rois.mgz.ctab").write_text("0 Unknown\n1 V1v\t \n2 V1d\n3 hV4\n")
    assert [(region.name, region.voxels) for region in study.regions([atlas])] == [
        ("V1v", 42),
        ("V1d", 42),
        ("hV4", 42),
    ]
    refuses(
        study, "unknown_region", r"no label 'V9'.*3 hV4 \(42 voxels\)", betas, scan.table, mask=atlas, labels=["V9"]
    )
    study.add_session("s1", 1, betas, scan.table, mask=atlas, labels=["hv4", "1"])
    assert np.array_equal(exported(study)["betas"], scan.volumes[(values == 1) | (values == 3)].T)


def test_a_mask_of_another_grid_or_affine_is_refused_showing_both(study, scan):
    betas = nifti(scan.folder / "b.nii", scan.volumes)
    flipped = nibabel.load(scan.mask_file).as_reoriented([[0, -1], [1, 1], [2, 1]])
    flipped.to_filename(scan.folder / "flipped.nii")
    refuses(
        study,
        "grid_mismatch",
        "2 x 2 x 2 mm, the first at -8,.*RAS.*2 x 2 x 2 mm, the first at 0,.*LAS",
        betas,
        scan.table,
        mask=scan.folder / "flipped.nii",
    )
    refuses(
        study,
        "grid_mismatch",
        "5 x 6 x 7.*5 x 6 x 8",
        betas,
        scan.table,
        mask=nifti(scan.folder / "m.nii", np.ones((5, 6, 8))),
    )
    study.add_session("s1", 1, betas, scan.table, mask=scan.mask_file)
    refuses(
        study,
        "voxels_fixed",
        "fixed by their first session",
        betas,
        scan.table,
        2,
        mask=nifti(scan.folder / "m.nii", ~scan.mask * 1.0),
    )


def test_another_real_subjects_mask_is_refused(study, scan, data):
    own = nibabel.load(data / "nsd/masks/subj01_V4v.nii.gz")
    betas = nifti(scan.folder / "b.nii", np.ones((*own.shape, 12), np.uint8), own.affine)
    refuses(
        study,
        "grid_mismatch",
        "81 x 104 x 83.*82 x 106 x 84",
        betas,
        scan.table,
        mask=data / "nsd/masks/subj02_V4v.nii.gz",
    )


def test_bdata_carries_its_own_table_and_regions(lab, scan, tmp_path):
    (images := tmp_path / "imagenet").mkdir()
    for index, name in enumerate(scan.names):
        (images / f"n01518878_{12000 + index}.JPEG").write_bytes((lab.images / name).read_bytes())
    inside = np.arange(scan.matrix.shape[1]) < 20
    labels = {"stimulus_id": 1518878.012 + np.arange(12) / 1e6, "DataType": np.r_[np.ones(11), 3]}
    path = bdata(scan.folder / "Subject1.h5", scan.matrix, labels=labels, regions={"ROI_V1": inside})
    study = Study.create(tmp_path / "god", images)
    study.add_session("s1", 1, path, path, labels=["V1"])
    session = exported(study)
    assert session["images"].tolist() == [f"n01518878_{12000 + index}.JPEG" for index in range(11)]
    assert np.array_equal(session["betas"], scan.matrix[:11, :20])


def test_a_file_written_by_bdpy_is_read(data):
    path = data / "bdpy/sample_vmap.h5"
    with h5py.File(path) as file:
        keys = dict(zip(file["metadata/key"].asstr()[()], file["metadata/value"][()], strict=True))
        name = max(keys, key=lambda key: (keys[key] == 1).sum())
        expected = file["dataset"][()][:, keys[name] == 1]
    found = open_betas([path], {len(expected)}, None, "", SILENT, array=name).read()
    assert np.array_equal(found, expected.astype(np.float32))


def test_each_kind_of_file_can_be_read_without_a_study(scan, lab):
    voxels = io.read_atlas([scan.mask_file]).select()
    betas = io.open_betas([nifti(scan.folder / "betas.nii.gz", scan.volumes)], space=voxels).read()
    assert np.array_equal(betas, scan.matrix)
    trials = io.read_trial_table([scan.table], number=1).rows
    stimuli = io.open_stimuli(lab.images)
    assert [stimuli.find(trial.label) for trial in trials] == scan.names
    assert stimuli.open(scan.names[0]).mode == "RGB"
