"""Tables as people save them, and files written whole or not at all."""

import csv
import io
import os
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marginalize.data import csv_text, read_rows, write_atomically
from marginalize.errors import ModelError

SAVED = {
    "clean": "time,arm\n0.5,a\n-12,b c\n",
    "write.csv": '"","time","arm"\n"1",0.5,"a"\n"2",-12,"b c"\n',
    "write.csv2": '"";"time";"arm"\n"1";0,5;"a"\n"2";-12;"b c"\n',
    "write.table": '"time" "arm"\n"1" 0.5 "a"\n"2" -12 "b c"\n',
    "write.table with commas": '"time","arm"\n"1",0.5,"a"\n"2",-12,"b c"\n',
    "pandas": ",time,arm\n0,0.5,a\n1,-12,b c\n",
    "savetxt": "# time,arm\n0.5,a\n-12,b c\n",
    "Excel": "\ufefftime;arm;;\r\n0,5;a;;\r\n-12;b c;;\r\n;;;\r\n",
    "Excel's hint": "sep=;\ntime;arm\n0,5;a\n-12;b c\n",
    "tabs": "time\tarm\n0,5\ta\n-12\tb c\n",
    "old Mac": "time,arm\r0.5,a\r-12,b c",
    "quoted commas": 'time,arm\n"0,5",a\n-12,b c\n',
    "title": "Toenail trial, 1998\n\ntime,arm\n0.5,a\n-12,b c\n",
    "title as wide as the table": "Toenail trial, first arm\ntime,arm\n0.5,a\n-12,b c\n",
    "title with a number, as wide as the table": "Toenail trial, 1998\ntime,arm\n0.5,a\n-12,b c\n",
    "title that is a name": "Time\ntime,arm\n0.5,a\n-12,b c\n",
    "comments": '# a 5" nail, "b\ntime,arm\n0.5,a\n# by hand\n-12,b c\n',
    "by hand": ' Time , ARM \n\n 0.5 , a \n\n−12, "b c" \n\n',
    "joined files": "time,arm\n0.5,a\ntime,arm\n-12,b c\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, expected=("time", "arm")):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(path, expected)

    return read


@pytest.mark.parametrize("saved", SAVED)
def test_a_saved_table_reads_like_the_clean_one(read, saved):
    rows = read(SAVED[saved])
    assert (rows.numbers("time"), rows.text("arm"), len(rows.header)) == (["0.5", "-12"], ["a", "b c"], 2)


@pytest.mark.parametrize("saved", ["clean", "write.csv", "write.csv2", "Excel", "tabs", "title", "by hand"])
def test_the_header_is_found_without_expected_names(read, saved):
    assert read(SAVED[saved], ()).numbers("time") == ["0.5", "-12"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ('"time"\n0,5\n1,25\n', ["0.5", "1.25"]),
        ("time;x\n1,234;1\n", ["1.234"]),
        ("time,x\n1.234,1\n", ["1.234"]),
        ("time;x\n1.234;0.5\n", ["1.234"]),
        ("time;x\n1.234,5;1\n1 000;1\n", ["1234.5", "1000"]),
        ('time,x\n"1,234,567",1\n', ["1234567"]),
        ("time\n0.10000000000000000000000001\n1E-400\n", ["0.10000000000000000000000001", "1E-400"]),
        ("time,x\nInf,1\n-inf,1\n-nan,1\nNA,1\n,1\n#N/A,1\n", ["inf", "-inf", "nan", None, None, None]),
        ("# time x\n1.5e+00 2\n", ["1.5e+00"]),
    ],
)
def test_numbers_stay_exact_text(read, content, values):
    assert read(content).numbers("time", missing=True) == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time;x\n0,5;1\n1.234;1\n", "line 3: time = '1.234' is ambiguous"),
        ('time,x\n"1,234",1\n', "line 2: time = '1,234' is ambiguous"),
        ("time\tx\n1,234\t1\n", "ambiguous"),
        ("time,x\n0,5,1\n1,5,2\n", "line 2: '0,5,1' does not have one value for each"),
        ("time,x,y\n1,2,3\n1,2\n", "line 3"),
        ("time,x\n1,2\n\nNA,2\n", "line 4: time has no value"),
        ("time,x\n1_0,2\n", "'1_0' is not a number"),
        ('time,x\n1,"2\n3,4\n', "line 2: a quotation mark is never closed"),
        ("time,time\n1,2\n", "2 columns are named 'time'"),
        ("tiem,x\n1,2\n", "did you mean 'tiem'"),
        ("1,2\n3,4\n", "no header"),
        ("", "no header"),
        ("time,x\n", "no rows"),
        ("time\n1\né\n".encode("cp1252"), "line 3: this is not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, content, message):
    with pytest.raises(ModelError, match=message):
        read(content).numbers("time")


def test_an_exact_name_comes_before_another_case(read):
    rows = read("x,X\n1,2\n", ())
    assert (rows.numbers("x"), rows.numbers("X")) == (["1"], ["2"])


def test_no_cell_is_a_formula_under_either_separator():
    texts = ["=1+1", "+a", "-b", "@c", "\t=d", "e;=f", "g,=h"]
    written = csv_text(texts, [texts, [-1.5] * len(texts)])
    rows = list(csv.reader(io.StringIO(written)))
    assert rows[-1] == ["-1.5"] * len(texts)
    assert not [cell for row in rows[:-1] for cell in row if cell.strip()[:1] in tuple("=+-@")]


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(st.text("a1=+-@'\",;# \n").map(str.strip).filter(bool), min_size=1, max_size=4))
def test_written_text_reads_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_atomically(path, csv_text(["label", "-x"], [[text, -1.5] for text in texts]))
    rows = read_rows(path, ["label", "-x"])
    assert (rows.text("label"), rows.numbers("-x")) == (texts, ["-1.5"] * len(texts))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "out"
    path.write_text("old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ModelError, match="No space left"):
        write_atomically(path, "new")
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["out"])


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and named pipes")
def test_links_modes_and_pipes_are_kept(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, "new")
    assert (link.is_symlink(), target.read_text(), stat.S_IMODE(target.stat().st_mode)) == (
        True,
        "new",
        0o600,
    )
    os.mkfifo(pipe)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_atomically(pipe, "through")
    assert (os.read(reader, 20), pipe.is_fifo()) == (b"through", True)
    os.close(reader)
