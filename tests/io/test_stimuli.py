import numpy as np
import pytest
from PIL import Image

from tests.support.errors import refused
from tests.support.formats import hdf5, nifti, npy
from tests.support.lab import exported, fingerprint, states
from voxelkeep import Study
from voxelkeep.io.stimuli import open_stimuli


def noise(seed, shape=(6, 8, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def folder_of(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(seed)).save(root / name)
    return open_stimuli(root)


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("dog_01", "animals/Dog_01.JPG"),
        ("C:\\task\\Animals\\dog_01.jpg", "animals/Dog_01.JPG"),
        ("b/1.png", "b/1.png"),
        ("c/1.png", None),
        ("7", "007.png"),
        ("cafe\u0301.png", "café.png"),
        ("v1.5", "v1.5.png"),
        ("nsd02951", "shared0001_nsd02951.png"),
        ("nsd00014", "train-0001_nsd-00013.png"),
        ("twin.png", "twin.png"),
        ("cat", None),
    ],
)
def test_a_label_finds_its_file(tmp_path, label, expected):
    names = ["animals/Dog_01.JPG", "a/1.png", "b/1.png", "007.png", "café.png", "v1.5.png", "twin.png", "twin.jpg"]
    assert folder_of(tmp_path, *names, "shared0001_nsd02951.png", "train-0001_nsd-00013.png").find(label) == expected


@pytest.mark.parametrize(("label", "both"), [("1.png", r"a/1\.png, b/1\.png"), ("twin", r"twin\.jpg, twin\.png")])
def test_two_files_that_could_be_meant_are_an_error(tmp_path, label, both):
    with refused("ambiguous_image", both):
        folder_of(tmp_path, "a/1.png", "b/1.png", "twin.png", "twin.jpg").find(label)


def test_an_image_is_known_by_its_pixels_however_it_is_stored(tmp_path):
    grey = noise(0, (6, 8))
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "rgba.png")
    Image.fromarray(grey).convert("RGB").save(tmp_path / "rgb.bmp")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    stimuli = open_stimuli(tmp_path)
    assert len(stimuli.names) == 5
    assert len({stimuli.load(name).identity for name in stimuli.names}) == 1


def test_nsds_file_is_read_by_its_ids_which_count_from_one(tmp_path):
    images = noise(0, (5, 8, 8, 3))
    stimuli = open_stimuli(hdf5(tmp_path / "nsd_stimuli.hdf5", imgBrick=images))
    assert np.array_equal(stimuli.open(stimuli.find("nsd00001")), images[0])
    assert np.array_equal(stimuli.open(stimuli.find("shared0001_nsd00005.png")), images[4])
    assert stimuli.find("6") is None


def test_an_unknown_or_unreadable_image_is_refused(scan, tmp_path):
    folder_of(tmp_path / "images", *scan.names[:11])
    study = Study.create(tmp_path / "study", tmp_path / "images")
    betas = npy(scan.folder / "b.npy", scan.matrix)
    before = fingerprint(study.path)
    with refused("missing_images", f"1 of the table's 12 images are not in .*images: {scan.names[11]}"):
        study.add_session("s1", 1, betas, scan.table)
    (tmp_path / "images" / scan.names[11]).write_text("not an image")
    with refused("wrong_file_type", f"{scan.names[11]} is not an image"):
        study.add_session("s1", 1, betas, scan.table)
    assert fingerprint(study.path) == before
    (tmp_path / "images" / scan.names[11]).unlink()
    assert study.add_session("s1", 1, betas, scan.table, skip_missing_images=True).used_trials == 11


def test_a_test_image_under_another_name_is_still_a_test_image(scan, tmp_path):
    folder_of(images := tmp_path / "images", *scan.names)
    Image.open(images / scan.names[3]).save(images / "copy.bmp")
    (listing := tmp_path / "test.txt").write_bytes("image\r\nCOPY\r\n\r\n".encode("utf-8-sig"))
    study = Study.create(tmp_path / "study", images, listing)
    study.add_session("s1", 1, npy(scan.folder / "b.npy", scan.matrix), scan.table)
    assert np.flatnonzero(exported(study)["splits"] == "test").tolist() == [3]
    Image.open(images / scan.names[3]).resize((4, 3)).save(images / scan.names[3])
    with refused("images_changed", f": {scan.names[3]}"):
        study.add_session("s1", 2, npy(scan.folder / "c.npy", scan.matrix + 1), scan.table)
    listing.write_text("copy\ntypo.png")
    with refused("missing_images", r"1 of the 2 names.*typo\.png"):
        Study.create(tmp_path / "other", images, listing)
    assert not (tmp_path / "other").exists()


def test_an_nsd_tree_goes_in_in_one_step(scan, tmp_path):
    root = tmp_path / "nsd"
    integers = (300 * scan.volumes).round().astype(np.int16)
    own = root / "nsddata/ppdata/subj02"
    variants = [root / "nsddata_betas/ppdata/subj02/func1pt8mm" / name for name in ("betas_fithrf", "betas_assumehrf")]
    for folder in (*variants, own / "behav", own / "func1pt8mm/roi"):
        folder.mkdir(parents=True)
    nifti(own / "func1pt8mm/roi/nsdgeneral.nii.gz", np.where(scan.mask, 1.0, -1.0))
    (own / "behav/responses.tsv").write_text(
        "SESSION\t73KID\n" + "".join(f"{1 + i // 6}\t{i + 1}\n" for i in range(12))
    )
    for folder in variants:
        nifti(folder / "meanbeta.nii.gz", integers[..., 0])
        nifti(folder / "betas_session01.nii.gz", integers[..., :6])
        hdf5(folder / "betas_session01.hdf5", betas=integers[..., :6].T)
        hdf5(folder / "betas_session02.hdf5", betas=integers[..., 6:].T)
    study = Study.create(tmp_path / "study", hdf5(root / "nsd_stimuli.hdf5", imgBrick=noise(0, (12, 8, 8, 3))))
    with refused("ambiguous_variant", "subj02"):
        study.start_add_dataset(root)
    for job in study.start_add_dataset(root, variant="betas_fithrf"):
        study.jobs.wait(job)
    assert states(study, "subj02") == ["waiting", "waiting"]
    assert np.array_equal(exported(study, 2, "subj02")["betas"], scan.matrix[6:])
    assert study.start_add_dataset(root, variant="betas_fithrf") == []
