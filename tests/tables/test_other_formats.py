import datetime
import gzip

import openpyxl
import polars as pl
import pytest

from fedids.data.inputs import read_batches
from fedids.errors import FedidsError
from fedids.tables.reading import read_table
from fedids.tables.schema import Column, Schema

TABLE = pl.DataFrame({"bytes": [1200.0, None, 7.5], "note": ["à eau", "a, b", "à eau"], "class": ["ok", "dos", "ok"]})
ARFF = """% Made up.

@RELATION 'a plant'
@attribute 'bytes'\treal
@attribute note string
@attribute class {'ok', 'dos'}
@data
1200,'à eau',ok
% a remark
?,"a, b",dos
{0 7.5, 1 'à eau'}
"""
SCHEMA = Schema(
    columns=(Column(name="bytes", aliases=("octets",)), Column(name="note", kind="category", values=("à eau",))),
    label="class",
    classes=("ok", "dos"),
    benign=("ok",),
)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "content",
    [
        ARFF.encode(),
        ARFF.replace("\n", "\r\n").encode("utf-8-sig"),
        ARFF.encode("cp1252"),
        gzip.compress(ARFF.encode()),
    ],
    ids=["plain", "Windows", "Windows-1252", "packed"],
)
def test_arff(tmp_path, content):
    (tmp_path / "t").write_bytes(content)
    assert read_table(tmp_path / "t").equals(TABLE)


def test_arff_integers_keep_their_fractions_and_dates_are_read(tmp_path):
    columns = "@attribute 'an integer' INTEGER\n@attribute date date 'yyyy-MM-dd HH:mm'"
    (tmp_path / "t").write_text(f"@relation r\n{columns}\n@data\n0.5,'2024-02-01 13:30'\nInfinity,?\n2,?\n")
    assert read_table(tmp_path / "t").rows() == [(0.5, "2024-02-01 13:30"), (None, None), (2, None)]


def test_a_row_that_names_groups_of_columns_is_not_the_header(tmp_path):
    names = ["Timestamp", "FIT101", "LIT101", "P101", "AIT201", "P201", "Normal/Attack"]
    rows = [[datetime.datetime(2024, 2, day), 1.5, 2, 3, 4, 5, "Normal"] for day in (1, 2)]
    table = read_table(workbook(tmp_path / "t", data=[[None, "P1", "P1", "P1", "P2", "P2", None], names, *rows]))
    assert (table.columns, table["FIT101"].to_list()) == (names, [1.5, 1.5])


@pytest.mark.parametrize("row", ["1,x", "1,x,other", "one,x,ok"])
def test_a_bad_arff_row_is_refused(tmp_path, row):
    (tmp_path / "t").write_text(ARFF + row)
    with pytest.raises(FedidsError, match="cannot be read as ARFF"):
        read_table(tmp_path / "t")


def test_a_workbook_is_read_like_its_csv(tmp_path):
    rows = [["Plant 7"], [], TABLE.columns, *TABLE.rows()]
    assert read_table(workbook(tmp_path / "t", notes=[["Made up."], ["By nobody."]], data=rows)).equals(TABLE)
    kinds = [["when", "on", "gap"], [datetime.datetime(2024, 2, 1, 13, 30), True, 2], [None, False]]
    assert read_table(workbook(tmp_path / "t", data=kinds)).rows() == [("2024-02-01 13:30:00", 1, 2), (None, 0, None)]


def test_a_workbook_that_is_unclear_or_damaged_is_refused(tmp_path):
    rows = [TABLE.columns, *TABLE.rows()]
    with pytest.raises(FedidsError, match="sheets 'train', 'test'"):
        read_table(workbook(tmp_path / "t", train=rows, test=rows))
    with pytest.raises(FedidsError, match="no table"):
        read_table(workbook(tmp_path / "t"))
    path = workbook(tmp_path / "t", data=rows)
    path.write_bytes(path.read_bytes()[:100] + bytes(3000) + path.read_bytes()[3100:])
    with pytest.raises(FedidsError, match="damaged"):
        read_table(path)


def test_excels_plain_csv_keeps_its_accents_and_says_so(tmp_path, caplog):
    (tmp_path / "t").write_bytes(TABLE.write_csv().encode("cp1252"))
    assert read_table(tmp_path / "t").equals(TABLE)
    assert "read as Windows-1252" in caplog.text


def test_a_schema_names_the_columns_of_a_table_without_a_header(tmp_path):
    def read(table):
        table.write_csv(tmp_path / "t", include_header=False)
        return pl.concat(read_batches(tmp_path / "t", SCHEMA))

    assert read(TABLE).equals(TABLE)
    assert read(TABLE.drop("class")).equals(TABLE.drop("class"))
    for other in (TABLE.with_row_index(), TABLE.drop("class").with_row_index()):
        with pytest.raises(FedidsError, match=r"no header, and its . columns are not the schema's 2 features"):
            read(other)
    with pytest.raises(FedidsError, match=r"no header.*--schema"):
        read_table(tmp_path / "t")


def test_a_column_may_go_by_an_alias(tmp_path):
    TABLE.write_csv(tmp_path / "2017.csv")
    TABLE.rename({"bytes": "Octets"}).write_csv(tmp_path / "2018.csv")
    assert pl.concat(read_batches(tmp_path, SCHEMA)).equals(pl.concat([TABLE, TABLE]))
    with pytest.raises(ValueError, match="'note' stands twice"):
        Schema(columns=(Column(name="bytes", aliases=("note",)), Column(name="note")))
