"""A store never serves an outside trainer's old or corrupted scores."""

import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations
from pathlib import Path

import psutil
import pytest
from studies import wait_for

import taskorder as to

PYTHON = [sys.executable, "-B", "-S"]
REPORT = "import json; print(json.dumps({'a': %s}))"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(trainer, name="a"):
    return to.train_orders(trainer, [name], [[name]], store="store", n_jobs=1).average_accuracy[0]


@pytest.mark.parametrize(
    ("words", "name"), [(["train.py"], "a"), (["read.py", "--rate=rate"], "a"), (["read.py"], "rate")]
)
def test_an_edited_file_that_the_command_names_gives_fresh_scores(words, name):
    Path("read.py").write_text(
        "import json, sys; print(json.dumps({sys.argv[-1]: float(open(sys.argv[1].split('=')[-1]).read())}))"
    )
    for value in (0.1, 0.9):
        Path("train.py").write_text(REPORT % value)
        Path("rate").write_text(str(value))
        assert score(to.External([*PYTHON, *words, "{order}"]), name) == value


def starts_a_script(order, seed):
    return {"a": 0.5 + subprocess.run([*PYTHON, "train.py"]).returncode}


def reads_settings(order, seed):
    return {"a": float(Path("settings.yaml").read_text())}


@pytest.mark.parametrize(
    "code",
    [
        [*PYTHON, "-m", "train", "{order}"],
        [*PYTHON, "-c", "import train", "{order}"],
        [*PYTHON, "-c", REPORT % "float(open('settings.yaml').read())", "{order}"],
        [*PYTHON, "-c", "import runpy; runpy.run_module('train')", "{order}"],
        ["sh", "-c", f"{sys.executable} -S train.py", "{order}"],
        starts_a_script,
        reads_settings,
    ],
)
def test_code_that_is_out_of_sight_needs_a_version(code):
    Path("train.py").write_text(REPORT % 0.5)
    Path("settings.yaml").write_text("0.5")
    with pytest.raises(ValueError, match="version="):
        score(to.External(code))
    assert score(to.External(code, version=1)) == 0.5


def recency(task, previous, out, seed):
    seen = ((previous / "seen").read_text() if previous else "") + task
    time.sleep(0.01)
    (out / "seen").write_text(seen)
    with Path("calls").open("a") as calls:
        calls.write("x")
    return {name: 1 / (len(seen) - place) + seed for place, name in enumerate(seen)}


def test_two_studies_in_one_store_each_get_the_lone_result_and_share_the_work():
    trainer = to.External(step=recency, version=1)
    study = partial(to.train_orders, trainer, list("abc"), list(permutations("abc")), store="store", n_jobs=1)
    with ThreadPoolExecutor(2) as threads:
        both = list(threads.map(lambda seeds: study(seeds=seeds), [[0, 1], [1, 0]]))
    for runs in both:
        assert list(runs.average_accuracy - runs.seed) == pytest.approx([11 / 18] * 12)
    assert len(Path("calls").read_text()) == 2 * 15


def test_a_later_search_leaves_the_model_of_an_earlier_one():
    search = partial(to.train_best, to.External(step=recency, version=1), list("ab"), store="store", n_jobs=1)
    first, second = search(weights={"a": 9}), search(weights={"b": 9})
    assert [(best.model / "seen").read_text() for best in (first, second)] == ["ba", "ab"]


def test_a_killed_study_takes_its_command_and_that_commands_children_with_it():
    command = ["sh", "-c", "sleep 100 & echo $! > started; mv started child; wait", "{order}"]
    study = multiprocessing.get_context("fork").Process(target=score, args=[to.External(command, version=1)])
    study.start()
    try:
        wait_for(Path("child").exists)
        child = psutil.Process(int(Path("child").read_text()))
    finally:
        study.kill()
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


def test_a_store_remembers_a_failure_until_the_run_succeeds():
    def run(order, seed):
        if order[0] == "b" and not Path("mended").exists():
            raise MemoryError("too large")
        return {"a": 0.5, "b": 1.0}

    study = partial(
        to.train_orders, to.External(run, version=1), list("ab"), list(permutations("ab")), store="store"
    )
    with pytest.warns(UserWarning, match="1 of 2 runs failed"):
        study()
    stored = to.read_store("store")
    assert stored.failure.isna().tolist() == [True, False] and "too large" in stored.failure[1]
    Path("mended").touch()
    study()
    assert list(to.read_store("store").average_accuracy) == [0.75, 0.75]
