"""Failed runs, copies and missing seed noise don't bend a verdict, and a ranking plans its own test."""

import json
import subprocess
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import taskorder as to
from taskorder.rankings import Ranking

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ORDERS = list(permutations("abcd"))[::4]


def table(metric="forgetting", level=0.2, step=0.03, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        (" > ".join(order), run, rng.normal(level + step * place, noise))
        for place, order in enumerate(ORDERS)
        for run in range(3)
    ]
    return pd.DataFrame(rows, columns=["order", "seed", metric])


def f_ratio(runs, metric):
    return anova_lm(ols(f"{metric} ~ C(order) + C(seed)", runs).fit(), typ=2).F.iloc[0]


def shows_everything(report, path):
    assert "failed" in report._repr_html_() and "Failed runs" in report.to_latex()
    report.to_csv(path / "runs.csv")
    assert to.audit_runs(path / "runs.csv").verdict == report.verdict


@pytest.mark.parametrize(
    ("metric", "level", "step", "value"),
    [
        *[("average_rmse", 0.2, 0.03, value) for value in (5e4, 3.0, np.inf, np.nan)],
        ("forgetting", 0.2, 0.03, -5e4),
        ("average_accuracy", 0.9, -0.03, 0.1),
    ],
)
def test_one_failed_run_is_named_and_the_rest_are_judged(metric, level, step, value, tmp_path):
    runs = table(metric, level, step)
    runs.loc[0, metric] = value
    report = to.audit_runs(runs, ORDERS[0])
    assert report.variance.F[metric] == approx(f_ratio(runs[1:], metric)) and report.p_value < 0.001
    assert "1 of 18 runs failed: a → b → c → d in 1 of 3 (seed 0)" in report.verdict
    assert (report.best, report.worst) == (ORDERS[1], ORDERS[0]) and report.standing.empty
    shows_everything(report, tmp_path)


@pytest.mark.parametrize("values", [[np.nan] * 3, [5e4, 1e7, 3e3], [4.0, 30.0, 9.0]])
def test_an_order_that_always_fails_is_the_worst(values, tmp_path):
    runs = table("average_rmse")
    runs.loc[:2, "average_rmse"] = values
    report = to.audit_runs(runs, ORDERS[0])
    assert report.variance.F.iloc[0] == approx(f_ratio(runs[3:], "average_rmse"))
    assert report.worst == ORDERS[0] and "a → b → c → d in 3 of 3" in report.verdict
    shows_everything(report, tmp_path)


def test_a_collapsed_run_does_not_win_by_forgetting_nothing():
    runs = table().assign(average_accuracy=table(level=0.8, step=-0.01, seed=1).forgetting)
    runs.loc[3, ["forgetting", "average_accuracy"]] = 0.0, 0.1
    assert to.audit_runs(runs).best == ORDERS[0]


@pytest.mark.parametrize("rows", [[0, 1, 2], [0, 3, 6, 9, 12, 15]], ids=["order", "seed"])
def test_a_far_worse_order_or_seed_is_an_effect(rows):
    runs = table(step=0.001, noise=0.001)
    runs.loc[rows, "forgetting"] += 0.7
    report = to.audit_runs(runs)
    assert report.failures.empty and report.variance.F.iloc[0] == approx(f_ratio(runs, "forgetting"))


@pytest.mark.parametrize("separator", [" > ", ", ", " ", " → "])
def test_an_unfinished_run_counts_against_the_order_that_it_began(separator, tmp_path):
    runs = table()
    runs.loc[17, ["order", "forgetting"]] = "d > b", 0.05
    report = to.audit_runs(runs.assign(order=runs.order.str.replace(" > ", separator)))
    assert report.variance.F.iloc[0] == approx(f_ratio(runs[:17], "forgetting"))
    assert report.best == ORDERS[0] and list(report.failures.order) == [ORDERS[5]]
    shows_everything(report, tmp_path)


def test_an_order_that_never_finishes_and_labels_that_share_words():
    runs = table()
    runs.loc[:5, ["order", "forgetting"]] = "a", 0.0
    report = to.audit_runs(runs.assign(minutes=range(18)), metric="forgetting")
    assert report.best == ORDERS[2] and "a in 6 of 6" in report.verdict
    labels = table()[:6].assign(order=["curriculum"] * 3 + ["reverse curriculum"] * 3)
    assert to.audit_runs(labels).failures.empty


def ranked(**tables):
    return to.audit_runs(pd.concat([runs.assign(learner=name) for name, runs in tables.items()]))


@pytest.mark.parametrize("value", [np.nan, 1e9])
@pytest.mark.parametrize("rows", [range(18), range(6, 18), range(0, 18, 3)])
def test_a_learner_does_not_gain_by_failing(rows, value, tmp_path):
    fragile, good, poor = (
        table("average_rmse", level, seed=seed) for seed, level in enumerate([0.1, 0.2, 0.3])
    )
    fragile.loc[list(rows), "average_rmse"] = value
    ranking = ranked(fragile=fragile, good=good, poor=poor)
    assert list(ranking.summary.index) == ["good", "poor", "fragile"]
    assert ranking.pairs.lead[0] == approx((poor.average_rmse - good.average_rmse).mean())
    assert ranking.pairs.lead_p_value[0] == ranked(good=good, poor=poor).pairs.lead_p_value[0]
    assert f"For fragile, {len(rows)} of 18 runs failed" in ranking.verdict
    shows_everything(ranking, tmp_path)


@pytest.mark.parametrize(("level", "first"), [(0.05, "unlucky"), (0.199, "steady")])
def test_one_failure_costs_a_learner_a_narrow_lead_and_not_a_wide_one(level, first):
    unlucky = table(level=level, noise=1e-4)
    unlucky.loc[0, "forgetting"] = 5e4
    assert ranked(unlucky=unlucky, steady=table(noise=1e-4, seed=1)).summary.index[0] == first


def test_learners_that_fail_alike_are_still_tested_against_each_other():
    x, y = (table(seed=seed).assign(failure=["out of memory"] * 3 + [None] * 15) for seed in (0, 2))
    assert ranked(x=x, y=y).pairs.lead[0] == approx(abs((x.forgetting - y.forgetting)[3:].mean()))
    assert "No lead is established" in ranked(x=x, y=y).verdict


def diverging(when):
    def method(stage):
        stage.fit()
        stage.memory.setdefault("seen", []).append(stage.task)
        if "".join(stage.memory["seen"]) in when:
            stage.model.weight.data.fill_(float("nan"))

    return to.Learner(lambda: torch.nn.Linear(4, 1), steps=2, problem="regression", method=method)


X = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
LINES = [to.Task(name, (X[:30], X[:30, i]), (X[30:], X[30:, i])) for i, name in enumerate("abc")]


def test_a_diverging_order_is_a_row_and_the_others_keep_their_numbers():
    runs, clean = (
        to.train_orders(diverging(when), LINES, permutations("abc"), seeds=[0, 1], n_jobs=1)
        for when in (["b"], [])
    )
    failed = runs.order.str[0] == "b"
    assert list(runs.order) == list(clean.order) and runs.columns[-1] == "failure"
    assert runs.failure[failed].str.contains("diverged").all() and runs.failure[~failed].isna().all()
    assert list(runs.forgetting) == approx(list(clean.forgetting.mask(failed)), nan_ok=True)
    assert to.audit_runs(runs).worst[0] == "b"
    with pytest.raises(FloatingPointError, match=r"Every run failed.*seed 0.*diverged"):
        to.train_orders(diverging(["a"]), LINES, [list("abc")], n_jobs=1)


def test_an_audit_ranks_a_learner_that_always_diverges(tmp_path):
    learners = {"never": diverging(list("abc")), "once": diverging(["ba"]), "fine": diverging([])}
    ranking = to.audit(learners, LINES, list("bac"), n_seeds=2, n_jobs=1)
    assert list(ranking.summary.failed.items()) == [("fine", 0), ("once", 2), ("never", 12)]
    assert "Your order is one that failed" in ranking.audits["once"].verdict
    assert "12 of 12 runs failed" in ranking.audits["never"].to_html() and "never" in ranking.to_html()
    shows_everything(ranking, tmp_path)


def test_an_externals_crash_nan_and_short_table_are_failures():
    def run(order, seed):
        assert order != tuple("abc"), "out of memory"
        scores = np.random.default_rng([seed, *map(ord, order)]).random((3, 3))
        return {"acb": scores * np.nan, "bac": scores[:2]}.get("".join(order), scores)

    report = to.audit(to.External(run), list("abc"))
    causes = dict(zip(report.failures.order.map("".join), report.failures.failure, strict=True))
    assert "out of memory" in causes["abc"] and "NaN" in causes["acb"] and "2 stage" in causes["bac"]
    assert list(report.orders.failed) == [0, 0, 0, 3, 3, 3] and "9 of 18 runs failed" in report.verdict


def test_a_verdict_that_shows_nothing_gives_the_means():
    runs = pd.DataFrame({"order": ["a b", "a b", "b a", "b a"], "forgetting": [0.5, 0, 0.92, 0.92]})
    for report in (to.audit_runs(runs), to.audit_runs(runs.assign(seed=[0, 1, 0, 1]))):
        assert "0.250 to 0.920" in report.verdict and "no effect" not in report.verdict.lower()


@pytest.mark.parametrize("jitter", [0, 1e-8])
def test_nothing_is_tested_without_seed_noise(jitter):
    runs = table(noise=jitter)
    report, ranking = to.audit_runs(runs, ORDERS[0]), ranked(x=runs, y=table(level=0.3, noise=jitter, seed=1))
    assert np.isnan([report.p_value, report.standing.low.iloc[0], ranking.pairs.lead_p_value[0]]).all()
    assert "0.200 to 0.350" in report.verdict and "0.275, 0.375" in ranking.verdict
    assert "identical" in report.verdict and "identical" in ranking.verdict
    assert ranked(x=runs, y=table(level=0.3)).pairs.lead_p_value[0] < 0.05


@pytest.mark.parametrize("decimals", [4, 12])
@pytest.mark.parametrize("seeds", [[], ["seed"]])
@pytest.mark.parametrize("copied", [[18, 18], [18, 9], [12]])
def test_copies_of_a_run_count_once_where_they_are_certain(copied, seeds, decimals, tmp_path):
    runs = table(step=0).round(decimals)[["order", *seeds, "forgetting"]]
    for count in [18, *copied]:
        runs[:count].to_csv(tmp_path / "runs.csv", mode="a", index=False)
    if seeds or set(copied) == {18}:
        assert to.audit_runs(tmp_path / "runs.csv").verdict == to.audit_runs(runs).verdict
    else:
        with pytest.raises(ValueError, match=rf"{sum(copied)} row.* a → b → c → d with forgetting 0.201"):
            to.audit_runs(tmp_path / "runs.csv")


@pytest.mark.parametrize("n_examples", [50, 300])
def test_runs_that_tie_by_chance_all_count(n_examples):
    for seed in range(10):
        runs = table(seed=seed).drop(columns="seed")
        coarse = runs.assign(forgetting=(runs.forgetting * n_examples).round() / n_examples)
        assert len(to.audit_runs(coarse).runs) == 18


@pytest.mark.parametrize(("untrained", "fall"), [(None, "0.400, from 0.500"), (0.7, "0.600, from 0.700")])
def test_a_task_that_is_never_trained_is_named_and_saved(untrained, fall, tmp_path):
    rows = []
    for order in permutations("ab"):
        for seed in range(3):
            scores = pd.DataFrame([[0.8, 0, 0.5], [0.7 - seed / 100, 0.8, 0.1]], order, [*order, "mmlu"])
            row = {"order": order, "seed": seed, "forgetting": 0.1 + seed / 100, "accuracy": scores}
            rows.append(row | {"average_accuracy": scores.iloc[-1, :2].mean()})
            if untrained:
                rows[-1]["initial_accuracy"] = pd.Series({"a": 0.0, "b": 0.0, "mmlu": untrained})
    report = to.Audit(pd.DataFrame(rows))
    assert f"'mmlu', which is never trained, accuracy fell by {fall}" in report.verdict
    assert list(report.disparity.index) == ["a", "b"]
    report.to_csv(tmp_path / "runs.csv")
    saved = pd.read_csv(tmp_path / "runs.csv")
    assert json.loads(saved.watched_scores[0]) == {"mmlu": [0.5, 0.1]}
    assert json.loads(saved.get("initial_scores", ["{}"])[0]).get("mmlu") == untrained


@pytest.mark.parametrize("noise", ["normal", "standard_cauchy", "lognormal"])
def test_setting_runs_aside_makes_no_false_findings(noise):
    draws = getattr(np.random.default_rng(0), noise)(size=(40, 18))
    reports = [to.audit_runs(table().assign(forgetting=0.1 + 0.02 * each)) for each in draws]
    assert sum(report.p_value < 0.05 for report in reports) <= 4
    assert noise != "normal" or all(report.failures.empty for report in reports)


def test_the_planned_ranking_has_about_the_stated_power():
    rng, every = np.random.default_rng(3), list(permutations("abcde"))

    def study(n_orders, n_seeds, lead, deviations):
        shapes = [(n_orders, 1), n_seeds, (n_orders, n_seeds)]
        gaps = lead + sum(map(rng.normal, [0] * 3, deviations, shapes))
        runs = pd.DataFrame(
            [(o, s) for o in every[:n_orders] for s in range(n_seeds)], columns=["order", "seed"]
        )
        audits = {"x": runs.assign(forgetting=0.0), "y": runs.assign(forgetting=gaps.ravel())}
        return Ranking({name: to.Audit(each) for name, each in audits.items()})

    pilot = study(12, 3, 1.5, [1, 1, 1])
    ((more_orders, more_seeds),) = pilot.needed[["more_orders", "more_seeds"]].to_numpy(dtype=int)
    assert f"{more_orders} more order" in pilot.verdict and ("more seed" in pilot.verdict) == (more_seeds > 0)
    fitted = ols("forgetting ~ C(order) + C(seed)", pilot.audits["y"].runs.astype({"order": str})).fit()
    order, seed, noise = anova_lm(fitted).mean_sq
    truth = pilot.pairs.lead[0], np.sqrt([max(order - noise, 0) / 3, max(seed - noise, 0) / 12, noise])
    found = [study(12 + more_orders, 3 + more_seeds, *truth).pairs.lead_p_value[0] < 0.05 for _ in range(60)]
    assert 0.68 < np.mean(found) < 0.95


@pytest.mark.parametrize(
    ("runs", "order", "cause"),
    [
        (table().drop(columns="order"), None, "no column 'order'.*'seed', 'forgetting'"),
        (table().assign(forgetting="low"), None, "Row 1, column 'forgetting' holds 'low'"),
        (pd.concat([table(), table(seed=1)]), None, "more than one row for the order a → b → c → d, seed 0"),
        (
            pd.concat([table(seed=n).assign(data=name) for n, name in enumerate("xy")]),
            None,
            "values of 'data'",
        ),
        (table(), "d > c > b > a", "don't include your order, d → c → b → a"),
    ],
)
def test_a_table_that_cannot_be_audited_is_refused_with_the_cause(runs, order, cause):
    with pytest.raises(ValueError, match=cause):
        to.audit_runs(runs, order)


def test_a_missing_column_is_asked_for_by_the_names_that_the_user_wrote():
    with pytest.raises(ValueError, match=r"'trial' for seed.*'Task Order', 'seed'"):
        to.audit_runs(table().rename(columns={"order": "Task Order"}), columns={"seed": "trial"})


@pytest.mark.parametrize("spelt", [str.upper, "{}.".format, lambda name: name.replace("a", "ａ")])
@pytest.mark.parametrize("column", ["learner", "order", "seed"])
def test_two_spellings_of_a_name_are_refused_with_both_remedies(column, spelt):
    runs = table().assign(learner="plain", seed=lambda runs: "a" + runs.seed.astype(str))
    name = runs[column][0]
    typed = runs.assign(**{column: [spelt(name), *runs[column][1:]]})
    with pytest.raises(ValueError, match=f"'{spelt(name)}' and '{name}' could be one {column} or two"):
        to.audit_runs(typed)
    assert to.audit_runs(typed.replace(spelt(name), name)).verdict == to.audit_runs(runs).verdict
    assert to.audit_runs(typed.replace(spelt(name), "other")).runs[column].nunique() > runs[column].nunique()


def test_two_spellings_in_one_order_are_two_tasks():
    report = to.audit_runs(table().assign(order=table().order.str.replace("b", "A")))
    assert set(report.best) == set("aAcd") and report.p_value == approx(to.audit_runs(table()).p_value)


def test_a_task_that_is_scored_under_another_spelling_is_refused():
    cells = [(1, "news", 0.9), (2, "News", 0.5), (2, "ads", 0.9)]
    runs = pd.DataFrame(cells, columns=["stage", "task", "accuracy"]).assign(order=[("news", "ads")] * 3)
    with pytest.raises(ValueError, match="'news' and 'News' could be one task"):
        to.audit_runs(runs)


@pytest.mark.parametrize("decimals", [2, 12])
def test_equal_rows_without_seeds_are_refused_with_both_remedies(decimals):
    runs = table(step=0).query("seed < 2").drop(columns="seed").round(decimals)
    twice = pd.concat([runs, runs], ignore_index=True)
    with pytest.raises(ValueError, match=r"drop them.*column 'seed'"):
        to.audit_runs(twice)
    assert len(to.audit_runs(twice[:12]).runs) == 12
    assert len(to.audit_runs(twice.assign(seed=twice.index)).runs) == 24


def test_orders_in_arrays_that_print_alike_are_kept_apart():
    runs = table().assign(order=lambda runs: "first > " + runs.order + " > last")
    arrays = runs.assign(order=[np.array(order.split(" > ")) for order in runs.order])
    with np.printoptions(threshold=3, edgeitems=1):
        report = to.audit_runs(arrays)
    assert len(report.orders) == 6 and report.p_value == approx(to.audit_runs(runs).p_value)


def test_a_learner_without_noise_needs_no_seeds():
    runs = table().drop(columns="seed")
    ranking = ranked(plain=runs, solved=runs.assign(forgetting=0.0))
    assert list(ranking.summary.index) == ["solved", "plain"] and len(ranking.runs) == 36


def test_a_table_is_audited_without_torch(tmp_path):
    table().to_csv(path := tmp_path / "runs.csv")
    script = "import sys, taskorder; taskorder.audit_runs(sys.argv[1]).verdict; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "False"


@pytest.mark.parametrize("marks", [{"State": "crashed", "forgetting": 0.0}, {"forgetting": "diverged"}])
def test_a_word_can_mark_a_failed_run(marks):
    runs = table().assign(State="finished").astype({"forgetting": object})
    runs.loc[15:, list(marks)] = list(marks.values())
    report = to.audit_runs(runs.astype(str))
    assert report.best == ORDERS[0] and "3 of 18 runs failed" in report.verdict


@pytest.mark.parametrize("setting", ["config.lr", "params.learning_rate", "max_steps"])
def test_a_trackers_settings_are_other_learners(setting):
    first, second = table(), table(level=0.5, seed=1)
    runs = pd.concat([first.assign(**{setting: 1}), second.assign(**{setting: 2}, seed=second.seed + 3)])
    assert list(to.audit_runs(runs).summary.index) == [f"{setting}=1", f"{setting}=2"]
