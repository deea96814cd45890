import csv
import io

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import refused
from tests.support.formats import npy
from voxelkeep.errors import InputError
from voxelkeep.handover import Columns
from voxelkeep.io.tables.trials import clear_unrecorded_responses, read_trial_table
from voxelkeep.qc.behaviour import summarise

CLEAN = "run,image,correct,rt\n1,café.jpg,1,0.5\n1,b.jpg,0,1.25\n2,c.jpg,,\n2,d.jpg,1,0.75\n"
EXPECTED = [
    ("café.jpg", 1, True, True),
    ("b.jpg", 1, False, True),
    ("c.jpg", 2, False, False),
    ("d.jpg", 2, True, True),
]


@pytest.fixture
def read(tmp_path):
    def read(content, number=1, name="t.csv"):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trial_table([path], number)

    return read


def facts(table):
    return [(trial.label, trial.run, trial.correct, trial.pressed) for trial in table.row_sets[0].trials]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1.25", "1,25").replace(";1;", ";1,0;"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("run,image,correct,rt", " Run , IMAGE,Correct,RT"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",\n"),
        f"Memory study, visit 3\nexported 2024\n\n{CLEAN}",
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",false,").replace(",,", ",n/a,NaN"),
        CLEAN.replace("2,c.jpg", "run,image,correct,rt\n2,c.jpg"),
        CLEAN.replace("1,b.jpg", ",b.jpg"),
    ],
    ids=range(16),
)
def test_files_as_people_save_them_read_like_a_clean_one(read, content):
    assert facts(read(content)) == EXPECTED


def test_a_workbook_reads_like_a_clean_file(read):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the visit"])
    sheet = book.create_sheet()
    for row in (
        ["Visit 3"],
        [],
        ["run", "image", "correct", "rt"],
        [1, "café.jpg", True, 0.5],
        [1.0, "b.jpg", 0, 1.25],
    ):
        sheet.append(row)
    book.save(content := io.BytesIO())
    assert facts(read(content.getvalue(), name="t.xlsx")) == EXPECTED[:2]


@given(
    st.lists(st.tuples(st.text("abé中 ,;'\"_1", min_size=1, max_size=6), st.booleans()), min_size=2, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_names_survive_any_dialect(read, rows, delimiter, quoting, encoding):
    expected = [(f"x{name}.png", correct) for name, correct in rows]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting)
    writer.writerows([("image", "correct", "run"), *((name, int(correct), 1) for name, correct in expected)])
    assert [(label, correct) for label, _, correct, _ in facts(read(text.getvalue().encode(encoding)))] == expected


@given(st.binary(max_size=200) | st.text('image,;\t\n"10.', max_size=60).map(str.encode))
def test_any_bytes_give_trials_or_a_refusal(read, content):
    try:
        assert read(b"image,correct\n" + content).row_sets[0].trials
    except InputError as error:
        assert "t.csv" in str(error)


@pytest.mark.parametrize(
    ("content", "code", "facts"),
    [
        ("SESSION\t73KID\n1\t5\n1\t0\n", "invalid_cell", r"line 3.*'0'.*count from 1"),
        ("SESSION\t73KID\n2\t5\n", "session_not_in_table", "no rows for session 1. The table has sessions 2"),
        ("image,correct\na.jpg,maybe\n", "invalid_cell", r"line 2.*correct holds 'maybe'"),
        ("image,rt\na.jpg,1\nb.jpg,2\nc.jpg,0,5\n", "cell_count_mismatch", "line 4 has 3 cells"),
        ("onset,pic\n1,a\n", "no_image_column", "onset, pic"),
        ("cue,probe\na.jpg,b.jpg\n", "ambiguous_column", "cue or probe"),
        ("image,a.corr,b.corr\na.jpg,1,0\n", "ambiguous_column", r"a\.corr or b\.corr"),
        ("image,image\na.jpg,b.jpg\n", "duplicate_column", "2 different columns named image"),
        ("\n\n", "empty_table", ""),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, content, code, facts):
    with refused(code, facts):
        read(content)


@pytest.mark.parametrize(
    "content", ["\timage_filename\n0\ta.jpg\n1\tb.jpg\n", "nr,kind,Bild\n1,image,a.jpg\n2,image,b.jpg\n"]
)
def test_a_first_row_of_values_is_not_taken_for_the_header(read, content):
    assert [label for label, *_ in facts(read(content))] == ["a.jpg", "b.jpg"]


def test_a_run_given_only_in_its_first_row_keeps_its_rows_in_order(read):
    table = read("run,onset,duration,image\n1,0,1,a\n,5,1,b\n,9,1,c\n2,0,1,d\n,4,1,e\n")
    assert [(label, run) for label, run, *_ in facts(table)] == [("a", 1), ("b", 1), ("c", 1), ("d", 2), ("e", 2)]


def test_an_answer_key_or_an_unscored_press_is_not_taken_for_accuracy(read):
    assert summarise(read("image,correct,key.corr\na,old,1\nb,new,1\n").row_sets[0].trials).accuracy == 1
    assert summarise(read("image,correct,rt\na,n/a,0.4\nb,n/a,0.5\nc,1,0.3\n").row_sets[0].trials).accuracy == 1
    with refused("invalid_cell", "correct holds 'old'"):
        read("image,correct\na,old\nb,new\n")


def test_betas_of_all_sessions_need_none_for_rest_rows(read):
    row_set = read("session,image\n1,a\n1,rest\n1,b\n2,c\n2,rest\n2,d\n", 2).row_set_for(4, "")
    assert ([trial.label for trial in row_set.trials], row_set.all_sessions[1]) == (["c", "d"], [2, 3])


def test_a_table_that_says_it_is_another_session_is_held(study, scan):
    scan.table.write_text("\n".join(["session,image", *(f"1,{name}" for name in scan.names)]))
    assert study.add_session("s1", 2, npy(scan.folder / "b.npy", scan.matrix), scan.table).state == "held"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, "2024-03-13")
            for text in ("2024/03/13", "13.03.2024", "3/13/2024", "13 Mar 2024", "2024_Mar_13_1431")
        ),
        ("2024-03-04 10:00:00", "2024-03-04"),
        ("45364", "2024-03-13"),
        *((text, "None") for text in ("01/02/2024", "1024", "March 2024")),
    ],
)
def test_a_date_is_taken_only_if_it_can_be_read_in_one_way(read, text, expected):
    assert str(read(f"image,date\na.jpg,{text}\n").scan_date) == expected


def test_a_column_called_response_is_not_correctness(read):
    assert facts(read("image,Response\na.jpg,1\nb.jpg,0\n")) == [
        ("a.jpg", None, None, None),
        ("b.jpg", None, None, None),
    ]


def test_psychopy(read):
    table = read(
        "\ufeffstim,key.keys,key.corr,key.rt,date,\n,,,,2024-03-13_14h31,\n"
        "pics\\A.png,1,1,0.6,2024-03-13_14h31,\npics\\b.png,None,0,,2024-03-13_14h31,\n"
    )
    assert facts(table) == [("pics\\A.png", None, True, True), ("pics\\b.png", None, False, False)]
    assert (str(table.scan_date), table.row_sets[0].note) == ("2024-03-13", "1 rest or blank rows were dropped.")


@pytest.mark.parametrize(
    "content",
    [
        'memory-3-1.edat3\r\nSubject\tPic[Trial]\tShow.ACC\tShow.RESP\r\n"3\ta.bmp\t1\t2"\r\n3\tb.bmp\t0\t\r\n',
        "*** Header Start ***\r\nSubject: 3\r\n*** Header End ***\r\n"
        + "".join(
            f"\t*** LogFrame Start ***\r\n\tPic: {name}\r\n\tShow.ACC: {right}\r\n\tShow.RESP: {key}\r\n\t*** "
            "LogFrame End ***\r\n"
            for name, right, key in (("a.bmp", 1, 2), ("b.bmp", 0, ""))
        ),
    ],
    ids=["export", "log"],
)
def test_e_prime(read, content):
    assert facts(read(content.encode("utf-16"), name="t.txt")) == [
        ("a.bmp", None, True, True),
        ("b.bmp", None, False, False),
    ]


def test_bids_events_are_put_in_order_of_onset(read):
    table = read("onset\tduration\tstim_file\n10\t1\tb.jpg\n-2\t1\ta.jpg\n1e2\t1\tc.jpg\n20\t1\tn/a\n")
    assert [label for label, *_ in facts(table)] == ["a.jpg", "b.jpg", "c.jpg"]
    pasted = "onset,duration,stim_file\n" + "".join(f"{onset},1,a.jpg\n" for onset in [*range(8), *range(8)])
    with refused("onsets_restart", "line 10:"):
        read(pasted)


def test_god_ids_keep_their_six_decimals(read):
    table = read("stimulus_id\n1518878.012000\n1518878.012\n1518878.000042\n")
    assert [label for label, *_ in facts(table)] == ["n01518878_12000", "n01518878_12000", "n01518878_42"]


def test_no_press_is_wrong_but_what_was_not_logged_is_left_out(read):
    rows = ["1 1 1 1 2 0", "1 2 1 NaN NaN 0", "1 3 0 0 2 0", "1 4 0 1 1 0", "2 5 1 NaN NaN 1", "3 6 1 0 NaN 0"]
    table = read("\n".join(["RUN 73KID ISOLD ISCORRECT BUTTON MISSINGDATA", *rows]).replace(" ", "\t"))
    found = summarise(clear_unrecorded_responses(table.row_sets[0].trials))
    assert (found.accuracy, found.response_rate, found.hit_rate, found.false_alarm_rate) == (0.5, 0.75, 0.5, 0.5)


def test_a_mapping_is_made_once_and_remembered(study, scan):
    rows = [f"{name.removesuffix('.png')},{int(index < 9)}" for index, name in enumerate(scan.names)]
    scan.table.write_text("\n".join(["Bild,Treffer", *rows]))
    columns = {"image": "bild", "correct": "Treffer"}
    study.add_session("s1", 1, npy(scan.folder / "a.npy", scan.matrix), scan.table, columns=columns)
    assert study.add_session("s1", 2, npy(scan.folder / "b.npy", scan.matrix + 1), scan.table).response_accuracy == 0.75


@pytest.mark.parametrize(("name", "counts"), [("bold5000", [370]), ("god", [550, 500]), ("things", [920, 820])])
def test_real_events_give_their_trial_counts(data, name, counts):
    table = read_trial_table(sorted((data / "events" / name).iterdir()), 1)
    for count in counts:
        trials = table.row_set_for(count, "").trials
        assert len(trials) == count and all(trial.label and trial.correct is None for trial in trials)
        assert {trial.run for trial in trials} == set(range(1, 11))
    assert ("have no betas" in table.row_set_for(counts[-1], "").note) == (len(counts) > 1)


def test_a_real_psychopy_table_drops_blanks_and_instructions(data):
    path = data / "events/psychopy/recognition_run.csv"
    with path.open(encoding="utf-8-sig") as stream:
        expected = [row["current_image"] for row in csv.DictReader(stream) if row["is_blank_trial"] == "0"]
    assert [trial.label for trial in read_trial_table([path], 1).row_sets[0].trials] == expected


@pytest.mark.parametrize(("number", "accuracy"), [(1, 0.9160), (2, 0.8427), (15, 0.6160), (30, 0.5360)])
def test_real_nsd_response_accuracy(data, number, accuracy):
    trials = read_trial_table([data / "nsd/subj03/responses.tsv"], number).row_set_for(750, "").trials
    assert np.round(summarise(clear_unrecorded_responses(trials)).accuracy, 4) == accuracy


def test_a_choice_of_runs_is_not_carried_over_to_later_sessions(study, lab, tmp_path):
    rows = [f"{name},{1 + row // 20},{'practice' if row < 5 else 'main'}" for row, name in enumerate(lab.names[:60])]
    (tmp_path / "trials.csv").write_text("\n".join(["image,run,phase", *rows]))
    used = []
    for number, columns in enumerate([Columns(drop={"run": ["3"], "phase": ["practice"]}), None], 1):
        betas = np.random.default_rng(number).normal(size=(60, 20))
        used.append(study.add_session("s1", number, betas, tmp_path / "trials.csv", columns=columns).used_trials)
    assert used == [35, 55]
