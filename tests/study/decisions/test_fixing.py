"""An operator applies the shift or the swap of runs that a check has found."""

import nibabel
import numpy as np
import pytest

from tests.support.errors import refused
from tests.support.lab import codes, exported, states
from tests.support.nothing import add
from voxelkeep.views import Views
from voxelkeep_app.cli.main import run

ROWS = np.arange(400)
# For each row of the betas' file, the row of the table that it truly belongs to.
ERRORS = {
    "late": np.roll(ROWS, 2),
    "early": np.roll(ROWS, -1),
    "a beta lost": np.r_[0:150, 151:400, 150],
    "swapped": np.r_[200:300, 100:200, 0:100, 300:400],
}


def add_with_error(scanner, true_rows):
    betas = scanner.responses[ROWS] + scanner.random.normal(size=(400, 100))
    add(scanner.study, 1, betas[true_rows], scanner.names[ROWS], runs=4)
    return scanner.study.check("s1", 1)


@pytest.mark.parametrize("error", ERRORS)
def test_a_fix_pairs_the_betas_with_their_images_and_can_be_undone(scanner, error):
    study = scanner.study
    assert add_with_error(scanner, ERRORS[error]).can_be_fixed
    sources = [(study.path.parent / name).read_bytes() for name in ("betas.npy", "trials.csv")]
    preview = Views(study).preview_fix("s1", 1)
    study.fix("s1", 1, "the log began early")
    study.update(model="linear")
    assert study.session("s1", 1).is_good and states(study) == ["learned"]

    used = exported(study)
    images = dict(zip(used["trials"].tolist(), used["images"].tolist(), strict=True))
    is_right = [name == scanner.names[ERRORS[error][number - 1]] for number, name in images.items() if name]
    assert sum(is_right) >= 396 and all(images.get(trial.number, "") == trial.after for trial in preview.trials)
    assert sources == [(study.path.parent / name).read_bytes() for name in ("betas.npy", "trials.csv")]
    with refused("nothing_to_fix"):
        study.fix("s1", 1)

    study.undo()
    assert states(study) == ["held"] and study.session("s1", 1).can_be_fixed


def test_the_command_shows_the_rows_first(scanner, capsys):
    add_with_error(scanner, ERRORS["early"])
    command = ["fix", str(scanner.study.path), "--subject", "s1", "--session", "1"]
    assert run([*command, "--dry-run"]) == 0 and states(scanner.study) == ["held"]
    assert "Trial 1: im0001.png, instead of im0000.png" in capsys.readouterr().out
    assert run(command) == 0 and "Signal: present" in capsys.readouterr().out
    assert states(scanner.study) == ["waiting"] and run(command) == 2


def test_exclusions_stay_with_their_betas_and_the_fix_outlives_a_new_mask(scanner, tmp_path):
    study = scanner.study
    betas = np.roll(scanner.responses[ROWS] + scanner.random.normal(size=(400, 100)), 1, 0).astype(np.float32)
    nibabel.Nifti1Image(betas.T.reshape(2, 2, 25, -1), np.eye(4)).to_filename(tmp_path / "betas.nii")
    for voxels in (80, 100):
        mask = (np.arange(100) < voxels).reshape(2, 2, 25).astype(np.uint8)
        nibabel.Nifti1Image(mask, np.eye(4)).to_filename(tmp_path / f"mask{voxels}.nii")
    (tmp_path / "trials.csv").write_text("\n".join(["image", *scanner.names[ROWS]]))
    study.add_session("s1", 1, tmp_path / "betas.nii", tmp_path / "trials.csv", mask=tmp_path / "mask80.nii")
    study.exclude("s1", 1, trials=[7])
    study.check("s1", 1)
    study.fix("s1", 1)
    study.set_mask("s1", tmp_path / "mask100.nii")
    assert study.check("s1", 1).is_good
    assert np.array_equal(study.betas("s1", 1), np.delete(betas, [0, 6], axis=0))


def test_a_shift_late_in_a_long_session_is_found_and_fixed(scanner, monkeypatch):
    monkeypatch.setattr("voxelkeep.qc.signal.MAX_TRIALS", 200)
    shown = scanner.random.permutation(600)
    betas = scanner.responses[shown] + 0.5 * scanner.random.normal(size=(600, 100))
    betas[300:] = np.roll(betas[300:], 1, 0)
    add(scanner.study, 1, betas, scanner.names[shown], runs=6)
    (flag,) = scanner.study.check("s1", 1).flags
    assert (flag.correction.shift, flag.correction.last_row) == (1, None) and abs(flag.correction.first_row - 300) < 5
    scanner.study.fix("s1", 1)
    assert codes(scanner.study.check("s1", 1)) == []


def test_a_clerical_error_is_not_blamed_on_the_participant(scanner):
    scanner.add(1, 300)
    scanner.add(2, 400, shift=1)
    assert scanner.subject.signal == "present" and scanner.study.outlook.of("s1").verdict == "needs_attention"
