"""Tables of scores in other layouts. Each holds a run that forgets 0.3 and ends with an average of 0.7."""

import json
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import taskorder as to
from taskorder.cli.main import main

ORDER = ["news", "wiki", "ads"]
CELLS = np.array([[0.9, 0.25, 0.25], [0.7, 0.9, 0.25], [0.5, 0.7, 0.9]])
SORTED = pd.DataFrame(CELLS, columns=ORDER).sort_index(axis=1)
AFTER = SORTED.set_axis([f"after {task}" for task in ORDER])
UNTRAINED = pd.DataFrame(0.2, ["base model"], SORTED.columns)
LAYOUTS = {
    "after": AFTER,
    "transposed": AFTER.T,
    "numbered backwards": SORTED.set_axis(["1-news", "2-wiki", "3-ads"])[::-1],
    "growing labels": SORTED.set_axis(["news", "news+wiki", "news+wiki+ads"]),
    "suffixes": AFTER.add_suffix("_accuracy"),
    "notes": AFTER.assign(remark=["", "rerun, lr 0.1", ""], who="lab"),
    "a column of tasks": SORTED.assign(stage=[1, 2, 3], task=ORDER)[::-1].set_index("stage"),
    "everything": pd.concat([UNTRAINED, AFTER]).assign(mmlu=0.4, Mean=0.5, notes="fine"),
    "stage 0": pd.concat([UNTRAINED, SORTED])[ORDER].set_axis(pd.Index([0, 1, 2, 3], name="stage")),
    "numbered tasks": pd.DataFrame(CELLS, pd.Index([1, 2, 3], name="stage"), [3, 1, 2]),
    "numbered rows": SORTED.set_axis(["T1", "T2", "T3"], axis=1).set_axis(
        [f"after task {n}" for n in (2, 3, 1)]
    ),
    "zeros": SORTED.replace(0.25, 0),
}


@pytest.fixture
def metrics(tmp_path, capsys):
    def call(table, *flags, name="scores.csv", title=""):
        (tmp_path / name).write_text(title + table.to_csv())
        status = main(["metrics", str(tmp_path / name), "--json", *flags])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return call


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("table", LAYOUTS.values(), ids=LAYOUTS)
def test_labels_show_which_cell_is_which(table, metrics):
    assert (to.forgetting(table), to.average_accuracy(table)) == approx((0.3, 0.7))
    assert metrics(table)["forgetting"] == approx(0.3)


def test_the_command_keeps_the_untrained_row_and_a_benchmark(metrics):
    result = metrics(LAYOUTS["everything"])
    assert result["initial_accuracy"]["wiki"] == 0.2 and result["watched"]["ads"] == {"mmlu": 0.4}


@pytest.mark.parametrize(
    "table",
    [SORTED, SORTED.assign(mmlu=0.4), SORTED.set_axis(ORDER).sort_index().rename_axis(columns="tested")],
    ids=["sorted columns", "a further column", "pivot"],
)
def test_an_order_in_doubt_is_asked_for(table):
    with pytest.raises(ValueError, match="order="):
        to.forgetting(table)
    assert to.forgetting(table, order=ORDER) == approx(0.3)


def test_the_command_takes_the_order(metrics):
    assert "--order" in metrics(SORTED) and metrics(SORTED, "--order", *ORDER)["forgetting"] == approx(0.3)


def test_zeros_that_could_be_scores_or_padding_are_refused():
    with pytest.raises(ValueError, match="total forgetting"):
        to.forgetting([[0.9, 0.1, 0.1], [0, 0.9, 0.1], [0, 0, 0.9]])
    with pytest.raises(ValueError, match="wasn't evaluated"):
        to.forward_transfer(np.tril(CELLS), [0.25] * 3)
    assert to.forgetting(np.tril(CELLS).T) == approx(0.3)


BY_NUMBER = CELLS[:, [1, 2, 0]]  # tasks 0, 1 and 2, trained in the order 2, 0, 1


def trained(table, **options):
    return to.train_orders(
        to.External(lambda *_: table, version=1), [0, 1, 2], [[2, 0, 1]], progress=False, **options
    )


@pytest.mark.parametrize(
    "table",
    [
        CELLS,
        pd.DataFrame(CELLS, columns=[2, 0, 1]),
        pd.DataFrame(BY_NUMBER).rename_axis(index="stage", columns="task"),
        pd.DataFrame(BY_NUMBER).replace(0.25, np.nan),
        pd.DataFrame(np.tril(CELLS)),
        [dict(enumerate(row)) for row in BY_NUMBER],
    ],
    ids=["array", "in order", "pivot", "padded names", "padded positions", "dictionaries"],
)
def test_numbered_tasks(table):
    assert trained(table).forgetting[0] == approx(0.3)


def test_columns_that_could_be_tasks_or_positions_are_refused():
    with pytest.raises(ValueError, match="or positions"):
        trained(pd.DataFrame(BY_NUMBER))


def test_numbered_columns_are_not_taken_for_the_order_against_their_scores():
    table = pd.DataFrame({number + 1: column for number, column in enumerate(BY_NUMBER.T)})
    for numbered in (table, pd.DataFrame(BY_NUMBER)):
        with pytest.raises(ValueError, match="order="):
            to.forgetting(numbered)
    assert to.forgetting(table, order=[3, 1, 2]) == approx(0.3)


@pytest.mark.filterwarnings("ignore")
def test_a_matrix_that_stops_early_keeps_its_row():
    table = pd.DataFrame(
        {"order": [ORDER] * 2, "seed": [0, 1], "accuracy": [CELLS.tolist(), CELLS[:2].tolist()]}
    )
    assert list(to.audit_runs(table).runs.forgetting) == approx([0.3, np.nan], nan_ok=True)


def test_a_trainers_untrained_row_and_benchmark_are_kept_and_stored(tmp_path):
    rows = [dict(enumerate(row)) | {"mmlu": 0.4} for row in [[0.1, 0.2, 0.3], *BY_NUMBER]]
    for runs in (trained(rows, store=tmp_path), trained(rows, store=tmp_path), to.read_store(tmp_path)):
        assert list(runs.accuracy[0]) == ["2", "0", "1", "mmlu"] and runs.forgetting[0] == approx(0.3)
        assert to.forward_transfer(runs.accuracy[0], runs.initial_accuracy[0]) == approx(0.1)


def long_form(stages):
    scores = pd.concat([UNTRAINED, SORTED]).assign(mmlu=[0.6, 0.5, 0.4, 0.3], stage=stages)
    return scores.melt("stage", var_name="task", value_name="accuracy").assign(order="news > wiki > ads")


@pytest.mark.parametrize("stages", [[0, 1, 2, 3], [-1, 0, 1, 2], ["untrained", *AFTER.index]])
def test_long_form_keeps_the_untrained_row_and_a_benchmark(stages):
    (run,) = to.audit_runs(long_form(stages)).runs.itertuples()
    assert (run.forgetting, run.average_accuracy) == approx((0.3, 0.7))
    assert list(run.accuracy["mmlu"]) == [0.5, 0.4, 0.3] and run.initial_accuracy["mmlu"] == 0.6


def test_a_saved_report_gives_back_the_untrained_row_and_a_benchmark():
    saved = {"order": "news → wiki → ads", "forgetting": 0.3, "average_accuracy": 0.7}
    saved["score_table"] = json.dumps(CELLS.tolist())
    saved["watched_scores"] = json.dumps({"mmlu": [0.5, 0.4, 0.3]})
    saved["initial_scores"] = json.dumps({"news": 0.2, "mmlu": 0.6})
    (run,) = to.audit_runs(pd.DataFrame([saved])).runs.itertuples()
    assert list(run.accuracy["mmlu"]) == [0.5, 0.4, 0.3] and run.initial_accuracy["mmlu"] == 0.6


def test_long_form_never_mixes_two_splits():
    table = long_form([0, 1, 2, 3])
    with pytest.raises(ValueError, match="'split'"):
        to.audit_runs(table.assign(split=np.where(table.stage == 3, "test", "val")))


@pytest.mark.parametrize("column", ["buffer_size", "method"])
def test_other_settings_are_not_pooled_as_seeds(column):
    rows = [
        {
            "order": order,
            "seed": seed,
            column: 200 if seed < 2 else 500,
            "forgetting": seed / 10 + len(order) / 100,
        }
        for order in ("a > b", "b -> a")
        for seed in range(4)
    ]
    assert [len(audit.runs) for audit in to.audit_runs(pd.DataFrame(rows)).audits.values()] == [4, 4]


def pivoted(cells):
    long = pd.DataFrame(cells, pd.Index(ORDER, name="after"), pd.Index(ORDER, name="task")).stack()
    return long.rename("score").reset_index().pivot(index="after", columns="task", values="score")


@pytest.mark.parametrize("metric", [to.forgetting, to.average_accuracy])
@pytest.mark.parametrize("rows", ["after", "trained_on"])
def test_a_pivot_that_is_sorted_by_name_needs_its_order(metric, rows):
    table = pivoted(CELLS).rename_axis(index=rows)
    with pytest.raises(ValueError, match="order="):
        metric(table)
    assert metric(table, order=ORDER) == approx(metric(CELLS))


def test_sorted_tasks_are_read_where_the_order_is_known():
    assert to.forgetting(pivoted(np.tril(CELLS))) == approx(0.3)
    by_hand = pd.DataFrame(CELLS, pd.Index([*"abc"], name="after"), pd.Index([*"abc"], name="task"))
    assert to.forgetting(by_hand) == approx(0.3)
    unlikely = pivoted(CELLS).to_numpy()
    runs = to.train_orders(to.External(lambda order, seed: unlikely), [*"abc"], [[*"abc"]], n_jobs=1)
    assert to.average_accuracy(runs.accuracy[0]) == approx(unlikely[-1].mean())


@pytest.mark.parametrize("names", [[0, 1, 2], [1, 2, 3], ["0", "1", "2"]])
@pytest.mark.parametrize("rows_are_tasks", [False, True])
def test_numbered_rows_may_be_tasks_or_stages(names, rows_are_tasks):
    def run(order, seed):
        table = pd.DataFrame(0.0, names, names)
        table.loc[list(order) if rows_are_tasks else names, list(order)] = CELLS
        return table

    runs = to.train_orders(to.External(run), names, [names[2:] + names[:2]], n_jobs=1)
    assert (runs.forgetting[0], runs.average_accuracy[0]) == approx((0.3, 0.7))


def test_a_pivot_that_was_saved_as_a_file_needs_its_order(tmp_path, capsys):
    pivoted(CELLS).to_csv(file := tmp_path / "scores.csv")
    saved = pd.read_csv(file, index_col=0)
    with pytest.raises(ValueError, match="order="):
        to.forgetting(saved)
    assert to.forgetting(saved, order=ORDER) == approx(0.3)
    assert main(["metrics", str(file)]) != 0 and "--order" in capsys.readouterr().err
    assert to.forgetting(pd.DataFrame(CELLS, [*"abc"], [*"abc"])) == approx(0.3)


def test_a_swept_column_of_any_name_tells_learners_apart():
    rows = [
        {
            "order": order,
            "rank (r)": rank,
            "repeat": repeat,
            "forgetting": rank / 20 + repeat / 90 + len(order) / 99,
        }
        for order in ("a > b", "b -> a")
        for rank in (4, 8)
        for repeat in range(3)
    ]
    audits = to.audit_runs(pd.DataFrame(rows).drop(columns="repeat")).audits
    assert {name: len(audit.runs) for name, audit in audits.items()} == {"rank (r)=4": 6, "rank (r)=8": 6}
    assert len(to.audit_runs(pd.DataFrame(rows[:3] + rows[6:9])).runs) == 6


@pytest.mark.parametrize("unit", [1, 100])
def test_percentages_give_fractions_and_other_scores_keep_their_units(unit, metrics):
    result = metrics((unit * AFTER.replace(0.25, 0.004)).assign(mmlu=0.4), name="acc.csv")
    assert (result["forgetting"], result["average_accuracy"]) == approx((0.3, 0.7))
    assert result["watched"]["ads"] == {"mmlu": 0.4}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (AFTER * [100, 1, 100], "column 'news' may hold fractions"),
        (AFTER.mul([100, 100, 1], axis=0), "row 'ads' may hold fractions"),
        (AFTER.replace(0.9, 1.0000001), "up to 1.0000001"),
        (4 - 3 * AFTER, "--metric"),
    ],
    ids=["a task in fractions", "a stage in fractions", "rounding", "losses"],
)
def test_values_that_may_not_be_percentages_are_refused(table, cause, metrics):
    assert cause in metrics(table, "--metric", "accuracy")


SEEN = pd.DataFrame(np.where(np.tri(3), 100 * CELLS, np.nan), ORDER, ORDER)


@pytest.mark.parametrize(
    ("table", "flags", "file"),
    [
        (SEEN, ["--metric", "accuracy"], {}),
        (SEEN, [], {"name": "val_acc.csv"}),
        (SEEN, [], {"title": "Test accuracy\n"}),
        (SEEN.rename_axis("Accuracy (%)"), [], {}),
        (SEEN.add_suffix("_acc"), [], {}),
        (SEEN.map("{:.0f}%".format, na_action="ignore"), [], {}),
        (100 * AFTER, [], {"name": "focal_loss_acc.csv"}),
    ],
    ids=["flag", "file name", "title", "corner", "headings", "signs", "training raises each score"],
)
def test_percentages_are_read_where_they_are_known_to_be_accuracies(table, flags, file, metrics):
    result = metrics(table, *flags, **file)
    assert (result["forgetting"], result["average_accuracy"]) == approx((0.3, 0.7))


@pytest.mark.parametrize(
    ("unit", "table", "file"),
    [
        (100, 100 - 100 * AFTER, {}),
        (100, 100 - SEEN, {}),
        (100, (100 - SEEN).fillna(0), {}),
        (100, (100 - SEEN).assign(mmlu_acc=40), {}),
        (100, 100 - SEEN, {"name": "accuracy.csv", "title": "Error (%)\n"}),
        (1, 1 - SEEN / 100, {"name": "val_loss.csv"}),
        (1, 1 - AFTER, {}),
    ],
    ids=["full", "triangle", "zeros", "a watched accuracy", "two names", "small", "small and unnamed"],
)
def test_losses_are_never_taken_for_accuracies(unit, table, file, metrics):
    assert "--metric loss" in metrics(table, **file)
    result = metrics(table, "--metric", "loss", **file)
    assert (result["forgetting"], result["average_loss"]) == approx((0.3 * unit, 0.3 * unit))


@pytest.mark.parametrize("file", [{}, {"name": "psnr.csv"}, {"title": "Mean episode reward\n"}])
def test_another_score_that_rises_is_not_taken_for_percentages(file, metrics):
    assert "--metric" in metrics(40 * AFTER, **file)
    result = metrics(40 * AFTER, "--metric", "gain", "--better", "higher", **file)
    assert (result["forgetting"], result["average_gain"]) == approx((12, 28))


def test_a_long_table_names_the_first_row_that_holds_no_number():
    cells = [(1, "a", "90%"), (2, "a", "50%"), (2, "b", "90%")]
    rows = [("a > b", seed, *cell) for seed in range(3) for cell in cells]
    runs = pd.DataFrame(rows, columns=["order", "seed", "stage", "task", "accuracy"])
    assert to.audit_runs(runs).runs.forgetting.tolist() == approx([0.4] * 3)
    runs.loc[[5, 7], "accuracy"] = "#DIV/0!"
    with pytest.raises(ValueError, match="Row 6, column 'accuracy' holds '#DIV/0!'"):
        to.audit_runs(runs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("title", ["", "Results of May\n"])
def test_a_long_file_gives_each_run_its_own_metrics(encoding, title, tmp_path):
    rng = np.random.default_rng(0)
    runs = {
        (order, seed): rng.random((3, 3)) for order in permutations(["café", "b", "c"]) for seed in (0, 1)
    }
    rows = [
        (" > ".join(order), seed, stage + 1, order[task], score)
        for (order, seed), cells in runs.items()
        for (stage, task), score in np.ndenumerate(cells)
    ]
    table = pd.DataFrame(rows, columns=["order", "seed", "stage", "task", "accuracy"])
    text = title + table.sample(frac=1, random_state=0).to_csv(index=False)
    (file := tmp_path / "runs.csv").write_text(text, encoding)
    read = to.audit_runs(file).runs
    assert len(read) == len(runs)
    for run in read.itertuples():
        cells = runs[run.order, int(run.seed)]
        falls = cells[:2, 0].max() - cells[2, 0], cells[1, 1] - cells[2, 1]
        assert np.array_equal(run.accuracy, cells) and run.forgetting == approx(np.mean(falls))


@pytest.mark.parametrize("as_file", [True, False])
def test_a_long_table_keeps_each_runs_own_further_cells(as_file, tmp_path):
    rows = []
    for seed, extra in enumerate([{}, {"mmlu": 0.4, "Mean": 0.5}, {"007": 0.1}]):
        for stage, scores in enumerate(CELLS + seed / 100, 1):
            cells = dict(zip(ORDER, scores, strict=True)) | extra
            rows += [(" > ".join(ORDER), seed, stage, task, score) for task, score in cells.items()]
    rows.append((" > ".join(ORDER), 1, 0, "mmlu", 0.6))
    table = pd.DataFrame(rows, columns=["order", "seed", "stage", "task", "accuracy"])
    table.to_csv(file := tmp_path / "runs.csv", index=False)
    runs = to.audit_runs(file if as_file else table).runs
    assert [list(scores.columns[3:]) for scores in runs.accuracy] == [[], ["mmlu"], ["007"]]
    assert list(runs.average_accuracy) == approx([0.7, 0.71, 0.72])
    assert list(runs.forgetting) == approx([0.3] * 3)
    assert runs.initial_accuracy[1]["mmlu"] == 0.6 and runs.initial_accuracy.isna().sum() == 2
