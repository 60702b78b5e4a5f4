import pytest

from tokenweir.config.model import Config
from tokenweir.reports.trials import trial_rows
from tokenweir_policies.trials.bounds import interval
from tokenweir_policies.trials.evidence import Call, Sample
from tokenweir_policies.trials.task import Outcome, Rules, Shape, Task, Traffic

CONFIG = Config(
    upstreams={"u": {"base_url": "http://127.0.0.1"}},
    apps={"shop": {"team": "sales"}},
    currency={"code": "CNY", "per_usd": 7},
)
STRONG, CHEAP = Call(10**9, 2, 10), Call(10**8, 0.5, 10)


def task_after(agreements, *, app="shop", switch=True, is_judged=False):
    """Every request is also a sample, or an audit once the task has moved."""
    rules, shape = Rules(("cheap",), 0.95, switch, False, 0.03), Shape("", "strong", 2, "JSON", "r")
    task = Task(f"{app}-task", app, shape, rules, 0)
    task.add_traffic(Traffic(rules, shape, 0, 0, 0, 0), 0)
    for number, has_agreed in enumerate(agreements):
        is_moved = task.state == "moved"
        money = (10**8, 9 * 10**8, 0) if is_moved else (10**9, 0, 10**9)
        task.add_traffic(Traffic(rules, shape, 1, *money), 0)
        sample = Sample(f"r{number}", has_agreed, is_judged, {"": str(number % 4)}, STRONG, CHEAP)
        task.add_outcome(Outcome("cheap", "2027-01-01", 10**8, is_moved, sample), 0)
    return task


def rows_of(*tasks, **filters):
    return trial_rows({task.app: {task.id: task} for task in tasks}, CONFIG, filters)


def test_what_is_unknown_is_none():
    [row] = rows_of(task_after([]))
    unknown = ("agreement_percent", "low_percent", "high_percent", "own_agreement_percent")
    assert {row[name] for name in (*unknown, "possible_saving_usd", "reason", "scene")} == {None}
    assert row["per_call"]["candidate"] == {"cost_usd": None, "cost_cny": None, "seconds": None}


def test_an_open_trial_has_its_figures_in_both_currencies():
    task = task_after([False, *[True] * 38, False], is_judged=True)
    task.starts = 3
    [row], (low, high) = rows_of(task), interval(38, 40, task.odds)
    assert (row["agreement_percent"], row["agreed_by_judge"]) == (95, 38)
    assert 0 <= 100 * low - row["low_percent"] < 0.1
    assert 0 <= row["high_percent"] - 100 * high < 0.1
    assert (row["spend_usd"], row["spend_cny"], row["trial_cost_usd"]) == (40, 280, 4)
    assert row["possible_saving_usd"] == pytest.approx(40 * 0.87)
    assert row["per_call"]["candidate"] == {"cost_usd": 0.1, "cost_cny": 0.7, "seconds": 0.5}
    assert row["disagreements"] == [{"request_id": "r39"}, {"request_id": "r0"}]


@pytest.mark.parametrize(
    ("agreements", "switch", "state", "is_possible"),
    [
        ([True] * 200, False, "passed", True),
        ([True] * 200, True, "moved", False),
        ([False] * 20, True, "rejected", False),
        ([True] * 200 + [False] * 20, True, "returned", False),
    ],
)
def test_a_saving_is_possible_only_while_the_task_may_move(agreements, switch, state, is_possible):
    [row] = rows_of(task_after(agreements, switch=switch))
    assert (row["state"], row["possible_saving_usd"] is not None) == (state, is_possible)


def test_audits_do_not_dilute_the_cost_and_latency_of_a_call():
    [row] = rows_of(task_after([True] * 1000))
    assert row["per_call"]["requested"] == {"cost_usd": 1, "cost_cny": 7, "seconds": 2}


@pytest.mark.parametrize(
    ("filters", "apps"),
    [({}, ["old", "shop"]), ({"app": "old"}, ["old"]), ({"team": "sales"}, ["shop"])],
)
def test_rows_are_filtered_and_the_costliest_comes_first(filters, apps):
    rows = rows_of(task_after([True]), task_after([True] * 2, app="old"), **filters)
    assert [row["app"] for row in rows] == apps
