from pathlib import Path

import pytest

from voxelkeep.io import guess_handover


@pytest.mark.parametrize(
    ("path", "number"),
    [
        ("sub-01/ses-02/betas.npy", 2),
        ("subj01/betas_session03.nii.gz", 3),
        ("session4/analyses2/betas.npy", 4),
        ("analyses2/betas.npy", None),
        ("responses_3/betas.nii", None),
    ],
)
def test_only_the_word_session_gives_a_dropped_file_its_number(path, number):
    assert guess_handover([Path(path)]).get("number") == number
