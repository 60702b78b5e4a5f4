import codecs
import csv
import io

import pytest

from tokenweir.reports.formats import as_csv, as_table, rows_as_table


def report_of(name):
    figures = {"cost_usd": 0.000001, "saved_usd": -2.0}
    return {"by": ["scene"], "rows": [{"scene": name, **figures}], "totals": figures, "notes": []}


def cells(name):
    return list(csv.reader(io.StringIO(as_csv(report_of(name)).decode("utf-8-sig"))))[1]


def test_excel_reads_chinese_and_numbers():
    assert as_csv(report_of("客服")).startswith(codecs.BOM_UTF8)
    assert cells('客服, "一线"') == ['客服, "一线"', "0.000001", "-2"]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "＝1"])
def test_no_cell_runs_as_a_formula(name):
    assert cells(name)[0] == "'" + name


def test_a_table_shows_markup_as_text():
    assert "[bold]x[/bold]" in as_table(report_of("[bold]x[/bold]"), "Spend").decode()


def test_a_name_cannot_pass_for_the_lack_of_one():
    rows = [{"customer": ""}, {"customer": "(none)"}]
    assert rows_as_table(rows, ["customer"]).split() == [b"customer", b"(none)", b'"(none)"']
