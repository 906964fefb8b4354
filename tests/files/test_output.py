import csv
import io

import pytest

from streamnb.files import labels
from streamnb.files.output import CsvWriter


def rows_of(out):
    return list(csv.reader(io.StringIO(out.getvalue(), newline="")))


@pytest.mark.parametrize(
    ("cell", "written"),
    [(cell, "'" + cell) for cell in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"]]
    + [(cell, cell) for cell in ["-5", "-1,5", "-1e-3", "+7", "-", "a=b", "", 'a,"b"\nc', "a\r=1"]],
)
def test_a_formula_stays_text_wherever_it_is(cell, written):
    out = io.StringIO()
    CsvWriter(out, ["prediction"]).write([cell], [[cell]], [[cell]])
    assert rows_of(out) == [[written, "prediction"], [written, written]]


def test_later_files_are_matched_to_the_first_by_name():
    out = io.StringIO()
    writer = CsvWriter(out, ["label", "probability"])
    writer.write(["Label", "text"], [["a", "x"]], [["b"], [0.5]])
    writer.write(["extra", "TEXT"], [["e", "y"]], [[None], [None]])
    assert rows_of(out) == [
        ["Label", "text", "predicted_label", "probability"],
        ["a", "x", "b", "0.5"],
        ["", "y", "", ""],
    ]
    assert list(writer.dropped) == ["extra"]


def test_labels_that_look_alike():
    (warning,) = labels.lookalikes(["spam", "Spam", "spam.", "ham", "C", "C++", "C#", "?", "!"])
    assert '"Spam", "spam", "spam."' in warning


def test_test_labels_that_the_model_never_saw():
    first, second = labels.unknown({">50K.": 3, "low": 9, "other": 1}, [">50K", "low"])
    assert '">50K." (3 rows)' in first
    assert 'It knows ">50K"' in first
    assert '"other" (1 row)' in second
