import nibabel
import numpy as np
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QGraphicsPixmapItem

from tests.support import blobs
from tests.support.formats import nifti
from voxelkeep_app.gui import theme
from voxelkeep_app.gui.widgets import paths


def corner_colour(panel):
    pixmap = panel.map.drawing.pixmap()
    return None if pixmap.isNull() else pixmap.toImage().pixelColor(pixmap.width() - 1, 0).name()


def cell(panel, row, column):
    return panel.table.model().index(row, column).data()


def test_the_ceiling_is_drawn_split_into_regions_and_saved(operator, lab, study, tmp_path, monkeypatch):
    in_blob = blobs.add_volume(lab, study, blobs.RIGHT_FIRST)
    operator.open(study)
    panel = operator.page("Noise ceiling")
    operator.reach(panel.map.slices)
    assert "100 repeated images in session 1" in panel.ceiling.text()
    assert (panel.table_choice.currentText(), cell(panel, 0, 1)) == ("By session", "100")

    atlas = nifti(tmp_path / "atlas.nii", (2 - in_blob).astype(np.int16), blobs.RIGHT_FIRST)
    monkeypatch.setattr(paths, "ask_to_open", lambda *_: [atlas])
    panel.choose_atlas.trigger()
    operator.wait(lambda: cell(panel, 0, 0) == "Label 1")
    assert cell(panel, 0, 1) == "48"

    out = operator.will_save_as(tmp_path / "ceiling.nii.gz")
    operator.click(panel.map.save_button)
    operator.wait(out.exists)
    assert np.array_equal(nibabel.load(out).get_fdata() > 0.5, in_blob)

    operator.choose(panel.map.choice, "Contribution")
    operator.wait(lambda: "cannot be made yet" in panel.map.drawing.text())
    assert not panel.map.save_button.isEnabled()

    monkeypatch.setattr(paths, "ask_to_open", lambda *_: [tmp_path / "betas.nii"])
    panel.choose_anatomy.trigger()
    assert "is not one volume" in operator.dialog().text()


@pytest.mark.usefixtures("full_lab")
def test_the_page_follows_the_sessions_and_the_theme(operator, lab, learned):
    operator.open(learned)
    panel = operator.page("Noise ceiling")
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
    panel = operator.page("Inside the model")
    operator.reach(panel.slices)
    assert [side[2:] for side in panel.slices.view.raster.sides] == [("P", "A"), ("L", "R"), ("L", "R")]
    assert len(np.unique(panel.slices.view.raster.pixels.reshape(-1, 4), axis=0)) > 10
    operator.wait(lambda: panel.embedding_map.plot.chart)
    points = panel.embedding_map.chart.series[0].points
    assert sum(isinstance(item, QGraphicsPixmapItem) for item in panel.embedding_map.plot.items()) >= len(points) > 2


@pytest.mark.parametrize("affine", [blobs.RIGHT_FIRST, blobs.LEFT_FIRST])
def test_one_moves_through_a_map_by_clicks_and_keys(operator, lab, study, affine):
    in_blob = blobs.add_volume(lab, study, affine)
    operator.open(study)
    slices = operator.page("Noise ceiling").map.slices
    operator.reach(slices)
    axial = slices.views[2]
    centre = np.argwhere(nibabel.as_closest_canonical(nibabel.Nifti1Image(1.0 * in_blob, affine)).get_fdata()).mean(0)
    slices.sliders[2].setValue(round(centre[2]))
    x, y = (centre[:2].round() + 0.5) / [slider.maximum() + 1 for slider in slices.sliders[:2]]
    frame = axial._frame(axial.raster)
    operator.click(
        axial, pos=QPoint(round(frame.left() + x * frame.width()), round(frame.bottom() - y * frame.height()))
    )
    assert slices.position == tuple(centre.round()) and float(slices.value.text().split()[-1][:-1]) > 50
    operator.press(slices.sliders[2], "Left")
    assert slices.position[2] == round(centre[2]) - 1
