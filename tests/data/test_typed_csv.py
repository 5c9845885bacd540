"""Numbers that DuckDB parses are those of the same cells as text, with the same refusals."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.data.readers import table_files
from diverse_tf.data.readers.reading import Reading

PLAIN = ["1.5", "-2", "007", "1e-3", " 3 ", '"4"', "0.30000000000000004", "123456789012345"]
ODD = ["", " ", "nan", "inf", "1e999", "TRUE", "−2", "1_0", "0x1f", "1,5", "1 2", "1d3", "1e", "."]
ODD += ["12345678901234567890"]
TEXTS = ["007", "NA", "", " a ", '"x, y"', '""', "é", "#", "a;b", "\x1f1"]
FAULTS = ['"a"b', 'a"b', '"a\nb"', '"a""b"', '"open', "a\0b", "\ufeffa", ' "a"', "a,b"]


def read(path, numeric, **reading):
    """The numbers of a and b, the ids as written and stripped, and how many runs came typed."""
    with mock.patch.object(table_files, "_PART_CELLS", 9):
        parts = list(table_files.table_parts(path, Reading(**reading), lambda _: numeric))
    names = parts[0].cells.columns
    numbers = pd.concat(part.numbers(names[1:3]) for part in parts)
    ids = [[*own.cells[names[0]]] for part in parts for own in (part, part.as_written())]
    return numbers, ids, sum(part.cells[names[1]].dtype == float for part in parts)


def assert_both_ways_agree(path, numeric=("a", "b"), **reading):
    try:
        numbers, ids, _ = read(path, (), **reading)
    except dv.DiverseError as careful:
        with pytest.raises(dv.DiverseError) as quick:
            read(path, numeric, **reading)
        assert str(quick.value) == str(careful)
        return None
    quick = read(path, numeric, **reading)
    pd.testing.assert_frame_equal(quick[0], numbers, rtol=1e-15, atol=0)
    assert quick[1] == ids
    return quick[2]


def written(folder, lines, header="id,a,b", end="\n"):
    first = header.replace("id", "m").replace("a", "8").replace("b", "9")
    (path := folder / "t.csv").write_bytes(end.join([header, *[first] * 60, *lines]).encode())
    return path


NUMBERS = st.sampled_from(PLAIN * 8 + ODD)
ROWS = st.tuples(st.sampled_from(TEXTS * 4 + FAULTS), NUMBERS, NUMBERS)


@settings(max_examples=40)
@given(st.lists(ROWS, min_size=1, max_size=6), st.sampled_from(",;\t"), st.sampled_from("\n\r"))
def test_any_cells(tmp_path_factory, rows, delimiter, end):
    lines, header = map(delimiter.join, rows), delimiter.join(["id", "a", "b"])
    assert_both_ways_agree(written(tmp_path_factory.getbasetemp(), lines, header, end))


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize("cell", PLAIN + ODD)
def test_each_number(tmp_path, cell, decimal):
    path = written(tmp_path, [f"m;1;{cell}"] * 2, "id;a;b", "\r\n")
    typed = assert_both_ways_agree(path, decimal=decimal)
    assert typed or cell not in PLAIN or "." in cell != decimal


@pytest.mark.parametrize("cell", TEXTS + FAULTS)
def test_each_text(tmp_path, cell):
    typed = assert_both_ways_agree(written(tmp_path, [f"{cell},1,2"] * 6))
    assert (typed is None) == (cell in ('"a"b', '"open', "a,b")) and typed != 0


@pytest.mark.parametrize(
    ("header", "lines"),
    [
        ("id,a,b,note", ["m,1,2", "m,1,2,x,y"]),
        ("id,a,b,note", ["m,1,2,x,y", "m,1,2"]),
        ("id,a,b,note", ['"m,n",1,2', "m,1,2,x"]),
        ("id,a,b,", ["m,1,2,", "m,1,2,stray"]),
        ("id,a,b", ["m,1,2", "", ",,", "id,a,b", "m,3,4"]),
        ("id,a,b", ["m,1,2"] * 9 + ["m,1"]),
    ],
)
def test_lines_that_are_not_rows(tmp_path, header, lines):
    path = written(tmp_path, lines, header)
    assert not assert_both_ways_agree(path, header.split(",")[1:3])


def test_a_header_of_numbers_that_comes_again_is_no_row(tmp_path):
    numbers, *_ = read(written(tmp_path, ["m,1,2", "id,0,1"], "id,0,1"), ("0", "1"))
    assert len(numbers) == 61 and numbers.iloc[-1].tolist() == [1, 2]


def test_the_numbers_are_pandas_own(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 2)), columns=["a", "b"])
    table.to_csv(tmp_path / "t.csv")
    numbers, _, typed = read(tmp_path / "t.csv", ("a", "b"))
    np.testing.assert_allclose(numbers, table, rtol=1e-13)
    assert typed == 1
