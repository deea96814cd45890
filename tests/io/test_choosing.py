"""The tables that labs really have, and the choice of their rows and columns."""

import io
import re
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest
from PIL import Image

from tests.support.errors import refused
from tests.support.formats import npy
from tests.support.lab import exported
from voxelkeep import Study
from voxelkeep.errors import Fix
from voxelkeep.handover import Columns
from voxelkeep.io.tables.trials import read_trial_table
from voxelkeep_app.cli.main import run

ABC = ["a.png", "b.png", "c.png"]


@pytest.fixture
def read(tmp_path):
    def read(content, betas=3, name="t.csv", **columns):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trial_table([path], 1, Columns(**columns) if columns else None).row_set_for(betas, "b.npy").trials

    return read


@pytest.mark.parametrize(
    "content",
    [
        "a.png\nb.png\nc.png\n",
        "a.png,1\nb.png,2\nc.png,1\n",
        "nr   image  rt\n1    a.png  0.5\n2    b.png  0.4\n3    c.png  0.6\n",
        "x.edat\nSTRING\tINTEGER\nEXPNAME\tVARIABLE\n1\t2\nShowPic\tNr\na.png\t1\nb.png\t2\nc.png\t3\n",
        "ShowA,ShowB\na.png,\n,b.png\nc.png,\n",
        "image,run\npractice.png,\na.png,0\nb.png,0\nc.png,1\n",
        "image,trial_type\nn/a,-1\na.png,1\na.png,2\nb.png,1\nc.png,1\n",
        "image,trial_type\na.png,task\nb.png,baseline\nn/a,baseline\nc.png,task\n",
        "onset,duration,image\n9,1,c.png\nn/a,1,n/a\n1,1,a.png\n5,1,b.png\n",
        'image,text,rt\na.png,"Look, then\npress",1\nb.png,say "yes",1\nc.png,,1\n',
        "Scenario - view\nLogfile written - today\n\nSubject\tTrial\tEvent Type\tCode\tTime\n\n"
        + "".join(f"S\t1\tPulse\t10\t0\nS\t1\tPicture\tfix\t1\nS\t1\tPicture\t{name}\t2\n" for name in ABC)
        + "\nEvent Type\tCode\tType\nPicture\ta.png\thit\n",
    ],
    ids=[
        *("no header", "no header, two columns", "spaces", "E-DataAid's flags", "one of two columns", "practice"),
        *("one-back", "an image as baseline", "a row without onset", "quotes", "Presentation"),
    ],
)
def test_real_layouts_give_their_trials(read, content):
    assert [trial.label for trial in read(content)] == ABC


def test_names_with_spaces_are_not_split(read):
    assert [trial.label for trial in read("my a.png\nmy b.png\nmy c.png\n")] == [f"my {name}" for name in ABC]
    assert read("Stimulus Image\nmy a.png\nmy b.png\nmy c.png\n")[0].label == "my a.png"


@pytest.mark.parametrize(
    ("content", "code", "facts"),
    [
        ('image,note\na.png,"oops\nb.png,x\nc.png,y"\nd.png,z\ne.png,z\n', "unclosed_quote", "line 2 "),
        ('image\na.png\n"b.png\nc.png\nd.png\n', "unclosed_quote", "line 3 "),
        ('image,x,y\na,"oops,1\nb\nc,1,1\n', "unclosed_quote", "line 2 "),
        ("onset,duration,image\n9,1,c.png\nn/a,1,b.png\n1,1,a.png\n", "missing_onset", "line 3 "),
        ("image\na.png\nb.png\n", "trial_count_mismatch", "3 trials, but t.csv has 2 rows.*including repeats"),
        ("image\na.png\na.png\nb.png\nc.png\n", "trial_count_mismatch", "repeats may have been averaged"),
        ("image,trial_type\na.png,x\nb.png,catch\nc.png,x\nc.png,y\n", "ambiguous_rows", ""),
        ("image\n" + "a.png\n" * 150_001, "over_limit", "150,002 lines; the limit is 150,000"),
    ],
    ids=range(8),
)
def test_what_would_be_misread_is_refused(read, content, code, facts):
    with refused(code, facts):
        read(content)


@pytest.mark.parametrize(
    ("content", "columns", "expected"),
    [
        ("image,said,due\na,['l'],L\nb,L,r\nc,,r\n", {"answer": "said", "answer_key": "due"}, [True, False, False]),
        ("image,error\na,0\nb,1\nc,False\n", {"error": "error"}, [True, False, True]),
        ("image,R.ACC,R.CRESP,R.RESP\na,0,,3\nb,1,,\nc,0,,5\n", {}, [None] * 3),
        ("image,R.ACC,R.RESP\na,0,3\nb,1,\nc,0,5\n", {}, [None] * 3),
        ("image,R.ACC,R.CRESP,R.RESP\na,1,1,1\nb,1,,\nc,0,,1\n", {}, [True, True, False]),
    ],
    ids=["two columns", "errors", "no answer key", "nor its column", "go and no-go"],
)
def test_correctness(read, content, columns, expected):
    assert [trial.correct for trial in read(content, **columns)] == expected


def test_a_workbook_is_read_whatever_size_it_states(read):
    book = openpyxl.Workbook()
    for row, name in enumerate(["image", *ABC]):
        book.active.append([row, name])
    book.active.cell(1_048_576, 16_384).number_format = "0.0"
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as honest, zipfile.ZipFile(changed := io.BytesIO(), "w") as as_from_r:
        for part in honest.namelist():
            as_from_r.writestr(part, re.sub(rb'dimension ref="[^"]+"', b'dimension ref="A1"', honest.read(part)))
    for content in (saved, changed):
        assert [trial.label for trial in read(content.getvalue(), name="t.xlsx")] == ABC


def test_a_choice_of_rows_is_offered_then_remembered_and_used_by_the_inbox(study, scan, capsys):
    rows = [f"{name},{phase}" for name in scan.names for phase in ("look", "rate")]
    scan.table.write_text("\n".join(["Bild,phase", *rows]))
    add = ["add", str(study.path), "--subject", "s1", "--session", "1", "--trials", str(scan.table)]
    add += ["--betas", str(npy(scan.folder / "b.npy", scan.matrix))]
    assert run(add) == 2
    assert re.search(r"12 trials.* 24 rows.*--keep phase=look.*--keep phase=rate", capsys.readouterr().err)
    assert run([*add, "--keep", "phase=look"]) == 0
    assert "12 rows not chosen were dropped" in capsys.readouterr().out

    (folder := study.path / "inbox/sub-s1/ses-2").mkdir(parents=True)
    npy(folder / "betas.npy", scan.matrix[::-1])
    scan.table.rename(folder / "trials.csv")
    study.poll_inbox()
    study.jobs.wait(*study.poll_inbox())
    assert exported(study, 2)["images"].tolist() == scan.names


def test_rows_that_were_not_chosen_may_have_betas(read):
    trials = read("image,run\na.png,practice\nb.png,1\nc.png,1.0\n", drop={"run": ["Practice"]})
    assert [trial.label for trial in trials] == ["", "b.png", "c.png"]


@pytest.mark.parametrize(
    ("header", "columns", "first"),
    [("nsdId", None, 4), ("id", {"image": "id", "ids_from": 0}, 4), ("id", {"image": "id"}, 3), ("73KID", None, 3)],
)
def test_ids_count_from_zero_or_one(scan, tmp_path, header, columns, first):
    with h5py.File(tmp_path / "nsd_stimuli.hdf5", "w") as file:
        file["imgBrick"] = np.random.default_rng(0).integers(0, 255, (20, 8, 8, 3), np.uint8)
    study = Study.create(tmp_path / "study", tmp_path / "nsd_stimuli.hdf5")
    scan.table.write_text("\n".join([header, *map(str, range(3, 15))]))
    session = study.add_session("s1", 1, npy(scan.folder / "b.npy", scan.matrix), scan.table, columns=columns)
    assert exported(study)["images"][0] == f"nsd{first:05d}"
    assert any("ids were read" in note for note in session.imported.notes) == (header == "id")


@pytest.mark.parametrize(("files_from", "ids_from"), [(1, 0), (0, 1)])
def test_ids_that_would_fetch_their_neighbours_are_asked_about(scan, lab, tmp_path, files_from, ids_from):
    (images := tmp_path / "images").mkdir()
    for number, name in enumerate(scan.names, files_from):
        with Image.open(lab.images / name) as image:
            image.save(images / f"{number:03d}.png")
    study = Study.create(tmp_path / "study", images)
    scan.table.write_text("\n".join(["image", *map(str, range(ids_from, ids_from + 12))]))
    betas = npy(scan.folder / "b.npy", scan.matrix)
    with refused("id_offset", fix=Fix("ids_from")):
        study.add_session("s1", 1, betas, scan.table, skip_missing_images=True)
    study.add_session("s1", 1, betas, scan.table, columns={"ids_from": ids_from})
    assert exported(study)["images"].tolist() == sorted(path.name for path in images.iterdir())


def test_rows_without_an_image_may_have_no_betas_where_those_are_skipped(study, scan):
    scan.table.write_text("\n".join(["image", *(label for name in scan.names for label in (name, f"rate_{name}"))]))
    study.add_session("s1", 1, npy(scan.folder / "b.npy", scan.matrix), scan.table, skip_missing_images=True)
    assert np.array_equal(exported(study)["betas"], scan.matrix)


def workbook(*rows, has_hidden_copy=False):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if has_hidden_copy:
        book.copy_worksheet(book.active).sheet_state = "hidden"
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_workbooks_errors_are_refused_as_in_text_and_its_hidden_sheets_are_ignored(read):
    rows = [["image", "correct"], *([name, 1] for name in ABC)]
    assert [trial.correct for trial in read(workbook(*rows, has_hidden_copy=True), name="t.xlsx")] == [True] * 3
    with refused("invalid_cell", "line 4.*#VALUE!"):
        read(workbook(*rows[:-1], ["c.png", "#VALUE!"]), name="t.xlsx")


def test_a_column_like_accuracy_is_taken_or_named(read, tmp_path):
    content = "image,response_correct\na.png,1.0\nb.png,0.0\nc.png,1.0\n"
    assert [trial.correct for trial in read(content)] == [True, False, True]
    read(content.replace("response_correct", "was_correct_later"))
    assert "was_correct_later" in read_trial_table([tmp_path / "t.csv"], 1).notes[0]


def test_rows_that_keep_showing_an_icon_are_pointed_out(tmp_path):
    rows = [f"{name},{kind}" for number in range(12) for name, kind in ((f"{number}.png", "look"), ("star.png", "cue"))]
    (tmp_path / "t.csv").write_text("\n".join(["image,trial_type", *rows]))
    assert list(read_trial_table([tmp_path / "t.csv"], 1).fixes_by_note.values()) == [
        (Fix("drop", "cue", "trial_type"),)
    ]


def test_a_folder_stands_for_its_tables_and_singleton_axes_need_no_layout(study, scan):
    npy(scan.folder / "betas.npy", scan.matrix[:, None, None])
    study.add_session("s1", 1, scan.folder, scan.folder)
    assert np.array_equal(exported(study)["betas"], scan.matrix)
