"""Audits, rankings, plots, widgets and the command line hold for any score, in either direction."""

import json
from functools import partial
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytest import approx
from torch import nn

import taskorder as to
from taskorder.cli.main import main
from taskorder.plots import plot_orders
from taskorder.rankings import Ranking
from taskorder.widgets import distance_explorer, order_playground

SMALL = {"n_orders": 4, "n_seeds": 2, "n_jobs": 1}
# It would be a formula to matplotlib, a tag to a browser and a subscript to LaTeX.
AWKWARD = r"Error_rate <b> $\nope$"


def error_rate(logits, labels):
    return ((logits.flatten() > 0) != labels.flatten().bool()).double().mean()


def lines(unit=1.0):
    generator = torch.Generator().manual_seed(0)

    def split(slope, count):
        inputs = torch.randn(count, 2, generator=generator)
        return inputs, unit * inputs @ torch.tensor(slope)

    slopes = {"north": [30.0, 5.0], "south": [20.0, -10.0], "east": [-5.0, 25.0]}
    return [to.Task(name, split(slope, 200), split(slope, 50)) for name, slope in slopes.items()]


def zero_line():
    model = nn.Linear(2, 1)
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return model


def texts():
    generator = torch.Generator().manual_seed(0)

    def split(step, count):
        tokens = (torch.randint(11, (count, 1), generator=generator) + step * torch.arange(6)) % 11
        return tokens, tokens

    return [to.Task(f"by {step}", split(step, 100), split(step, 20)) for step in (1, 2, 3)]


def bigrams():
    return nn.Sequential(nn.Embedding(11, 8), nn.Linear(8, 11))


REGRESSION = to.Learner(zero_line, problem="regression", steps=20, lr=0.03, batch_size=16)
LANGUAGE = to.Learner(bigrams, problem="language", steps=20, lr=0.5, batch_size=16)
CLASSIFIER = to.Learner(partial(to.relu_net, width=8), steps=20, lr=0.05, batch_size=32)
BY_ERROR = CLASSIFIER.replace(metric=to.Metric(AWKWARD, error_rate, higher_is_better=False))
GRATINGS = to.grating_tasks(3, n_train=200, n_val=64)  # so that 1 − accuracy is exact


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def ranked(learner, tasks):
    learners = {"idle": learner.replace(lr=learner.lr / 100), "keen": learner}
    return to.audit(learners, tasks, [task.name for task in tasks], **SMALL)


@pytest.fixture(scope="module")
def by_accuracy():
    return ranked(CLASSIFIER, GRATINGS)


@pytest.fixture(scope="module")
def by_error():
    return ranked(BY_ERROR, GRATINGS)


@pytest.fixture(scope="module")
def by_rmse():
    return ranked(REGRESSION, lines())


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def test_an_audit_by_error_rate_mirrors_one_by_accuracy(by_accuracy, by_error):
    right, wrong = by_accuracy.audits["keen"], by_error.audits["keen"]
    assert right.runs.forgetting.nunique() > 2 and right.disparity.min() > 0
    assert list(wrong.runs.forgetting) == approx(list(right.runs.forgetting))
    assert (wrong.best, wrong.typical, wrong.worst) == (right.best, right.typical, right.worst)
    assert list(wrong.variance.index) == ["forgetting", f"average_{AWKWARD}"]
    assert wrong.variance.to_numpy() == approx(right.variance.to_numpy())
    assert list(wrong.orders[f"average_{AWKWARD}"]) == approx(list(1 - right.orders.average_accuracy))
    assert wrong.disparity.to_dict() == approx(right.disparity.to_dict())
    assert list(wrong.position_effect) == approx(list(-right.position_effect))
    assert list(wrong.standing.estimate) == approx(list(right.standing.estimate * [1, -1, 1]))
    assert wrong.verdict == right.verdict.replace("accuracy", AWKWARD)


def test_a_ranking_by_error_rate_mirrors_one_by_accuracy(by_accuracy, by_error):
    assert list(by_error.summary.index) == list(by_accuracy.summary.index) == ["keen", "idle"]
    assert_frame_equal(by_error.pairs, by_accuracy.pairs)
    assert_frame_equal(by_error.by_order, 1 - by_accuracy.by_order)
    right, wrong = (", ".join(map("{:.3f}".format, each.by_order.mean())) for each in (by_accuracy, by_error))
    mirrored = by_accuracy.verdict.replace("accuracy", f"{AWKWARD} (lower is better)").replace(right, wrong)
    assert by_error.verdict == mirrored


def test_the_lowest_rmse_ranks_first(by_rmse):
    means = by_rmse.runs.groupby("learner").average_rmse.mean()
    assert by_rmse.metric == "average_rmse" and list(by_rmse.summary.index) == list(means.sort_values().index)
    assert by_rmse.pairs.lead[0] == approx(means.max() - means.min())


def test_a_metrics_name_stays_text_and_shows_its_direction(by_error):
    audit, label = by_error.audits["keen"], f"{AWKWARD} (lower is better)"
    assert drawn(by_error.plot()).get_ylabel() == f"average {label}"
    assert drawn(plot_orders(audit.runs)).get_ylabel() == f"average {label}"
    assert drawn(audit.plot()).get_xlabel() == f"forgetting, in {AWKWARD}"
    assert drawn(to.train(BY_ERROR, GRATINGS).plot()).get_ylabel() == f"validation {label}"
    for page in (audit.to_html().split("base64")[0], by_error._repr_html_()):
        assert "<b>" not in page and "(lower is better)" in page and "accuracy" not in page
    assert r"Error\_rate \textless{}b\textgreater{} \$\textbackslash{}nope\$ (lower" in audit.to_latex()


@pytest.mark.parametrize(
    ("name", "needs_direction"), [("by_accuracy", False), ("by_rmse", False), ("by_error", True)]
)
def test_a_saved_ranking_reads_back(name, needs_direction, request, tmp_path):
    ranking = request.getfixturevalue(name)
    header = ranking.to_csv(tmp_path / "runs.csv").splitlines()[0]
    assert ("higher_is_better" in header.split(",")) == needs_direction
    again = to.audit_runs(tmp_path / "runs.csv")
    assert again.verdict == ranking.verdict and again.to_csv() == ranking.to_csv()
    assert_frame_equal(again.pairs, ranking.pairs)


def test_the_runs_own_tables_keep_the_direction(by_error):
    runs = by_error.runs.copy()
    runs.attrs = {}
    assert to.audit_runs(runs).verdict == by_error.verdict


def test_an_unknown_direction_is_never_guessed(by_error):
    runs = by_error.runs.drop(columns=AWKWARD)
    runs.attrs = {}
    with pytest.warns(UserWarning, match="isn't known whether .* ranked by forgetting"):
        assert to.audit_runs(runs).verdict.startswith("By forgetting, the means run: idle, keen")
    alone = to.audit_runs(runs[runs.learner == "keen"])  # whose statistics don't need one
    assert_frame_equal(alone.variance, by_error.audits["keen"].variance)
    assert "higher_is_better" not in alone.to_csv()
    assert list(to.audit_runs(runs.assign(higher_is_better="TRUE")).summary.index) == ["idle", "keen"]
    with pytest.raises(ValueError, match="must hold True or False, not 'down'"):
        to.audit_runs(runs.assign(higher_is_better="down"))
    with pytest.raises(ValueError, match="different metrics"):
        to.audit_runs(by_error.runs.assign(higher_is_better=True))


def test_a_built_in_name_with_the_other_direction_survives_a_file(by_rmse, tmp_path):
    runs = by_rmse.runs.drop(columns="rmse").assign(higher_is_better=True)
    runs.attrs = {}
    to.audit_runs(runs).to_csv(tmp_path / "runs.csv")
    assert list(to.audit_runs(tmp_path / "runs.csv").summary.index) == list(by_rmse.summary.index)[::-1]


def test_other_averages_dont_displace_accuracy(by_accuracy, tmp_path):
    runs = by_accuracy.runs.drop(columns="accuracy")
    runs.insert(0, "average_loss", np.arange(len(runs)))
    runs.assign(order=runs.order.map(" → ".join), average_wait="long").to_csv(tmp_path / "runs.csv")
    for source in (runs, tmp_path / "runs.csv"):
        assert_frame_equal(to.audit_runs(source).summary, by_accuracy.summary)
    with pytest.warns(UserWarning, match="Only forgetting is audited"):
        assert to.audit_runs(runs.rename(columns={"average_accuracy": "average_f1"})).metric == "forgetting"


def test_learners_with_different_metrics_are_refused_before_training(by_accuracy, by_rmse, tmp_path):
    with pytest.raises(ValueError, match="different metrics"):
        to.audit({"a": CLASSIFIER, "b": BY_ERROR}, GRATINGS, store=tmp_path / "store", **SMALL)
    assert not (tmp_path / "store").exists()
    with pytest.raises(ValueError, match="'a' has accuracy, 'b' has rmse"):
        Ranking({"a": by_accuracy.audits["keen"], "b": by_rmse.audits["keen"]})


def test_a_store_of_two_metrics_is_audited_one_at_a_time(tmp_path):
    reports = [to.audit(learner, GRATINGS, store=tmp_path, **SMALL) for learner in (CLASSIFIER, BY_ERROR)]
    runs = to.read_store(tmp_path)
    for table in (runs, runs.drop(columns=["accuracy", AWKWARD])):
        with pytest.raises(ValueError, match="different metrics"):
            to.audit_runs(table)
    for report, name in zip(reports, ["accuracy", AWKWARD], strict=True):
        again = to.audit_runs(runs.dropna(subset=f"average_{name}"))
        assert_frame_equal(again.variance, report.variance)
        assert again.disparity.to_dict() == approx(report.disparity.to_dict())
    assert "(lower is better)" in again._repr_html_()


def test_a_bare_torchmetric_keeps_its_direction_and_stands_for_accuracy(by_accuracy, tmp_path):
    metrics = pytest.importorskip("torchmetrics.classification")
    ranking = ranked(CLASSIFIER.replace(metric=metrics.BinaryHammingDistance()), GRATINGS)
    assert ranking.metric == "average_binary_hamming_distance"
    assert_frame_equal(ranking.pairs, by_accuracy.pairs, atol=1e-5)
    audit = ranking.audits["keen"]
    assert list(audit.orders.average_accuracy) == list(audit.orders[ranking.metric])
    assert "accuracy" not in audit._repr_html_() + audit.to_latex() + ranking._repr_html_()
    ranking.to_csv(tmp_path / "runs.csv")
    assert to.audit_runs(tmp_path / "runs.csv").verdict == ranking.verdict


def test_small_units_are_not_rounded_to_zero():
    tasks = lines(unit=1e-6)
    report = to.audit(REGRESSION, tasks, **SMALL)
    worst = report.orders.forgetting.max()
    assert 1e-5 < worst < 1e-4
    assert f"{worst:.7f}" in report.verdict and f"{worst:.7f}" in report.to_latex()
    run = to.train(REGRESSION, tasks)
    assert f"rmse {run.average:.7f}" in run.plot().get_title()


def test_perplexity_stands_beside_a_language_models_loss_only():
    (right,) = drawn(to.train(LANGUAGE, texts()).plot()).child_axes
    shown = [float(label.get_text()) for label in right.get_yticklabels()]
    assert right.get_ylabel() == "perplexity" and shown == approx(np.exp(right.get_yticks()), rel=1e-3)
    ranking = ranked(LANGUAGE, texts())
    perplexity = np.exp(ranking.audits["keen"].orders.average_loss[0])
    assert f"<td>{perplexity:.3g}</td>" in ranking.audits["keen"]._repr_html_()
    assert "perplexity" in ranking._repr_html_()

    other = CLASSIFIER.replace(metric=to.Metric("loss", error_rate, higher_is_better=False))
    assert not to.train(other, GRATINGS).plot().child_axes
    assert "perplexity" not in to.audit(other, GRATINGS, **SMALL)._repr_html_()


@pytest.mark.parametrize(
    ("learner", "tasks", "name"), [(REGRESSION, lines, "rmse"), (LANGUAGE, texts, "loss")]
)
def test_plans_and_widgets_are_in_the_learners_metric(learner, tasks, name):
    tasks = tasks()
    plan = to.choose_order(learner, tasks, n_jobs=1)
    ax = drawn(plan.plot())
    assert ax.get_ylabel() == f"average {name} (lower is better)" and "lower is better" in plan._repr_html_()
    assert list(ax.lines[1].get_ydata()) == [plan.predicted.loc["chosen", f"average_{name}"]]

    playground = order_playground(learner, tasks, plan=plan)
    playground.buttons["Train"].click()
    run = to.train(learner, tasks, playground.value)
    (row,) = playground.runs[playground.runs.order.map(run.order.__eq__)].to_dict("records")
    assert (row["forgetting"], row[f"average_{name}"]) == approx((run.forgetting, run.average))
    falls = plan.predict(permutations(plan.order)).set_index("order").forgetting.to_dict()
    better = sum(fall < falls[run.order] - 1e-6 for fall in falls.values())
    readout = str(playground.children[-1].scene["facts"])
    assert f"{better} of all 6" in readout and "lower is better" in readout and "accuracy" not in readout

    explorer = distance_explorer(learner, tasks, n_jobs=1)
    for measure in ("curvature", "transfer", "cka", "gradient"):
        explorer.measure.value = measure
        assert not explorer.children[-1].scene["error"] and np.isfinite(explorer.value.length)


def test_the_playground_refuses_a_plan_in_another_metric():
    with pytest.raises(ValueError, match="plan predicts accuracy, but the learner scores Error"):
        order_playground(BY_ERROR, GRATINGS, plan=to.choose_order(CLASSIFIER, GRATINGS, n_jobs=1))


def test_the_command_reads_a_table_of_errors(tmp_path, capsys):
    path = str(tmp_path / "errors.csv")
    pd.DataFrame([[20, 150], [50, 10]], ["a", "b"], ["a", "b"]).to_csv(path)
    for flags, name, fall in [
        (["--metric", "rmse"], "rmse", 30),
        (["--metric", "mae", "--better", "lower"], "mae", 30),
        (["--metric", "reward", "--better", "higher"], "reward", -30),
    ]:
        assert main(["metrics", path, "--json", *flags]) == 0
        wanted = {f"average_{name}": 30, "forgetting": fall, "backward_transfer": -fall}
        assert json.loads(capsys.readouterr().out) == wanted
    for flags, cause in [
        ([], "with --metric"),
        (["--metric", "mae"], "--better lower"),
        (["--better", "lower"], "Name the score"),
    ]:
        assert main(["metrics", path, *flags]) == 2 and cause in capsys.readouterr().err
