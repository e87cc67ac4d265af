"""Best paths: exact up to 20 tasks, and by CP-SAT beyond."""

import numpy as np
from scipy.spatial.distance import cdist

import taskorder as to

from .measure import Row, in_fresh_process, timed


def _solve(n: int, kind: str, goal: str) -> Row:
    rng = np.random.default_rng(0)
    points = rng.random((n, 2))
    weights = rng.random((n, n)) if kind == "random, directed" else cdist(points, points)
    to.best_path([[0]])  # imports
    seconds, route = timed(lambda: to.best_path(weights, goal))
    return {"tasks": n, "weights": kind, "goal": goal, "seconds": seconds, "optimal": route.optimal}


def solve_times() -> list[Row]:
    cases = [(16, "random, directed", "max"), (20, "random, directed", "max")]
    cases += [
        (100, kind, goal) for kind in ("random, directed", "points in a plane") for goal in ("min", "max")
    ]
    return [in_fresh_process(_solve, *case) for case in cases]
