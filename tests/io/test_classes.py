import pytest

from tests.support.errors import refused
from voxelkeep.errors import Fix
from voxelkeep.io.image_lists import read_true_classes
from voxelkeep.io.stimuli import Folder


def read(tmp_path, text, column=None, has_images=True):
    (tmp_path / "classes.csv").write_text(text, "utf-8-sig")
    return read_true_classes(tmp_path / "classes.csv", column, has_images)


def test_a_table_as_people_save_it(tmp_path):
    found = read(
        tmp_path, "My classes\n\nImage;Kind;Category\na.jpg;x;traffic  light\n;;\nb.jpg;y;Traffic Light\nc.jpg;z;"
    )
    assert found.by_label == {"a.jpg": "traffic light", "b.jpg": "traffic light"}
    assert read(tmp_path, "73KID,thing\n2951,person").by_label == {"nsd02951": "person"}
    assert read(tmp_path, "trial,image,A,B\n2.0,x.png,cat,pet", "b", has_images=False).by_trial == {2: "pet"}


@pytest.mark.parametrize(
    ("text", "code", "facts"),
    [
        ("trial,class\n0,cat", "invalid_cell", "a number from 1"),
        ("trial,class\n1,cat\n1,dog", "conflicting_classes", "line 3: trial 1 is listed as both cat and dog"),
        ("trial,class\n1,cat\n,dog", "class_without_trial", "line 3 gives the class dog, but no trial"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, code, facts):
    with refused(code, facts):
        read(tmp_path, text)


def test_a_table_without_a_known_class_column_asks_for_it(tmp_path):
    with refused("missing_column", fix=Fix("class_column")):
        read(tmp_path, "image,a,b\nx.jpg,1,2")


def test_a_no_break_space_in_a_name_is_a_space(tmp_path):
    (tmp_path / "a b.jpg").touch()
    assert Folder(tmp_path).find("a\xa0b.jpg") == "a b.jpg"


def test_a_class_may_be_named_none(tmp_path):
    (tmp_path / "classes.csv").write_text("image,class\na,None\nb,cat\nc,n/a\n")
    assert read_true_classes(tmp_path / "classes.csv", None, has_images=True).by_label == {"a": "None", "b": "cat"}
