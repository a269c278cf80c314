import csv
import gzip
import io
import logging
import os
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedids.errors import FedidsError
from fedids.storage.scratch import Scratch
from fedids.tables import delimited
from fedids.tables.conform import conform
from fedids.tables.header import KDD_FEATURES
from fedids.tables.reading import read_table, store_table, stream_table
from fedids.tables.schema import Column, Schema

HEAD = "bytes,rate,proto,syn,label\n"
BODY = "1200,0.5,tcp,1,benign\n80,1.125,udp,0,attack\n7,2.25,tcp,0,benign\n"
CLEAN = HEAD + BODY
TABLE = pl.DataFrame(
    {
        "bytes": [1200.0, 80.0, 7.0],
        "rate": [0.5, 1.125, 2.25],
        "proto": ["tcp", "udp", "tcp"],
        "syn": [1.0, 0.0, 0.0],
        "label": ["benign", "attack", "benign"],
    }
)
NUMBERS = tuple(Column(name=name) for name in ("bytes", "rate", "syn"))
SCHEMA = Schema(columns=(*NUMBERS, Column(name="proto", kind="category")), label="label")


def stream(content):
    return io.BufferedReader(io.BytesIO(content if isinstance(content, bytes) else content.encode()))


def read(content):
    return store_table(stream(content), "t.csv", Scratch()).collect()


def streamed(content):
    return pl.concat(conform(batch, SCHEMA, "t.csv") for batch in stream_table(stream(content), "t.csv", SCHEMA))


def between_rows(text):
    return CLEAN.replace("attack\n", "attack\n" + text)


@pytest.fixture(params=[128, delimited.BLOCK_BYTES], ids=["many blocks", "one block"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", request.param)


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("attack\n", "attack\r").replace("label\n", "label\r\n"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.125", '"1,125"').replace("2.25", '"2,25"'),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join(f'"{line}"\n'.replace(",", '","') for line in CLEAN.splitlines()),
    "spaces and quotes": "".join(f'"{line}"\n'.replace(",", '", "') for line in CLEAN.splitlines()),
    "true and false": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",False,"),
    "other notations": CLEAN.replace("1200", "1.2E3").replace("80", "0x50").replace("7,", "+\uff17,"),
    "blank rows": "\n" + between_rows("\n  \n,,,,\n , , , , \n") + "\n\n",
    "bare separators": between_rows(",,,,\n"),
    "title": "Plant 7, Monday\n\n" + CLEAN,
    "padded title": "Plant 7,,,,\nExported,2024,,,\n,,,,\n" + CLEAN,
    "title as wide as the table": "Plant 7, line 2, Monday, early shift, draft\n" + CLEAN,
    "units": HEAD + "B,pkts/s,,,\n" + BODY,
    "dashes for units": HEAD + "-,-,,-,\n" + BODY,
    "rules": between_rows("-----\n---,---,---,---,---\n=,=,=,=,=\n"),
    "columns numbered from 0": "0,1,2,3,4\n" + CLEAN,
    "columns numbered from 1": "1,2,3,4,5\n" + CLEAN,
    "counts above the header": ",80,1.5,2,2\n" + CLEAN,
    "repeated header": between_rows(HEAD),
    "repeated header respelt": between_rows("\ufeff" + HEAD.upper()),
    "joined with titles": "Plant 7,,,,\n" + between_rows("Plant 7,,,,\n" + HEAD),
    "comment": between_rows("# restarted\n"),
    "totals": CLEAN + "Total,3.875,,1,\n",
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after rows only": HEAD + BODY.replace("\n", ",\n"),
    "separator after header only": HEAD.replace("\n", ",\n") + BODY,
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_table(way, blocks):
    assert read(SAVED[way]).equals(TABLE)
    assert streamed(SAVED[way]).equals(conform(TABLE, SCHEMA, ""))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_gives_the_same_table(tmp_path, pack):
    buffer = io.BytesIO()
    typed = TABLE.cast({"bytes": pl.UInt16, "rate": pl.Float32, "syn": pl.Boolean, "proto": pl.Categorical})
    typed.rename({"rate": " rate "}).write_parquet(buffer)
    path = tmp_path / "table [1].bin"
    path.write_bytes(pack(buffer.getvalue()))
    assert read_table(path).equals(TABLE)
    assert streamed(buffer.getvalue()).equals(conform(TABLE, SCHEMA, ""))
    with pytest.raises(FedidsError, match="cut-off Parquet"):
        read(buffer.getvalue()[:-20])


@pytest.mark.parametrize("cell", ["-", "?", "NaN", "Infinity", "-inf", "#DIV/0!", "", " ", "N/A", "excel", "1e999"])
def test_a_missing_value_keeps_its_row_and_its_column(cell, blocks, caplog):
    caplog.set_level(logging.INFO)
    content = HEAD + BODY * 9 + f"5,{cell},tcp,0,attack\n"
    for table in read(content), streamed(content):
        assert table["rate"].to_list() == [0.5, 1.125, 2.25] * 9 + [None]
    assert "1 missing values, most in rate (1)" in caplog.text


@pytest.mark.parametrize("row", ["-,NaN,-,-,-\n", "?,?,,?,\n"])
def test_a_row_of_nothing_but_missing_values_is_a_row(row):
    assert read(HEAD + row + BODY).rows() == [(None,) * 5, *TABLE.rows()]


def test_types_go_by_all_rows(blocks):
    table = read("late,method,label\n" + "-,0,0\n" * 60 + "3.5,GET,DoS\n4,POST,0\n" * 5)
    assert table.dtypes == [pl.Float64, pl.String, pl.String]
    assert table.row(0) == (None, "0", "0")
    assert table.row(60) == (3.5, "GET", "DoS")


@pytest.mark.parametrize("cell", ['"1,234"', '"1,234,567.5"', "1 234", "1'234", "1.234.567", "12%", "1.2 M", "$5"])
def test_a_number_in_another_notation_is_refused_not_lost(cell, blocks):
    for reader in read, streamed:
        with pytest.raises(FedidsError, match=r"row 28: .* in column 'bytes' is not a plain number"):
            reader(HEAD + BODY * 9 + f"{cell},1,tcp,0,benign\n")


def test_a_whole_column_with_thousands_separators_is_refused():
    with pytest.raises(FedidsError, match="'1,200' in column 'bytes'"):
        read('bytes,label\n"1,200",a\n"33,400",b\n')
    with pytest.raises(FedidsError, match=r"'1\.200' in column 'bytes'"):
        read("bytes;rate\n1.200;0,5\n80;1,5\n")


def test_one_column_may_have_decimal_commas_of_its_own():
    assert read("a;b\n1.125;1,125\n0.5;0,5\n").rows() == [(1.125, 1.125), (0.5, 0.5)]


def test_text_all_through_a_number_column_is_refused():
    with pytest.raises(FedidsError, match="'syn' should hold numbers"):
        streamed(HEAD + "1,2,tcp,yes,benign\n" * 3)


def test_names_are_tidy_and_unique():
    assert read(",a  b , A B,c\n0,1,2,3\n").columns == ["Unnamed: 0", "a b", "A B.1", "c"]


def test_a_loose_quote_or_a_foreign_byte_loses_no_row(blocks):
    table = read((HEAD + BODY * 5 + '1,2,5" disk,0,Web \x96 XSS\n' + BODY * 5).encode("latin-1"))
    assert table.height == 31
    assert table.row(15) == (1, 2, '5" disk', 0, "Web \u2013 XSS")


def test_two_loose_quotes_do_not_pair_up():
    assert read(HEAD + '1,2,5" disk,0,attack\n' * 2)["proto"].to_list() == ['5" disk'] * 2


REFUSED = {
    "": "is empty",
    "\n \n": "is empty",
    HEAD: "no rows",
    "just some words\nand more\n": "not a table",
    '{"a": 1, "b": 2}\n': "JSON",
    CLEAN.encode("utf-16"): "not UTF-8",
    HEAD + BODY * 9 + "1,2,tcp\n" + BODY: "line 29 does not fit",
    HEAD + BODY * 9 + "1,200,2,tcp,0,benign\n": "line 29 does not fit",
    HEAD + BODY * 9 + '1,2,"tcp,0,benign\n' + BODY: "line 29 opens a quote",
    HEAD + BODY * 9 + '1,2,tcp,0,"benign\n' + BODY: "line 29 opens a quote",
    HEAD + BODY * 9 + '1,2,"tcp,0,benign\n1,2,tcp",0,attack\n': "line 29 opens a quote",
    HEAD + BODY * 9 + "rate,bytes,proto,syn,label\n" + BODY: "line 29 repeats the header in another order",
}


@pytest.mark.parametrize("content", REFUSED, ids=list(REFUSED.values()))
def test_what_cannot_be_read_is_refused_with_its_cause(content, blocks):
    for reader in read, streamed:
        with pytest.raises(FedidsError, match=f"t.csv.*{REFUSED[content]}"):
            reader(content)


def test_limits():
    with pytest.raises(FedidsError, match="line 5 is longer than the limit"):
        read(CLEAN + "x" * (delimited.MAX_LINE_BYTES + 1) + "\n" + BODY)
    with pytest.raises(FedidsError, match="4,097 columns"):
        read("a," * 4096 + "a\n" + "1," * 4096 + "1\n")


@pytest.mark.parametrize("tail", [[], ["label"], ["label", "difficulty"]])
def test_nsl_kdd_is_known_by_its_shape(tail):
    row = ",".join(["0", "tcp", "http", "SF", *["1"] * 37, *["normal", "21"][: len(tail)]]) + "\n"
    table = read("\ufeff" + row * 2)
    assert table.columns == [*KDD_FEATURES, *tail]
    assert table["duration"].to_list() == [0, 0]


@given(st.lists(st.text('ab "\n;', max_size=8).map("x,{}x".format), min_size=1, max_size=30), st.integers(40, 200))
def test_blocks_may_end_anywhere(notes, block_bytes):
    text = io.StringIO()
    csv.writer(text).writerows([("row", "note", "size"), *((row, note, 1) for row, note in enumerate(notes))])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        assert read(text.getvalue()).rows() == [(row, note, 1) for row, note in enumerate(notes)]


def test_a_stream_is_read_no_further_than_its_batch(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1000)
    source = stream(HEAD + BODY * 1000)
    assert next(stream_table(source, "t.csv", SCHEMA)).head(3).equals(TABLE)
    assert source.tell() == 1000


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot wait on a pipe")
def test_a_quiet_pipe_gives_up_its_rows():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", buffering=0) as sink:
        batches = stream_table(source, "-", SCHEMA)
        sink.write(CLEAN.encode() + b"9,1,t")
        assert next(batches).height == 3
        sink.write(b"cp,0,benign\n")
        assert next(batches).rows() == [(9, 1, "tcp", 0, "benign")]


@pytest.mark.parametrize("first", ["bytes", "1st"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_rows_that_begin_with_digits_are_checked_like_any_others(first, end, blocks):
    header, rows = f"{first},rate\n", "1,2\n" * 50
    text = header + rows + header + rows + f"3,4{end}" + rows
    assert read(text).rows() == [(1, 2)] * 100 + [(3, 4)] + [(1, 2)] * 50
    with pytest.raises(FedidsError, match="line 154 does not fit"):
        read(text + f"5{end}6,7,8\n" + rows)


def test_real_headers_and_infinities(real_data: Path):
    path = real_data / "tables/cicids2017-head.csv.gz"
    table = read_table(path)
    assert {"Source IP", "Fwd Header Length", "Fwd Header Length.1"} <= set(table.columns)
    assert table.shape == (299, 85)
    assert table["Flow Packets/s"].null_count() == 1


def test_rows_that_only_look_like_titles_or_totals_are_kept(blocks):
    content = "name,size,note\r\n" + 'name,1,a\r\n\r\n,2,"b, c"\r\ntotal,3,d\r\n' * 9
    assert read(content).rows() == [("name", 1, "a"), (None, 2, "b, c"), ("total", 3, "d")] * 9
    with pytest.raises(FedidsError, match="line 38 does not fit"):
        read(content + "x,4\r\n")


def test_a_short_row_and_a_long_one_do_not_make_up_for_each_other():
    with pytest.raises(FedidsError, match="line 5 does not fit"):
        read(CLEAN + "1,2,tcp,0\n1,2,tcp,0,benign,\n")


def test_the_widest_table_is_read_with_long_names_and_quotes():
    head = ",".join(f"Größe of feature {place}" for place in range(4096)) + "\n"
    row = '"a, b"' + ",1" * 4095 + "\n"
    assert read(head + row + head + row).rows() == [("a, b", *[1] * 4095)] * 2
