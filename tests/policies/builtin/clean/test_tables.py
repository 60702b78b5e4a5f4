import json

from hypothesis import given
from hypothesis import strategies as st

from tokenweir_policies.builtin.clean.tool_results import compact


def parse(text):
    """Numbers as their text, so that a respelt one would show."""
    return json.loads(text, parse_int=lambda n: ("number", n), parse_float=lambda n: ("number", n))


def expand(value):
    """The inverse of a table, written from its description."""
    if isinstance(value, list):
        return [expand(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("re-encoded") != "records":
        return {key: expand(member) for key, member in value.items()}
    keys, records = [], []
    for row in value["rows"]:
        cells = dict(zip(value["columns"], row, strict=True)) | value.get("in every row", {})
        keys.append(cells.pop("(key)", None))
        records.append(record := {})
        for path, cell in cells.items():
            *parents, name = path.split(".")
            place = record
            for parent in parents:
                place = place.setdefault(parent, {})
            place[name] = expand(cell)
    return dict(zip(keys, records, strict=True)) if "(key)" in value["columns"] else records


names = st.sampled_from(["identifier", "description", "名称", "a.b", "", "(key)", "rows", "status"])
leaves = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(max_size=5)
)


def records(values):
    shapes = st.lists(names, min_size=1, max_size=4, unique=True)
    rows = shapes.flatmap(
        lambda keys: st.lists(st.fixed_dictionaries(dict.fromkeys(keys, values)), max_size=6)
    )
    return rows | rows.map(lambda found: {f"k{at}": row for at, row in enumerate(found)})


documents = st.recursive(
    leaves,
    lambda values: records(values) | st.lists(values, max_size=3) | st.dictionaries(names, values),
    max_leaves=60,
)


@given(records(documents), st.sampled_from([None, 2]), st.booleans())
def test_compaction_round_trips(document, indent, ensure_ascii):
    text = json.dumps(document, indent=indent, ensure_ascii=ensure_ascii)
    assert expand(parse(compact(text, "data"))) == parse(text)


def test_uniform_records_become_columns_and_rows():
    rows = [{"number": n, "place": {"city": c}, "is_open": True} for n, c in enumerate("ABC")]
    assert json.loads(compact(json.dumps(rows), "data")) == {
        "re-encoded": "records",
        "columns": ["number", "place.city"],
        "rows": [[0, "A"], [1, "B"], [2, "C"]],
        "in every row": {"is_open": True},
    }


def test_one_true_and_one_point_zero_are_not_the_same_value():
    text = '[{"long_name": 1}, {"long_name": true}, {"long_name": 1.0}, {"long_name": 1}]'
    assert expand(parse(compact(text, "data"))) == parse(text)


def test_a_result_that_already_has_a_table_gets_no_new_one():
    document = {"mine": {"columns": ["a"], "rows": [[1]]}, "list": [{"long_name": 1}] * 9}
    assert json.loads(compact(json.dumps(document), "data")) == document


def test_records_and_a_tools_own_table_arrive_as_different_texts():
    records = [{"identifier": n, "description": f"d{n}"} for n in range(9)]
    table = {"columns": list(records[0]), "rows": [list(each.values()) for each in records]}
    ours, theirs = (json.loads(compact(json.dumps(each), "data")) for each in (records, table))
    assert (ours, theirs) == ({"re-encoded": "records", **table}, table)
