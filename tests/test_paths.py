import json
import math
import sys
from itertools import pairwise, permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import taskorder as to

WEIGHTS = [
    st.integers(-2, 2),  # ties and zeros
    st.floats(-1, 1, allow_subnormal=False),
    st.floats(1e-12, 2e-12),
    st.floats(-1e12, 1e12, allow_subnormal=False),
    st.sampled_from([0, 1e-12, 1, 1e12]),
]


def meets(order, first, last, before):
    ends = first in (None, order[0]) and last in (None, order[-1])
    return ends and all(order.index(a) < order.index(b) for a, b in before)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_best_path_is_the_brute_force_optimum(data):
    n = data.draw(st.integers(1, 6))
    cells = data.draw(st.lists(data.draw(st.sampled_from(WEIGHTS)), min_size=n * n, max_size=n * n))
    weights = np.reshape(cells, (n, n)).astype(float)
    if data.draw(st.booleans()):
        weights = np.triu(weights) + np.triu(weights, 1).T
    task = st.integers(0, n - 1)
    constraints = {
        "first": data.draw(st.none() | task),
        "last": data.draw(st.none() | task),
        "before": data.draw(
            st.lists(st.tuples(task, task).filter(lambda p: n == 1 or p[0] != p[1]), max_size=2)
        ),
    }
    goal = data.draw(st.sampled_from([min, max]))
    lengths = {
        order: math.fsum(weights[step] for step in pairwise(order))
        for order in permutations(range(n))
        if meets(order, **constraints)
    }
    if not lengths:
        with pytest.raises(ValueError, match="contradict"):
            to.best_path(weights, goal.__name__, **constraints)
        return
    route = to.best_path(weights, goal.__name__, **constraints)
    assert route.optimal and route.length == lengths[route.order]
    assert abs(route.length - goal(lengths.values())) <= 1e-14 * np.abs(weights).max()


@pytest.mark.parametrize("name", ["ESC07.csv", "br17.csv", "br17.10.csv", "ftv33.csv", "ftv70.csv"])
def test_published_tsplib_optima(name, data_file):
    constraints = json.loads(data_file("../paths/expected.json").read_text())[name]
    shortest = constraints.pop("shortest")
    route = to.best_path(
        pd.read_csv(data_file(f"../paths/{name}"), index_col=0), "min", time_limit=300, **constraints
    )
    assert route.length == shortest and route.optimal and meets(route.order, **constraints)


@pytest.mark.parametrize("goal", ["min", "max"])
def test_a_planted_path_is_found_among_many_tasks(goal):
    rng = np.random.default_rng(0)
    planted = rng.permutation(60)
    weights = rng.uniform(1, 2, (60, 60))
    weights[planted[:-1], planted[1:]] = rng.uniform(0.9, 1, 59)
    route = to.best_path(weights * (1e-12 if goal == "min" else -1e12), goal, time_limit=300)
    assert route.order == tuple(planted) and route.optimal


def test_a_table_a_shuffled_table_and_a_graph_agree():
    table = pd.DataFrame(np.random.default_rng(1).random((6, 6)), list("abcdef"), list("abcdef"))
    forms = [table, table[list("fdbace")], nx.from_pandas_adjacency(table, create_using=nx.DiGraph)]
    assert len({to.best_path(form).order for form in forms}) == 1


def test_twenty_tasks_need_no_extra_and_more_name_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools", None)
    gaps = np.abs(np.subtract.outer(range(21), range(21)))
    assert to.best_path(gaps[:20, :20], "min").order == tuple(range(20))
    with pytest.raises(ImportError, match=r"\[solver\]"):
        to.best_path(gaps, "min")
