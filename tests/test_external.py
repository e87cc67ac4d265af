"""Someone's own trainer: commands, workers, the store, failures and the command line."""

import json
import shlex
import sys
from itertools import permutations

import psutil
import pytest
from pytest import approx

import taskorder as to
from taskorder.cli.main import main

NAMES = ["a b", "$(touch hacked)", "é;'"]
ORDERS = list(permutations(NAMES))
# Each task's score is multiplied by len(next task) / 20 + seed % 2 / 100 whenever another task is trained.
STEP = """
import json, pathlib, sys
task, previous, out, seed = sys.argv[1:]
with open("calls", "a") as file:
    print("called", file=file)
scores = json.loads(pathlib.Path(previous, "scores.json").read_text()) if previous else {}
scores = {name: score * (len(task) / 20 + int(seed) % 2 / 100) for name, score in scores.items()} | {task: 1}
pathlib.Path(out, "scores.json").write_text(json.dumps(scores))
"""


def average(order, seed=0):
    second, third = (len(task) / 20 + seed % 2 / 100 for task in order[1:])
    return (second * third + third + 1) / 3


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step.py").write_text(STEP)
    return [sys.executable, "-S", "step.py", "{task}", "{previous}", "{out}", "{seed}"]


def calls(folder):
    return len((folder / "calls").read_text().split())


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_steps_share_prefixes_leave_no_checkpoints_and_are_stored(command, tmp_path, n_jobs):
    for _ in range(2):
        runs = to.train_orders(
            to.External(step=command), NAMES, ORDERS, seeds=[0, 1], n_jobs=n_jobs, store="kept"
        )
        assert list(runs.average_accuracy) == approx([*map(average, runs.order, runs.seed)])
        assert calls(tmp_path) == 2 * (3 + 6 + 6)
    assert not [*tmp_path.glob("kept/external/*")] and not (tmp_path / "hacked").exists()
    assert sorted(to.read_store("kept").average_accuracy) == approx(sorted(runs.average_accuracy))


@pytest.mark.parametrize(("version", "n_calls"), [(None, 6), ("1", 3)])
def test_a_changed_script_is_run_again_unless_a_version_stands_for_it(command, tmp_path, version, n_calls):
    for text in (STEP, STEP + "# changed"):
        (tmp_path / "step.py").write_text(text)
        to.train_orders(to.External(step=command, version=version), NAMES, ORDERS[:1], store="kept")
    assert calls(tmp_path) == n_calls


def test_an_interrupted_study_resumes_from_its_checkpoints(tmp_path):
    trained = []

    def step(task, previous, out, seed):
        if len(trained) == 7 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        seen = (previous / "seen").read_text() + task if previous else task
        (out / "seen").write_text(seen)
        trained.append(seen)
        return {name: 1 / (len(seen) - place) for place, name in enumerate(seen)}

    study = to.External(step=step, version=1), list("abc"), list(permutations("abc"))
    with pytest.raises(KeyboardInterrupt):
        to.train_orders(*study, store=tmp_path / "kept")
    runs = to.train_orders(*study, store=tmp_path / "kept")
    assert len(trained) == len(set(trained)) == 15 and list(runs.average_accuracy) == approx([11 / 18] * 6)


def test_a_timeout_ends_what_the_command_started_and_costs_no_other_run(tmp_path):
    script = """
import json, subprocess, sys
if sys.argv[1] == "b":
    child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(100)"])
    print(child.pid)
    child.wait()
print(json.dumps({"a": 0.5, "b": 1}))
"""
    external = to.External([sys.executable, "-S", "-c", script, "{order}"], timeout=4, version="1")
    with pytest.warns(match="timed out|1 of 2 runs failed"):
        runs = to.train_orders(external, ["a", "b"], [["b", "a"], ["a", "b"]], store=tmp_path)
    assert list(runs.average_accuracy.fillna(-1)) == [-1, 0.75] and "timed out" in runs.failure[0]
    (log,) = tmp_path.glob("logs/*")
    child = int(log.read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_final_numbers_are_audited_in_their_own_direction():
    def run(order, seed):
        return {"wer": order.index("a") + seed % 3 / 10 * len(order[0]) ** 0.5, "seconds": 5}

    report = to.audit(to.External(run), ["a", "bb", "ccc"], metric="wer", higher_is_better=False)
    assert (report.best[0], report.worst[-1]) == ("a", "a") and report.p_value < 0.01


def test_a_learner_and_a_trainer_that_wraps_it_tie_in_a_ranking(tasks):
    learner = to.Learner(to.relu_net, steps=5, lr=0.05)

    def run(order, seed):
        return to.train(learner, tasks, order, seed=seed).accuracy

    ranking = to.audit({"ours": learner, "theirs": to.External(run)}, tasks, n_orders=3, n_seeds=2, n_jobs=1)
    assert ranking.pairs.lead[0] == approx(0, abs=1e-9) and "best first" not in ranking.verdict


@pytest.mark.parametrize("call", [to.train, to.choose_order, to.train_jointly, to.task_distances])
def test_calls_that_need_a_model_say_so(call, tasks):
    for given in (tasks, ["a", "b"]):
        with pytest.raises(ValueError, match="External works with train_orders"):
            call(to.External(dict), given)


def test_the_command_line_audits_and_searches(command, capsys, tmp_path):
    shared = [",".join(NAMES), "--command", shlex.join(command), "--json", "--store", "kept"]
    assert main(["audit", *shared, "--metric", "average", "--seeds", "2"]) == 0
    assert tuple(json.loads(capsys.readouterr().out)["best"]) == max(ORDERS, key=average)
    assert main(["train", *shared, "--budget", "5"]) == 0
    best = json.loads(capsys.readouterr().out)
    assert best["average"] == approx(average(best["order"])) and "trainer reported" in best["note"]
    assert json.loads((tmp_path / best["model"] / "scores.json").read_text()) == best["final"]
