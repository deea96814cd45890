import nibabel
import numpy as np
import pytest

from tests.support import blobs
from tests.support.formats import nifti
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.widgets import paths


def corner_colour(panel):
    pixmap = panel.map_view.pixmap()
    return None if pixmap.isNull() else pixmap.toImage().pixelColor(pixmap.width() - 1, 0).name()


def cell(panel, row, column):
    return panel.table.model().index(row, column).data()


def test_the_ceiling_is_drawn_split_into_regions_and_saved(operator, lab, study, tmp_path, monkeypatch):
    in_blob = blobs.add_volume(lab, study, blobs.RIGHT_FIRST)
    operator.open(study)
    panel = operator.tab("Brain")
    operator.wait(lambda: corner_colour(panel))
    assert "100 repeated images in session 1" in panel.ceiling.text()
    assert (panel.table_choice.currentText(), cell(panel, 0, 1)) == ("By session", "100")

    atlas = nifti(tmp_path / "atlas.nii", (2 - in_blob).astype(np.int16), blobs.RIGHT_FIRST)
    monkeypatch.setattr(paths, "ask_to_open", lambda *_: [atlas])
    panel.choose_atlas.trigger()
    operator.wait(lambda: cell(panel, 0, 0) == "Label 1")
    assert cell(panel, 0, 1) == "48"

    out = operator.will_save_as(tmp_path / "ceiling.nii.gz")
    operator.click(panel.save_map_button)
    operator.wait(out.exists)
    assert np.array_equal(nibabel.load(out).get_fdata() > 0.5, in_blob)

    operator.choose(panel.map_choice, "Contribution")
    operator.wait(lambda: "cannot be made yet" in panel.map_view.text())
    assert not panel.save_map_button.isEnabled()

    monkeypatch.setattr(paths, "ask_to_open", lambda *_: [tmp_path / "betas.nii"])
    panel.choose_anatomy.trigger()
    assert "is not one volume" in operator.dialog().text()


@pytest.mark.usefixtures("full_lab")
def test_the_tab_follows_the_sessions_and_the_theme(operator, lab, learned):
    operator.open(learned)
    panel = operator.tab("Brain")
    operator.wait(lambda: "of the ceiling" in panel.share.text())
    try:
        theme.choose("Dark")
        operator.wait(lambda: corner_colour(panel) == "#252b34")
    finally:
        theme.choose("System")
    lab.add(learned, 5)
    operator.wait(lambda: cell(panel, 4, 0) == "5")


def test_inside_the_model_says_which_side_of_its_slices_is_left(operator, lab, study):
    blobs.add_volume(lab, study, blobs.RIGHT_FIRST)
    study.accept("s1", 1)
    study.update(model="linear")
    operator.open(study)
    panel = operator.tab("Inside the model")
    operator.wait(lambda: panel.slices)
    assert "left is on the left" in panel.slices.caption.text()
