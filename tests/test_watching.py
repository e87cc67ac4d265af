"""Watched tasks, a start and joint training in studies of many orders, whoever trained them."""

import json
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx
from scipy import stats
from torch import nn

import taskorder as to
from taskorder.cli.main import main

OLD, *NEW, BENCH = to.grating_tasks(4, n_train=80, n_val=60, size=4)
ORDERS = [("G1", "G2"), ("G2", "G1")]
SMALL = {"n_seeds": 2, "n_jobs": 1}


def net():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 1))


LEARNER = to.Learner(net, steps=12, lr=0.05, optimizer=torch.optim.Adam, threads=1)


def accuracy(model, task):
    inputs, labels = task.val
    return ((model(inputs)[:, 0] > 0) == labels).double().mean().item()


@pytest.fixture(scope="module")
def earlier():
    return to.train(LEARNER, [OLD])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("score_untrained", [True, False])
def test_falls_and_the_average_are_those_of_the_models_themselves(earlier, score_untrained):
    runs = to.train_orders(
        LEARNER, NEW, ORDERS, start=earlier, watch=[OLD, BENCH], score_untrained=score_untrained
    )
    for row in runs.itertuples():
        run = to.train(LEARNER, NEW, row.order, start=earlier)
        assert row.fall_on_G0 == approx(accuracy(earlier.model, OLD) - accuracy(run.model, OLD))
        assert row.score_on_G3 == approx(accuracy(run.model, BENCH))
        assert row.average_accuracy == approx(np.mean([accuracy(run.model, task) for task in [OLD, *NEW]]))
        assert row.new_task_average == approx(np.mean([accuracy(run.model, task) for task in NEW]))
        assert row.forgetting == approx(run.forgetting)


def test_watching_changes_no_other_number():
    plain = to.train_orders(LEARNER, NEW, ORDERS)
    watched = to.train_orders(LEARNER, [*NEW, BENCH], ORDERS, watch="G3")
    assert list(plain) == ["order", "seed", "average_accuracy", "forgetting", "accuracy"] == list(watched)[:5]
    assert plain.iloc[:, :4].equals(watched.iloc[:, :4])


def test_a_store_keeps_the_falls_and_never_gives_the_new_tasks_score_as_the_average(earlier, tmp_path):
    options = {"start": earlier, "seeds": [0, 1], "store": tmp_path}
    runs = to.train_orders(LEARNER, NEW, ORDERS, watch=[OLD], **options)
    columns = ["average_accuracy", "new_task_average", "fall_on_G0"]
    assert to.train_orders(LEARNER, NEW, ORDERS, watch=[OLD], **options)[columns].equals(runs[columns])
    assert to.read_store(tmp_path)[columns].equals(runs[columns])
    to.train_orders(LEARNER, NEW, ORDERS, **options)
    stored = to.read_store(tmp_path)
    assert stored.average_accuracy.isna().sum() == 4 and stored.new_task_average.notna().all()


def test_without_the_earlier_tasks_there_is_no_average(earlier):
    ranking = to.audit({"fast": LEARNER, "slow": LEARNER.replace(lr=1e-4)}, NEW, start=earlier, **SMALL)
    assert ranking.metric == "new_task_average" and ranking.runs.average_accuracy.isna().all()
    assert "average isn't known" in ranking.verdict and "Average accuracy" not in ranking.to_latex()
    with pytest.raises(ValueError, match="Pass them as watch="):
        to.audit(LEARNER, NEW, start=earlier, metric="average")


def test_joint_training_is_a_reference_and_enters_no_test(tmp_path):
    learners = {"plain": LEARNER, "replay": LEARNER.replace(method=to.Replay(5))}
    alone = to.audit(learners, NEW, **SMALL)
    ranking = to.audit(learners, NEW, joint=True, store=tmp_path, **SMALL)
    assert ranking.pairs.equals(alone.pairs) and ranking.summary.equals(alone.summary)
    assert ranking.anova.equals(alone.anova) and len(to.read_store(tmp_path)) == len(alone.runs)
    joint = np.mean([to.train_jointly(LEARNER, NEW, seed=seed).average for seed in set(ranking.runs.seed)])
    assert list(ranking.joint.average) == approx([joint, joint])
    assert list(ranking.joint.lead) == approx(list(joint - ranking.summary.average_accuracy))
    assert f"{joint:.3f}" in ranking.verdict and ranking.to_latex().count(f"${joint:.3f}$ &") == 2
    assert ranking.plot().lines[-1].get_ydata()[0] == approx(joint)


def test_a_saved_report_keeps_all_of_it(earlier, tmp_path):
    report = to.audit(LEARNER, NEW, start=earlier, watch=[OLD], joint=True, metric="fall_on_G0", **SMALL)
    assert report.best == report.runs.groupby("order").fall_on_G0.mean().idxmin()
    report.to_csv(tmp_path / "runs.csv")
    for again in (to.audit_runs(tmp_path / "runs.csv"), to.audit_runs(report.runs, metric="fall_on_G0")):
        assert (again.verdict, again.to_latex()) == (report.verdict, report.to_latex())
    assert "watched tasks" in report.to_html() and "joint training" in report._repr_html_()


def test_a_lead_has_its_interval_in_latex():
    scores = np.random.default_rng(0).normal([[0.8], [0.7]], 0.02, (2, 5))
    rows = [("ab"[i], "vwxyz"[order], 0, scores[i, order]) for i in range(2) for order in range(5)]
    ranking = to.audit_runs(pd.DataFrame(rows, columns=["learner", "order", "seed", "average_accuracy"]))
    low, high = stats.ttest_rel(*scores).confidence_interval()
    assert f"$[{low:+.3f}, {high:+.3f}]$" in ranking.to_latex()


def scores_after(done, seed):
    "The benchmark starts at 0.6, and ends at 0.3 if `a` is last, or else at 0.5."
    noise = np.random.default_rng([seed, ord(done[-1])]).normal(0, 1e-5)
    trained = {task: 0.9 if task == done[-1] else 0.7 + noise for task in done}
    return trained | {"mmlu": (0.3 if done[-1] == "a" else 0.5) + noise}


def whole(order, seed):
    return [scores_after(order[: stage + 1], seed) for stage in range(len(order))]


def step(task, previous, out, seed):
    done = (previous / "done").read_text() + task if previous else task
    (out / "done").write_text(done)
    return scores_after(done, seed)


def long_table(only=None):
    rows = [
        (" ".join(order), seed, stage, task, score)
        for order in permutations("ab")
        for seed in range(3)
        for stage, scores in enumerate([{"mmlu": 0.6}, *whole(order, seed)])
        for task, score in scores.items()
        if only in (None, task)
    ]
    return pd.DataFrame(rows, columns=["order", "seed", "stage", "task", "accuracy"])


def lm_eval_folders(root, only=None):
    for (order, seed, stage), rows in long_table(only).groupby(["order", "seed", "stage"]):
        folder = root / f"{order}/seed{seed}/{stage}-{['base', *order.split()][stage]}"
        folder.mkdir(parents=True)
        results = {row.task: {"acc,none": row.accuracy} for row in rows.itertuples()}
        (folder / "results.json").write_text(json.dumps({"results": results}))
    return root


def flat_table():
    final = long_table("mmlu").query("stage == 2").rename(columns={"accuracy": "mmlu"})
    return final[["order", "seed", "mmlu"]].assign(forgetting=0.2)


START = {"mmlu": 0.6}
SOURCES = {
    "run": lambda _: to.audit(to.External(whole), ["a", "b", "mmlu"], watch=START),
    "step": lambda root: to.audit(to.External(step=step), ["a", "b"], watch=START, store=root),
    "long": lambda _: to.audit_runs(long_table(), watch="mmlu"),
    "long, alone": lambda _: to.audit_runs(long_table("mmlu"), watch="mmlu"),
    "flat": lambda _: to.audit_runs(flat_table(), watch=START),
    "log": lambda root: to.audit_runs(to.read_log(lm_eval_folders(root), watch=["mmlu"])),
    "log, alone": lambda root: to.audit_runs(to.read_log(lm_eval_folders(root, "mmlu"), watch=["mmlu"])),
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_fall_by_order(source, tmp_path):
    report = SOURCES[source](tmp_path)
    assert list(report.watched.loc["mmlu"]) == approx([0.6, 0.4, 0.2], abs=1e-3)
    falls = dict(zip(report.orders.order, report.orders.fall_on_mmlu, strict=True))
    assert falls == approx({("a", "b"): 0.1, ("b", "a"): 0.3}, abs=1e-3)
    assert "fell by 0.200" in report.verdict and "0.300 (b → a), more than seed noise" in report.verdict
    drawn = [line.get_xdata() for ax in report.plot().figure.axes for line in ax.lines]
    assert any(sorted(each) == approx([0.1, 0.3], abs=1e-3) for each in drawn)
    if source == "step":
        assert to.read_store(tmp_path).fall_on_mmlu.mean() == approx(0.2, abs=1e-3)


def test_a_rising_loss_is_a_fall_and_an_unknown_start_gives_none():
    external = to.External(whole, metric="loss")
    assert to.audit(external, ["a", "b"], watch={"mmlu": 0.1}).watched.fall.item() == approx(0.3, abs=1e-3)
    report = to.audit(external, ["a", "b"], watch="mmlu")
    assert report.runs.fall_on_mmlu.isna().all() and "its final score ran from 0.300" in report.verdict


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: to.audit(to.External(whole), ["a", "b"], start="model.safetensors"), "in your trainer"),
        (lambda: to.audit(to.External(whole), ["a", "b"], joint=True), "joint_average"),
        (lambda: to.audit(to.External(whole), ["a", "b"], watch="arc"), "left out 'arc'"),
        (lambda: to.audit(to.External(step=step), ["a", "b"], watch="arc"), "left out 'arc'"),
        (lambda: to.audit(LEARNER, NEW, watch={"G0": 0.5}), "list of tasks"),
        (lambda: to.audit_runs(long_table(), watch="arc"), "The runs score 'mmlu'"),
        (lambda: to.audit_runs(long_table(), watch="a"), "trains 'a'"),
    ],
)
def test_what_cant_be_right_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_audit_command_watches(tmp_path, capsys):
    main(["audit", str(lm_eval_folders(tmp_path, "mmlu")), "--from-log", "--watch", "mmlu"])
    assert "fell by 0.200" in capsys.readouterr().out
    flat_table().to_csv(tmp_path / "runs.csv", index=False)
    main(["audit", str(tmp_path / "runs.csv"), "--watch", "mmlu=0.7"])
    assert "fell by 0.300" in capsys.readouterr().out
    flags = "--tasks 3 --size 4 --steps 3 --seeds 2 --jobs 1 --watch G0 --joint --json"
    main(["audit", "gratings", *flags.split()])
    result = json.loads(capsys.readouterr().out)
    assert "On 'G0'" in result["verdict"] and len(result["runs"]) == 4 and "lead" in result["joint"]


def test_a_search_from_a_start_leaves_no_false_average_in_the_store(earlier, tmp_path):
    to.choose_order(LEARNER, NEW, start=earlier, method="exhaustive", budget=4, store=tmp_path, n_jobs=1)
    stored = to.read_store(tmp_path)
    assert len(stored) and stored.average_accuracy.isna().all()
