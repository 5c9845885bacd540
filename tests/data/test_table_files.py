"""Every row of a file is read under its own names, or the message says which line is at fault."""

import csv
import gzip
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.data.readers.reading import Reading
from diverse_tf.data.readers.table_files import read_table

CLEAN = "id,a,b\nm1,0.5,2\nm2,0.25,3\nm3,0.75,4\n"
CELLS = {"id": ["m1", "m2", "m3"], "a": ["0.5", "0.25", "0.75"], "b": ["2", "3", "4"]}
MANY = "id,a,b\n" + "m,0.5,2\n" * 100


@pytest.fixture
def read(tmp_path):
    def of(content, name="t.csv", **reading):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, Reading(**reading))

    return of


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows, state in sheets:
        sheet = book.create_sheet()
        sheet.sheet_state = state
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    return book, file


def saved(book, file):
    book.save(file)
    return file.getvalue()


ROWS = [line.split(",") for line in CLEAN.splitlines()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "name"),
    [
        (CLEAN.replace(",", "|"), "t.txt"),
        (CLEAN.replace("\n", "\r"), "t.csv"),
        (CLEAN.replace("2\n", "2\r\n \n,,,,\n"), "t*.csv"),
        ("Scores, second quarter\n" + CLEAN.replace(",", ";"), "t.csv"),
        (CLEAN.replace("\nm2", "\nid,a,b\nm2"), "t.csv"),
        (CLEAN.replace("2\n", "2,\n"), "t.csv"),
        (CLEAN.replace(",a,", ', "a",'), "t.csv"),
        ("Scores\nby model\n" + CLEAN, "t.csv"),
        ("Scores, second quarter\n" + CLEAN, "t.csv"),
        (gzip.compress(CLEAN.encode()), "t.csv.gz"),
        (gzip.compress(CLEAN.encode()), "t.csv"),
        (saved(*workbook((ROWS, "visible"))), "t.csv"),
        (saved(*workbook(([["x", "y"], [1, 2]], "hidden"), (ROWS, "visible"))), "t.xlsx"),
    ],
    ids=range(13),
)
def test_these_are_the_clean_table(read, content, name):
    assert read(content, name).cells.to_dict("list") == CELLS


@pytest.mark.parametrize(
    "content",
    [
        '"a","b"\n"m1",0.5,2\n"m2",0.25,3\n"m3",0.75,4\n',
        '"a" "b"\n"m1" 0.5 2\n"m2" 0.25 3\n"m3" 0.75 4\n',
        "a\tb\nm1\t0.5\t2\nm2\t0.25\t3\nm3\t0.75\t4\n",
    ],
)
def test_a_header_as_r_writes_it_leaves_the_row_names_unnamed(read, content):
    assert read(content).cells.to_dict("list") == {
        "": CELLS["id"],
        "a": CELLS["a"],
        "b": CELLS["b"],
    }


def test_decimal_commas_keep_the_header(read):
    table = read("a;b\n0,5;0,1\n0,25;0,2\n", decimal=",")
    assert table.numbers(["a", "b"]).to_dict("list") == {"a": [0.5, 0.25], "b": [0.1, 0.2]}


def test_lines_of_metadata_are_skipped_with_a_word(read):
    with pytest.warns(dv.DiverseWarning, match="line 4 is taken as the header"):
        assert read("Report,Q2\nYear,2026\n\n" + CLEAN).cells.to_dict("list") == CELLS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a,b\n0,5,0,1\n0,25,0,2\n0,7,0,3\n", "line 2 has 4 cells, but the header on line 1 has 2"),
        ("id,a\n1,0,5\n2,0,25\n3,0,7\n", "line 2 has 3 cells"),
        (CLEAN + "id,a,b,c\n" + "m,1,2,3\n" * 9, "line 5 has 4 cells"),
        (CLEAN + "\nid,a\n" + "m,1\n" * 9, "line 6 has 2 cells"),
        (CLEAN.replace("m2", "m,2"), "line 3 has 4 cells"),
        (MANY + "m,1\n", "line 102 has 2 cells"),
        (MANY + "Exported today\n", "line 102 has 1 cell,"),
        ('id,a,b\n"two\nlines",1,2\nm,1\nm,1,2\n', "line 4 has 2 cells"),
        (CLEAN.replace("m2", '"m2'), "starts on line 3.*quotes"),
        ('id,a,b\nm,1,\n"m,1,2\n"x, y",1,2\n', "starts on line 3.*quotes"),
        (MANY + '\n\n"m,1,2\nm,1,2\n', "starts on line 104.*quotes"),
        (CLEAN.partition("\n")[2], "no header"),
        ("1,0,0,7\n0,1,3,9\n", "no header"),
        ("39,Private,77516,13\n50,State,83311,9\n", "no header"),
        (gzip.compress(MANY.encode())[:-12], "Cannot read"),
    ],
    ids=range(15),
)
def test_a_line_that_does_not_fit_is_named(read, content, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        read(content)


def test_without_a_header_the_columns_are_numbered_and_no_row_is_lost(read):
    table = read("1,0.5\n1,0.5\n0,0.25\n", header=False)
    assert table.cells.to_dict("list") == {"0": ["1", "1", "0"], "1": ["0.5", "0.5", "0.25"]}
    assert list(read("9,5\n1,2\n", header=True).cells) == ["9", "5"]
    for names in ("2,0,1,y", "id,2019,2020", "400.5,401,401.5,402,402.5"):
        assert ",".join(read(f"{names}\n" + ",".join("7" * len(names.split(",")))).cells) == names


def test_a_workbook_is_read_as_it_is_shown(read):
    book, file = workbook(([["Title"], ["id", "a"], [42, 0.5], [7, "#DIV/0!"]], "visible"))
    for row in (3, 4):
        book.active.cell(row, 1).number_format = "0000"
    table = read(saved(book, file), "t.xlsx")
    assert table.texts("id").tolist() == ["0042", "0007"]
    with pytest.raises(dv.DiverseError, match="row 2, column 'a' holds '#DIV/0!'"):
        table.numbers(["a"])


cells = st.text(' ,;|\t"\n0.7é', max_size=5).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=8), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    assert read_table(path, Reading()).cells.to_numpy().tolist() == [*map(list, rows)]
