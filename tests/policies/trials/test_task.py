import random

import pytest

from tokenweir_policies.trials.board import MAX_TASKS, Event, TaskBoard
from tokenweir_policies.trials.bounds import interval
from tokenweir_policies.trials.evidence import Call, Sample
from tokenweir_policies.trials.task import Outcome, Rules, Shape, Task, Traffic

SHAPE = Shape("", "strong", 0, "text", "tw_1")


def task_of(*candidates, min_agreement=0.95):
    rules = Rules(candidates or ("cheap",), min_agreement, True, False, 0.03)
    task = Task("id", "app", SHAPE, rules, 0)
    task.add_traffic(Traffic(rules, SHAPE, 1, 100, 0, 100), 0)
    return task


def sample(task, has_agreed, cost=5):
    taken = Sample("tw_1", has_agreed, False, {}, Call(100, 1, 10), Call(cost, 1, 10))
    task.add_outcome(Outcome(task.candidate, "2027-01-04", cost, task.state == "moved", taken), 1)


def test_just_under_the_threshold_a_task_seldom_moves():
    moves = 0
    for seed in range(1000):
        task, draw = task_of(), random.Random(seed).random
        while task.state == "trying" and task.evidence.total.samples < 400:
            sample(task, draw() < 0.949)
        moves += task.state == "moved"
    assert moves <= 50


def test_the_interval_holds_however_often_it_is_read():
    misses = 0
    for seed in range(100):
        draw = random.Random(seed).random
        agreed = [draw() < 0.8 for _ in range(300)]
        bounds = (interval(sum(agreed[:count]), count) for count in range(1, 300, 10))
        misses += any(not low <= 0.8 <= high for low, high in bounds)
    assert misses <= 8
    assert interval(0, 0) == (0, 1)
    assert interval(990, 1000) == pytest.approx((0.975, 0.997), abs=0.005)


def test_a_candidate_that_agrees_and_saves_nothing_gives_way_to_the_next():
    task = task_of("dear", "cheap")
    for _ in range(30):
        sample(task, True, cost=99)
    assert (task.state, task.reason) == (
        "rejected",
        "it would save nothing after caches and audits",
    )
    task.add_traffic(Traffic(task.rules, SHAPE, 1, 100, 0, 100), 2)
    assert (task.state, task.candidate, task.evidence.total.samples) == ("trying", "cheap", 0)


def test_a_moved_task_outlasts_ordinary_noise():
    task, draw = task_of(), random.Random(0).random
    for _ in range(3000):
        sample(task, draw() < 0.99)
    assert task.state == "moved"


def test_tasks_are_bounded_and_the_costliest_stay():
    board, rules = TaskBoard(), task_of().rules
    for number in range(3 * MAX_TASKS):
        cost = 1000 if number == 0 else 1
        board.add(Event("app", str(number), 0, Traffic(rules, SHAPE, 1, cost, 0, cost)))
    assert len(board.tasks["app"]) == MAX_TASKS
    assert board.rank(board.get("app", "0")) == 0
