import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx

import taskorder as to

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
tables = st.integers(2, 6).flatmap(lambda n: arrays(float, (n, n), elements=st.floats(0, 1)))


@seeded
@given(tables)
def test_a_wider_window_never_lowers_the_peak(table):
    narrow, default, wide = (
        to.forgetting(table, definition=d) for d in ("just_trained", "since_trained", "any_stage")
    )
    assert -1 <= narrow <= default <= wide <= 1
    assert to.backward_transfer(table) == approx((table[-1] - table.diagonal())[:-1].mean())


@seeded
@given(tables)
def test_metrics_follow_a_change_of_units(table):
    assert to.forgetting(100 * table + 5) == approx(100 * to.forgetting(table), abs=1e-9)
    assert to.average_accuracy(100 * table + 5) == approx(100 * to.average_accuracy(table) + 5)


@seeded
@given(tables)
def test_untrained_cells_and_column_order_do_not_matter(table):
    seen_only = pd.DataFrame(table).where(np.tri(len(table), dtype=bool))
    assert to.forgetting(seen_only[seen_only.columns[::-1]]) == to.forgetting(table)


@seeded
@given(tables, st.floats(0, 1))
def test_a_fall_at_the_last_stage_is_the_forgetting(table, fall):
    steady = np.tile(table[0], (len(table), 1))
    assert to.forgetting(steady) == 0
    steady[-1] -= fall
    assert to.forgetting(steady) == approx(fall)
