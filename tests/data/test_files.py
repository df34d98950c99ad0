"""Tables in the forms in which people and spreadsheets save them."""

import io
import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from noisyfilter.data.columns import read_columns
from noisyfilter.data.files import contract, open_table

CLEAN = 'id,size,label,note\n007,1.50,cat,"café, ""hot"""\n008,2.25,dog,tea\n009,,cat,x\n'
EUROPEAN = 'id;size;label;note\n007;1,50;cat;"café, ""hot"""\n008;2,25;dog;tea\n009;;cat;x\n'
FORMS = {
    "clean": CLEAN.encode(),
    "Excel": EUROPEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": EUROPEAN.encode("cp1252"),
    "Unicode text": EUROPEAN.replace(";", "\t").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).encode(),
    "title": f"Pets, 2024\n\n{EUROPEAN}".encode(),
    "padded title": f"Label,,,\n,,,\n{CLEAN},,,\n".encode(),
    "sep line": f"sep=;\n{EUROPEAN}".encode(),
    "blank lines": CLEAN.replace("tea\n", "tea\n\n  \n").encode(),
    "capitals and spaces": CLEAN.replace("label", " LABEL ").replace("2.25,", "2.25, ").encode(),
    "no last line end": CLEAN.rstrip().encode(),
}


def copied(table, label_rows, dropped=()):
    table.write(file := io.BytesIO(), label_rows, set(dropped), {})
    return file.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file_and_is_copied_byte_for_byte(form, tmp_path):
    (path := tmp_path / "pets [1].CSV").write_bytes(FORMS[form])
    table = open_table(path, "Label")
    assert table.labels() == ["cat", "dog", "cat"]
    assert table.frame["id"].tolist() == ["007", "008", "009"]
    assert table.frame["note"].tolist() == ['café, "hot"', "tea", "x"]
    assert read_columns(table.frame)[1].values[:2].tolist() == [1.5, 2.25]
    encoding = "utf-16-le" if form == "Unicode text" else "ascii"
    dog, cat = "dog".encode(encoding), "cat".encode(encoding)
    assert copied(table, {1: 0}) == FORMS[form].replace(dog, cat)


CELLS = st.text(st.sampled_from('ab 0,;"\n\t|é='), max_size=6).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), min_size=3, max_size=8), st.sampled_from(",;\t"))
@example([("xx", "xx", 'x;"\nx'), ("xx", "xx", "xx"), ("xx", "xx", "xx")], ",")
def test_a_copy_differs_only_where_asked_as_pandas_reads_it(rows, delimiter):
    frame = pd.DataFrame(rows, columns=["before", "label", "after"])
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "data.csv"), sep=delimiter, index=False)
        copy = copied(open_table(path, "label"), {0: 1}, [2])
    frame.loc[0, "label"] = frame.loc[1, "label"]
    assert (
        pd.read_csv(io.BytesIO(copy), sep=delimiter).values.tolist()
        == frame.drop(2).values.tolist()
    )


def test_quotes_that_quote_nothing_are_text(tmp_path):
    (path := tmp_path / "a.tsv").write_text('text\tlabel\n"hi" she said\ta\n5" nail\tb\n"open\ta\n')
    assert open_table(path, "label").frame["text"].tolist() == ['"hi" she said', '5" nail', '"open']


def test_labels_are_numbers_only_if_written_as_such(tmp_path):
    for cells, expected in (("1|NA|10.0", [1, None, 10]), ("01|2|NA", ["01", "2", "NA"])):
        lines = "".join(f"5,{cell}\n" for cell in cells.split("|"))
        (path := tmp_path / "a.csv").write_text(f"x,y\n{lines}")
        assert open_table(path, "y").labels() == expected


def test_json_lines_keep_the_text_of_every_other_value(tmp_path):
    lines = [
        '{"x": 1.10, "meta": {"label": "no"}, "label" : "cat", "id": 12345678901234567}\r\n',
        "\n",
        '{"label":"d\\u00f6g","x":1e3}\n',
        '{"x": 2}\n',
        '{"x": 3, "label": "cat"}',
    ]
    (path := tmp_path / "a.jsonl").write_bytes("".join(lines).encode("utf-8-sig"))
    table = open_table(path, "label")
    assert table.frame["id"][0] == 12345678901234567
    lines[0], lines[3] = lines[0].replace("cat", "d\\u00f6g"), '{"x": 2, "label": "cat"}\n'
    assert copied(table, {0: 1, 2: 0}, [3]) == "".join(lines[:-1]).encode("utf-8-sig")


def test_parquet_keeps_its_schema(tmp_path):
    columns = {"id": [2**60 + 1, None, 3], "label": pa.array(list("aba")).dictionary_encode()}
    pq.write_table(pa.table(columns, metadata={"mine": "1"}), path := tmp_path / "a.parquet")
    copy = pq.read_table(io.BytesIO(copied(open_table(path, "label"), {0: 1}, [2])))
    assert copy.schema.equals(pq.read_schema(path), check_metadata=True)
    assert copy.to_pydict() == {"id": [2**60 + 1, None], "label": ["b", "b"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"x,label\n", "no rows"),
        ("a.csv", b"x,kind\n1,a\n", "no column is named 'label'. The columns are 'x', 'kind'"),
        ("a.csv", b"x,label,label\n1,a,b\n", "2 columns are named"),
        ("a.csv", b"x,label\n1,a\n2,b\n3,5,c\n", "line 4: 3 cells"),
        ("a.csv", b'x,label\n"1,5",a\n"2,b\n3,c\n', "line 3: a quote is not closed"),
        ("a.csv", "x,label\n1,\u3000猫\n".encode("cp932"), "--encoding"),
        ("a.csv", b"PK\x03\x04" + bytes(range(32)) * 9, "not a text file"),
        ("a.jsonl", b'{"label": 1}\n{"label": ', "line 2"),
        ("a.json", b'[{"label": 1}]', "one JSON object a line"),
        ("a.parquet", b"PAR1 cut", "not a whole Parquet file"),
    ],
)
def test_what_cannot_be_read_names_the_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        open_table(tmp_path / name, "label")


def test_limits_are_refused_before_any_parsing(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'"' + b"\n" * 20_000_002)
    with pytest.raises(ValueError, match="lines, and the limit is 20,000,000"):
        open_table(path, "label")
    with path.open("wb") as file:
        file.truncate(contract.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="bytes, and the limit"):
        open_table(path, "label")
