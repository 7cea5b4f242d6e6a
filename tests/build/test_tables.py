"""Tables as `data`: as spreadsheets save them, exactly or not at all."""

import io
import json

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests.support.cli import fixturegen
from tests.support.data_zoo import assert_refused, record, stored, write
from tests.support.own_data import DataZoo, echo
from tests.support.servers import serving

MIXED = echo(id="int64[n]", code="string[n,1]", spend="float[n,1]")
WIDE = echo(x="float[n,3]")
BIG = 2**53 + 1
ROWS = {"id": [BIG, -2, 3], "code": ["007", "", 'é, "a"'], "spend": [1.5, None, -1e3]}
CLEAN = f'id,code,spend\n{BIG},007,1.5\n-2,,\n3,"é, ""a""",-1e3\n'


def separated(mark):
    return CLEAN.replace(",", mark).replace(f"é{mark}", "é,")


def json_lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)


def parquet(columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


CELLS = [["ID", "Code", "Spend"], [str(BIG), "007", 1.5], [-2], [3, 'é, "a"', "-1000"]]
FORMS = {
    "titled.csv": "Sales\nCode,,\nBy,me\n\n" + CLEAN,
    "hinted.csv": "sep=:\r\n" + separated(":"),
    "pasted.csv": f"```csv\n{CLEAN}```\n",
    "joined.csv": CLEAN.replace("-2,", "ID,Code,Spend\n-2,"),
    "short_header.csv": CLEAN.replace("\n", ",,\n").replace("spend,,", "spend"),
    "latin.csv": CLEAN.encode("cp1252"),
    "unicode.tsv": separated("\t").encode("utf-16"),
    "german.csv": separated(";").replace("1.5", "1,5").replace("-1e3", "-1.000"),
    "accounts.csv": CLEAN.replace("-1e3", '"($1,000.00)"').replace("-2,,", "\u22122,,#N/A"),
    "listed.jsonl": f"[{json_lines(ROWS | {'id': [str(BIG), -2, 3]}).replace('}', '},', 2)}]",
    "book.xlsx": workbook(
        notes=[["code"], ["x"]],
        hidden=CELLS[:2],
        rows=[[], ["Sales"], *([None, *r] for r in CELLS)],
    ),
    "gap.xlsx": workbook(a=[CELLS[0], [*CELLS[1], "=1/0"], [-2, None, "#N/A"], CELLS[3]]),
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old_mac.csv": CLEAN.replace("\n", "\r"),
    "gaps.csv": "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
    "semicolons.csv": separated(";"),
    "tabs.csv": separated("\t"),
    "tabs.tsv": separated("\t"),
    "capitals.csv": CLEAN.replace("id,code,spend", "ID,Code,SPEND"),
    "spaced.csv": f'id, code, spend\n{BIG}, 007, 1.5\n-2, , \n3, "é, ""a""", -1e3\n',
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "reordered.csv": f'spend;a, b, c, d;code;id\n1.5;;007;{BIG}.0\nNaN;;;-2\n-1000;;"é, ""a""";+3',
    "lines.jsonl": "\ufeff" + json_lines(ROWS).replace("\n", "\r\n\r\n"),
    "stored.parquet": parquet(ROWS | {"unused": [b"", b"", b""]}),
}
HEAD = "id,code,spend\n1,a,1\n"
REFUSED = {
    "mixed.csv": ("id;code;spend\n1;a;1,5\n2;b;2.5", 'line 3, column "spend"', "decimal mark"),
    "bare_comma.csv": (HEAD + "2,b,1,5", "line 3 has 4", "decimal comma"),
    "thousands.csv": ("id;code;spend\n1;a;1.250", 'column "spend"', "1.25, or 1250"),
    "beside_whole.csv": (HEAD + "2,b,1.200", "1.2, or 1200"),
    "quoted.csv": (HEAD + '2,b,"1,234"', "1.234, or 1234"),
    "summed.csv": ("code,id,spend\na,1,1\nTotal,1,1", "line 3", "sums"),
    "lacking.csv": ("id,code,Spends\n1,a,2", 'no column for input "spend"', '"Spends"'),
    "two_sheets.xlsx": (workbook(May=CELLS, June=CELLS), '"May"', '"June"'),
    "word.xlsx": (workbook(a=[[], *CELLS, [4, "d", "many"]]), 'row 6, column "Spend"'),
    "error.xlsx": (workbook(a=[*CELLS, [4, "d", "#DIV/0!"]]), 'row 5, column "Spend"', "formula"),
    "unsaved.xlsx": (workbook(a=[*CELLS, ["=1", "=2", "=3"]]), 'row 5, column "ID"', "formula"),
    "sign.csv": (HEAD + "2,b,$", '"$" is not a number'),
    "first_word.csv": ("id,code,spend\n1,a,many\n2,b,1", 'line 2, column "spend"'),
    "blank.xlsx": (workbook(), "fit no input"),
    "binary.csv": (bytes(range(256)), "not text"),
    "short.csv": (HEAD + "2,b", "line 3 has 2"),
    "word.csv": (HEAD + '2,"b\nc",1\n\n3,d,5%', 'line 6, column "spend"', '"5%"'),
    "underscore.csv": (HEAD + "1_0,a,1", "not a number"),
    "no_id.csv": (HEAD + ",b,1", 'line 3, column "id"', "empty"),
    "grouped.csv": (HEAD + "2.000,b,1", "thousands"),
    "half.csv": (HEAD + "2.5,b,1", "int64 cannot hold 2.5"),
    "vast.csv": (HEAD + f"{2**63},b,1", "int64 cannot hold"),
    "shortened.csv": (HEAD + "9.0072E+15,b,1", "lost digits"),
    "overflow.csv": (HEAD + "2,b,1e39", "float32 cannot hold"),
    "past_doubles.csv": (HEAD + "2,b,1e999", "float32 cannot hold"),
    "below_doubles.csv": (HEAD + "2,b,1e-999", "float32 cannot hold"),
    "rounded.csv": (HEAD + "2,b,16777217", "exactly"),
    "twice.csv": ("id,code,spend,spend\n1,a,1,2", "columns 3 and 4"),
    "folded.csv": ("id,code,Spend,SPEND\n1,a,1,2", "columns 3 and 4"),
    "rejoined.csv": (HEAD + "code,id,spend\n", "line 3 repeats the header"),
    "quote.csv": (HEAD + '2,"b,1\n3,c,1', "line 3", "quote"),
    "no_rows.csv": ("id,code,spend\n", "no rows"),
    "others.csv": ("a,b\n1,2", "fit no input", "columns ="),
    "long.csv": (HEAD + "\n" * 1_000_000, "1,000,000"),
    "text.jsonl": (json_lines(ROWS | {"id": [1, "b", 3]}), 'line 2, column "id"', "not a number"),
    "number.jsonl": (json_lines(ROWS | {"code": ["a", 7, "c"]}), "7 is not text"),
    "lacking.jsonl": ('{"id": 1, "code": ""}\n' + json_lines(ROWS), 'line 1 has no column "spend"'),
    "cut.jsonl": (json_lines(ROWS)[:-3], "line 3 is not a JSON object"),
    "doubles.parquet": (parquet(ROWS | {"id": [1.0, 2.0, 1e17]}), "row 3", "lost digits"),
    "cut.parquet": (parquet(ROWS)[:-9], "Parquet"),
    "sheet.xlsx": ("PK", "not a workbook"),
    "sheet.numbers": ("PK", ".csv", "prepare"),
}
FIVE = "a,b,c\n" + "".join(f"{n},{n}.5,-{n}\n" for n in range(1, 6))
FIVE_ROWS = np.array([[n, n + 0.5, -n] for n in range(1, 6)], "f4")
WHOLE = {
    "titled": ("Sales,,\n" + FIVE, ""),
    "decimal_commas": (FIVE.replace(",", ";").replace(".", ","), ""),
    "all": (FIVE, ""),
    "named_like_the_input": (FIVE.replace("a,", "x,"), ""),
    "pandas_index": ("," + FIVE.replace("\n", "\n0,")[:-2], ""),
    "index_read_again": ("Unnamed: 0," + FIVE.replace("\n", "\n0,")[:-2], ""),
    "listed": (FIVE.replace("a,b,c", "r,Q,p"), 'columns = { x = ["r", "q", "p"] }'),
}
WIDE_REFUSED = {
    "headless": (FIVE[6:], "", "no header"),
    "savetxt": ("1.0e+00,2.0e+00,3.0e+00\n4.0e+00,5.0e+00,6.0e+00", "", "no header"),
    "word_like_the_input": (FIVE + "1,x,3", "", 'line 7, column "b"'),
    "misspelt": (FIVE, 'columns = { x = ["a", "bb", "c"] }', 'Did you mean "b"'),
    "too_few": (FIVE, 'columns = { x = ["a", "b"] }', "float32[5,2]"),
    "no_such_input": (FIVE, 'columns = { xx = "a" }', 'Did you mean "x"'),
}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo = DataZoo(tmp_path_factory.mktemp("tables"))
    for file, content in (FORMS | {file: told[0] for file, told in REFUSED.items()}).items():
        zoo.add(file, MIXED, {"rows" + file[file.index(".") :]: content})
    for name, (text, keys, *_) in (WHOLE | WIDE_REFUSED).items():
        zoo.add(name, WIDE, {"rows.csv": text}, keys)
    zoo.add("pairs", WIDE, {"rows.csv": FIVE}, "batch = 2")
    zoo.add("fixed", echo(x="float[2,3]"), {"rows.csv": FIVE})
    zoo.add("fixed_otherwise", echo(x="float[2,3]"), {"rows.csv": FIVE}, "batch = 3")
    zoo.add("unbatched", echo(x="float[3]"), {"rows.csv": FIVE})
    zoo.add("lists", WIDE, {"rows.jsonl": json_lines({"x": FIVE_ROWS.tolist()})})
    zoo.add("stored_lists", WIDE, {"rows.parquet": parquet({"x": FIVE_ROWS.tolist()})})
    zoo.add("ragged", WIDE, {"rows.jsonl": json_lines({"x": [[1, 2, 3], [1, 2]]})})
    zoo.add("lone", echo(x="float[n]"), {"rows.csv": 'x\n1\n\n""\n2,5\n'})
    zoo.add("units", WIDE, {"rows.csv": FIVE.replace("c\n", "c\n€,,[m/s2]\n")})
    zoo.add("thousandths", WIDE, {"rows.csv": "a,b,c\n1.125,2.250,3"})
    zoo.add("told_by_another", WIDE, {"rows.csv": "a;b;c\n1.125;0,5;2,250"})
    zoo.add("crowded", echo(text="string[n]"), {"rows.csv": "note\na\ntext\nb, c\nN/A"})
    late = "city\n" + "Bern\n" * 50_000 + "\n".join(["Москва", "Тверь"])
    zoo.add("late_letters", echo(city="string[n]"), {"rows.csv": late.encode("cp1251")})
    zoo.add("codes", echo(code="string[n]"), {"rows.xlsx": workbook(a=[["code"], [7], [1.5]])})
    zoo.add("orders", WIDE, {"a.csv": FIVE, "b.tsv": "c\ta\tb\n1\t2\t3"}, data="*.?sv")
    zoo.add("rules", WIDE, {"a.csv": FIVE, "b.csv": FIVE}, 'columns.x = ["a", "b", "c"]')
    zoo.add("rules", WIDE, keys='columns.x = ["c", "b", "a"]\nbatch = 4', data="b.csv")
    zoo.add("truth", echo(on="bool[n]"), {"rows.csv": "on\nTRUE\nfalse\n1\n"})
    zoo.add("lacking", MIXED, {"rows.csv": "id,Spend\n1,2\n3,4\n5,6"}, 'inputs.code.fill = "z"')
    zoo.build(expect=1)
    return zoo


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_tensors(zoo, name):
    arrays = stored(zoo.out / name / "rows")
    assert (arrays["id"].tolist(), arrays["code"].ravel().tolist()) == (ROWS["id"], ROWS["code"])
    np.testing.assert_array_equal(
        arrays["spend"], np.float32([[1.5], [np.nan], [-1e3]]), strict=True
    )
    assert zoo.cases(name) == ["rows"]
    doubt = zoo.warnings(f"{name}/rows")
    assert '"...é". To be sure' in doubt if name == "latin.csv" else not doubt


@pytest.mark.parametrize("name", [*REFUSED, *WIDE_REFUSED])
def test_a_refusal_names_its_cause(zoo, name):
    words = REFUSED[name][1:] if name in REFUSED else WIDE_REFUSED[name][2:]
    result = zoo.run.results[f"{name}/rows"]
    assert result["status"] == "failed" and all(word in result["message"] for word in words), result
    assert not list((zoo.out / name).rglob("request.*"))


@pytest.mark.parametrize("name", [*WHOLE, "lists", "stored_lists"])
def test_one_input_takes_several_columns(zoo, name):
    np.testing.assert_array_equal(stored(zoo.out / name / "rows")["x"], FIVE_ROWS, strict=True)


def test_rows_are_dealt_into_cases(zoo):
    def dealt(name):
        return [stored(zoo.out / name / case)["x"][..., 0].tolist() for case in zoo.cases(name)]

    assert zoo.cases("pairs") == ["rows_0", "rows_1", "rows_2"]
    assert dealt("pairs") == [[1, 2], [3, 4], [5]]
    assert dealt("fixed") == [[1, 2], [3, 4], [5, 5]]
    assert "repeated" in zoo.warnings("fixed/rows_2") and not zoo.warnings("fixed/rows_1")
    assert dealt("unbatched") == [1, 2, 3, 4, 5]
    assert_refused(zoo.run, zoo.out, "fixed_otherwise", "data-mismatch", "exactly 2")
    assert_refused(zoo.run, zoo.out, "ragged", "data-mismatch", "line 2", "[2]", "[3]")


def test_a_row_of_units_is_left_out(zoo):
    np.testing.assert_array_equal(stored(zoo.out / "units/rows")["x"], FIVE_ROWS)
    assert "line 2 is taken for units" in zoo.warnings("units/rows")


def test_a_table_of_one_column(zoo):
    np.testing.assert_array_equal(stored(zoo.out / "lone/rows")["x"], [1, np.nan, 2.5])
    assert stored(zoo.out / "truth/rows")["on"].tolist() == [True, False, True]


def test_the_manifest_tells_where_each_value_came_from(zoo):
    case = zoo.out / "lacking/rows"
    assert record(case)["inputs"] == {"id": "data", "code": "configured", "spend": "data"}
    assert stored(case)["code"].tolist() == [["z"]] * 3 and stored(case)["spend"].shape == (3, 1)
    assert record(zoo.out / "gaps.csv/rows")["provenance"][0] == f"rows.csv line 7: {BIG}, 007, 1.5"


def test_a_bad_value_keeps_the_old_fixtures(tmp_path):
    zoo = DataZoo(tmp_path)
    zoo.add("m", WIDE, {"rows.csv": FIVE}, "batch = 2")
    zoo.build()
    write(zoo.zoo / "m/rows.csv", FIVE.replace("1,1.5", "9,9").replace("5.5", "many"))
    assert 'line 6, column "b"' in zoo.build(expect=1).said
    kept = [stored(zoo.out / f"m/rows_{number}")["x"] for number in range(3)]
    np.testing.assert_array_equal(np.concatenate(kept), FIVE_ROWS)
    zoo.build("--check", expect=1)
    with serving(zoo.out) as server:
        assert "rows.csv changed" in fixturegen("replay", zoo.out, server.http).said
        write(zoo.zoo / "m/rows.csv", FIVE)
        assert "out of date" not in fixturegen("replay", zoo.out, server.http).said
    write(zoo.zoo / "m/rows.csv", FIVE.replace("5,5.5,-5\n", ""))
    zoo.build()
    assert sorted(path.name for path in (zoo.out / "m").glob("rows*")) == ["rows_0", "rows_1"]


def test_a_file_shows_its_decimal_mark(zoo):
    assert stored(zoo.out / "thousandths/rows")["x"].tolist() == [[1.125, 2.25, 3]]
    assert stored(zoo.out / "told_by_another/rows")["x"].tolist() == [[1125, 0.5, 2.25]]


def test_a_text_stays_a_text(zoo):
    assert stored(zoo.out / "late_letters/rows")["city"][-1] == "Тверь"
    assert stored(zoo.out / "crowded/rows")["text"].tolist() == ["b, c", "N/A"]
    assert "line 3 is taken for the header" in zoo.warnings("crowded/rows")
    assert stored(zoo.out / "codes/rows")["code"].tolist() == ["7", "1.5"]


def test_files_that_are_fed_by_position_must_agree(zoo):
    for case in ("a", "b"):
        assert_refused(zoo.run, zoo.out, f"orders/{case}", "data-mismatch", "['c', 'a', 'b']")


def test_each_rule_keeps_its_file_and_reads_it_in_its_own_way(zoo):
    assert zoo.cases("rules") == ["a", "b_0", "b_1"]
    np.testing.assert_array_equal(stored(zoo.out / "rules/a")["x"], FIVE_ROWS)
    np.testing.assert_array_equal(stored(zoo.out / "rules/b_0")["x"], FIVE_ROWS[:4, ::-1])
