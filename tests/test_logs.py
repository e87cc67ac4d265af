"""Other tools' logs. Unless a test says otherwise, each run forgets 0.3 and ends with an average of 0.7."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import taskorder as to

pytestmark = pytest.mark.filterwarnings("ignore:The run .* has no")
KEY = "Top1_Acc_Exp/eval_phase/{}_stream/Task000/Exp{:03}"
HEADER = "eval_exp,training_exp,eval_accuracy,eval_loss,forgetting\n"


def stages(order, fall=0.2, unseen=0.1):
    return [
        {task: 0.9 - fall * (stage - place) if stage >= place else unseen for place, task in enumerate(order)}
        for stage in range(len(order))
    ]


def evaluated(scores, stream="test"):
    return "".join(f"\t{KEY.format(stream, task)} = {score:.4f}\n" for task, score in sorted(scores.items()))


def text_log(order, fall=0.2, after=""):
    return "".join(
        f"-- >> Start of training phase << --\n-- Starting training on experience {task} (Task 0) --\n"
        f"{evaluated(dict.fromkeys(order, 0.33))}-- >> End of training phase << --\n{evaluated(scores)}{after}"
        for task, scores in zip(order, stages(order, fall), strict=True)
    )


def csv_log(order, fall=0.2):
    rows = zip(order, stages(order, fall), strict=True)
    return "".join(f"{task},{own},{scores[task]:.4f},1,0\n" for own, scores in rows for task in sorted(order))


def dictionaries(order, fall=0.2, unseen=0.1):
    return [
        {KEY.format("test", task): each[task] for task in sorted(order)}
        for each in stages(order, fall, unseen)
    ]


@pytest.fixture
def read(tmp_path):
    def call(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return to.read_log(tmp_path, **options)

    return call


def test_an_order_is_read_where_the_scores_show_it_and_otherwise_asked_for(read):
    assert read({"a.json": dictionaries([2, 0, 1], unseen=0)}).forgetting.item() == approx(0.3)
    with pytest.raises(ValueError, match="order="):
        read({"a.json": dictionaries([2, 0, 1])})
    assert read({}, order=[2, 0, 1]).forgetting.item() == approx(0.3)


RUNS = [([0, 1, 2], 0.2), ([2, 0, 1], 0.1), ([2, 0, 1], 0.3)]
UNTRAINED = evaluated({0: 0.05, 1: 0.06, 2: 0.07})


@pytest.mark.parametrize(
    "files",
    [
        {"log.txt": "".join(text_log(*run) for run in RUNS)},
        {"log.txt": 2 * "".join(text_log(*run) for run in RUNS)},
        {"log.txt": "".join(UNTRAINED + text_log(*run) for run in RUNS)},
        {"log.txt": "".join(2 * line for run in RUNS for line in text_log(*run).splitlines(keepends=True))},
        {"eval_results.csv": HEADER + "".join(csv_log(*run) for run in RUNS)},
        {"eval_results.csv": "".join(HEADER + csv_log(*run) for run in RUNS)},
        {
            "all.jsonl": "\n".join(
                json.dumps({"order": run[0], "results": dictionaries(*run)}) for run in RUNS
            )
        },
        {
            name: content
            for number, run in enumerate(RUNS)
            for name, content in {
                f"run{number}/log.txt": text_log(*run),
                f"run{number}/csvlogs/eval_results.csv": HEADER + csv_log(*run),
                f"run{number}/results.json": dictionaries(*run),
            }.items()
        },
    ],
    ids=["text", "appended", "untrained", "doubled lines", "csv", "joined csv", "jsonl", "three loggers"],
)
def test_each_run_counts_once(read, files):
    runs = read(files)
    assert list(runs.forgetting) == approx([0.3, 0.15, 0.45]) and "learner" not in runs
    assert list(runs.order) == [tuple(map(str, order)) for order, _ in RUNS]


def test_seeds_that_score_alike_are_two_runs(read):
    assert len(read({f"seed{seed}/log.txt": text_log([0, 1, 2]) for seed in (1, 2)})) == 2


def test_the_untrained_model_and_an_untrained_experience_are_kept(read):
    runs = read({"log.txt": UNTRAINED + text_log([2, 0, 1], after=evaluated({7: 0.4}))})
    assert runs.columns[-1] == "initial_accuracy" and runs.initial_accuracy[0]["2"] == 0.07
    assert list(runs.accuracy[0]) == ["2", "0", "1", "7"] and runs.average_accuracy[0] == approx(0.7)


def test_streams_never_overwrite_each_other(read):
    files = {"log.txt": text_log([0, 1, 2], after=evaluated({0: 0.25, 1: 0.25, 2: 0.25}, "valid"))}
    assert read(files).forgetting[0] == approx(0.3) and read(files, split="valid").average_accuracy[0] == 0.25
    both = zip(*(csv_log([0, 1], fall).splitlines(keepends=True) for fall in (0.2, 0.1)), strict=True)
    with pytest.raises(ValueError, match="more than once"):
        read({"other/eval_results.csv": HEADER + "".join(map("".join, both))})


def test_a_text_log_stands_for_a_csv_file_that_mixes_its_streams(read):
    rows = "".join(f"{task},{own},{score},1,0\n" for own in (0, 1) for score in (0.5, 0.6) for task in (0, 1))
    runs = read({"log.txt": text_log([0, 1]), "csvlogs/eval_results.csv": HEADER + rows})
    assert runs.forgetting.item() == approx(0.2)


def test_files_that_each_hold_several_orders_are_audited_together(read):
    files = {
        f"seed{n}.txt": text_log([0, 1, 2], n / 100) + text_log([2, 1, 0], 0.3 + n / 100) for n in (1, 2, 3)
    }
    assert to.audit_runs(read(files)).best == ("0", "1", "2")


def test_a_run_that_stopped_keeps_its_row_and_has_no_results(read):
    killed = text_log([0, 1, 2]).rsplit("-- >> End", 1)[0]
    runs = read({"log.txt": killed + text_log([1, 2, 0]) + text_log([2, 1])})
    assert list(runs.average_accuracy) == approx([np.nan, 0.7, np.nan], nan_ok=True)


def test_a_log_may_be_large(read):
    assert read({"log.txt": ("." * 99 + "\n") * 520_000 + text_log([0, 1, 2])}).forgetting[0] == approx(0.3)


def test_folders_name_learners_but_not_orders_or_seeds(read):
    files = {
        f"{method}/order{number}/seed{seed}.txt": text_log(order, fall + seed / 100)
        for method, fall in {"ewc": 0.1, "naive": 0.2}.items()
        for number, order in enumerate([[0, 1, 2], [2, 1, 0]])
        for seed in range(2)
    }
    assert read(files).groupby("learner").forgetting.min().to_dict() == approx({"ewc": 0.15, "naive": 0.3})


def test_mammoths_other_settings_are_other_learners(read):
    cells = {"accuracy_1_task1": 90.0, "accuracy_1_task2": 60.0, "accuracy_2_task2": 80.0}
    lines = [
        str(
            {"model": "der", "buffer_size": size, "lr": 0.1, "seed": seed, "conf_jobnum": f"{size}{seed}"}
            | cells
        )
        for size in (200, 5120)
        for seed in range(2)
    ]
    learners = read({"logs.pyd": "\n".join(lines)}).learner
    assert learners.value_counts().to_dict() == {"der, buffer_size=200": 2, "der, buffer_size=5120": 2}


def pycil_log(seed, groups, memory=2000):
    settings = {"init_cls": 20, "increment": 10, "model_name": "icarl", "memory_size": memory, "seed": seed}
    lines = [f"[trainer.py] => {key}: {value}" for key, value in settings.items()]
    lines.append(f"[data_manager.py] => {list(range(40))}")
    for stage in groups:
        scores = {f"{10 * group:02}-{10 * group + 9:02}": score for group, score in enumerate(stage)}
        lines.append(f"[trainer.py] => CNN: { {'total': sum(stage) / len(stage), **scores} }")
    return "\n".join(lines) + "\n"


def test_pycil_with_a_large_first_task_a_restart_and_a_failure(read):
    groups = [[90, 80], [70, 60, 90], [60, 50, 80, 70]]
    log = (
        pycil_log(1, groups[:1]) + pycil_log(1, groups) + pycil_log(2, groups[:2]) + pycil_log(1, groups, 500)
    )
    runs = read({"a.log": log})
    assert list(runs.forgetting) == approx([20, np.nan, 20], nan_ok=True) and runs.order.nunique() == 1
    assert list(runs.learner) == ["icarl, memory_size=2000"] * 2 + ["icarl, memory_size=500"]


STAGED = {
    "0-base": {"sciq": 0.3, "gsm8k": 0.2, "mmlu": 0.6},
    "1-sciq": {"sciq": 0.9, "gsm8k": 0.1, "mmlu": 0.5},
    "2-gsm8k": {"sciq": 0.6, "gsm8k": 0.8, "mmlu": 0.4},
}


def trainer_results(scores):
    results = {f"eval_{task}_accuracy": score for task, score in scores.items()}
    return results | ({"test_sciq_accuracy": 0.01} if scores["gsm8k"] == 0.8 else {})


def lm_eval_results(scores):
    keys = {"gsm8k": "exact_match,strict-match"}
    results = {task: {"alias": task, keys.get(task, "acc,none"): score} for task, score in scores.items()}
    return {"results": results | {"mmlu_law": {"acc,none": 0.2}}, "group_subtasks": {"mmlu": ["mmlu_law"]}}


@pytest.mark.parametrize(
    ("name", "results"),
    [("all_results.json", trainer_results), ("gpt2-medium/results_2026-01-01T00-00.json", lm_eval_results)],
)
def test_folders_of_stages_keep_one_split_the_base_model_and_a_benchmark(read, name, results):
    (run,) = read({f"run/{stage}/{name}": results(scores) for stage, scores in STAGED.items()}).itertuples()
    assert (run.forgetting, run.average_accuracy) == approx((0.3, 0.7))
    assert (
        list(run.accuracy) == ["sciq", "gsm8k", "mmlu"] and run.initial_accuracy.to_dict() == STAGED["0-base"]
    )
    with pytest.raises(ValueError, match=r"Unknown metric 'bleu'.*'accuracy'"):
        read({}, metric="bleu")


def test_folders_need_only_name_their_tasks_given_the_order(read):
    scores = {"after_sciq": {"sciq": 0.9, "arc": 0.2}, "after_arc": {"sciq": 0.6, "arc": 0.8}}
    files = {f"run/{stage}/results.json": lm_eval_results(each) for stage, each in scores.items()}
    assert read(files, order=["sciq", "arc"]).forgetting[0] == approx(0.3)


@pytest.mark.parametrize("is_printed", [False, True])
def test_avalanches_console_output(tmp_path, is_printed):
    lines = []
    for task, scores in {1: [0.1, 0.9], 0: [0.8, 0.6]}.items():
        lines += [f"Start of experience:  {task}"] if is_printed else []
        lines += [f"-- >> {edge} of training phase << --" for edge in ("Start", "End")]
        lines += [f"\t{KEY.format('test', number)} = {score}" for number, score in enumerate(scores)]
    (path := tmp_path / "job.out").write_text("\n".join(lines))
    assert to.read_log(path, order=None if is_printed else [1, 0]).forgetting[0] == approx(0.3)


def test_percent_and_fractions_in_one_folder_become_fractions(read):
    cells = {"accuracy_1_task1": 90.0, "accuracy_1_task2": 60.0, "accuracy_2_task2": 80.0}
    percent = read({"mammoth/logs.pyd": str({"model": "der", "seed": 0} | cells)})
    assert percent.average_accuracy.item() == approx(70)
    runs = read({"avalanche/log.txt": text_log([0, 1, 2])})
    assert list(runs.average_accuracy) == approx([0.7, 0.7]) and list(runs.forgetting) == approx([0.3, 0.3])


def test_trainers_that_log_in_two_units_become_fractions_unless_one_run_mixes_them(read):
    def files(name, first, second):
        scores = {"1-a": {"a": 0.9 * first}, "2-b": {"a": 0.6 * first, "b": 0.8 * second}}
        return {
            f"{name}/{stage}/eval_results.json": {f"eval_{task}_accuracy": each[task] for task in each}
            for stage, each in scores.items()
        }

    assert list(read(files("x", 1, 1) | files("y", 100, 90)).average_accuracy) == approx([0.7, 0.66])
    with pytest.raises(ValueError, match="'b' in percent"):
        read(files("z", 1, 100))


def test_learners_in_two_units_are_not_ranked():
    runs = pd.DataFrame({"learner": list("xxyy"), "order": "a b", "seed": [0, 1] * 2})
    with pytest.raises(ValueError, match="percentages"):
        to.audit_runs(runs.assign(average_accuracy=[0.9, 0.91, 70, 71]))
    assert to.audit_runs(runs.assign(average_accuracy=[1, 1, 70, 71])).pairs.better.item() == "y"
