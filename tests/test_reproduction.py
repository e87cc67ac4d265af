"""`reproduce` resumes from its store, labels reduced runs, and leaves other people's files alone."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import Wire

from taskorder.cli.main import main
from taskorder.findings import Findings
from taskorder.reproduction import reproduce

RESULTS = Path(__file__).parents[1] / "nbs/results"
COLUMNS = "experiment,contrast,metric,n,difference,ci_low,ci_high,t,p,significant,paper_difference"


def stored(out):
    """When each of the store's entries was written. Whatever is trained is written again."""
    entries = {path: path.stat().st_mtime_ns for path in (out / "store").glob("*/**/*") if path.is_file()}
    assert entries
    return entries


def command(name, out, *flags):
    return main(["reproduce", name, "--preset=quick", "--sets=2", "--jobs=1", f"--out={out}", *flags])


def test_a_second_call_trains_nothing_and_writes_the_same_tables(tmp_path):
    def tables():
        reproduce("gratings", preset="quick", n_sets=2, out=tmp_path, n_jobs=1)
        return {path.name: path.read_text(encoding="utf-8") for path in tmp_path.glob("*.csv")}

    first = tables()
    entries = stored(tmp_path)
    assert tables() == first and stored(tmp_path) == entries
    assert first["summary.csv"].splitlines()[0] == COLUMNS
    assert set(first) == {"runs.csv", "accuracy.csv", "summary.csv", "table1.csv"}


@pytest.mark.filterwarnings("ignore:No test of")
def test_the_resnet_experiment_runs_and_is_labelled_as_reduced(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (48, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(48) % 6
    np.savez(tmp_path / "cifar10.npz", train_x=images, train_y=labels, test_x=images, test_y=labels)
    monkeypatch.setenv("TASKORDER_DATA", str(tmp_path))
    with pytest.warns(match="subset: 8 training images a class, where the data set has 5,000"):
        reproduce("cifar10", preset="quick", out=tmp_path / "out", n_jobs=1)
    protocol = pd.read_csv(tmp_path / "out/table1.csv").protocol[0]
    assert (
        "reduced" in protocol
        and "subset: 16 images a task" in protocol
        and (tmp_path / "out/fig5d.png").exists()
    )


def test_someone_elses_runs_csv_is_not_overwritten(tmp_path):
    (tmp_path / "runs.csv").write_text("name,score\nmine,1\n")
    with pytest.raises(ValueError, match="another folder"):
        reproduce("triples", preset="quick", out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["name,score\nmine,1\n"]


def test_an_open_question_resumes_with_its_probes_and_runs_on_workers(tmp_path, capsys):
    answer = reproduce("representations", preset="quick", n_sets=2, out=tmp_path, executor=Wire())
    entries = stored(tmp_path)
    assert command("representations", tmp_path, "--json") == 0 and stored(tmp_path) == entries
    printed = json.loads(capsys.readouterr().out)
    assert [run["cka"] for run in printed["runs"]] == list(answer.runs.cka)
    assert "reduced (quick preset)" in printed["protocols"]["representations"]
    written = {path.name for path in (tmp_path / "representations").iterdir()}
    assert written == {"runs.csv", "summary.csv", "answer.png"}


def test_a_question_keeps_pilots_apart_and_other_files_whole(tmp_path):
    (theirs := tmp_path / "blur/runs.csv").parent.mkdir()
    theirs.write_text("name,score\nmine,1\n")
    with pytest.raises(ValueError, match="another folder"):
        reproduce("blur", preset="quick", out=tmp_path)
    assert command("blur", tmp_path, "--pilot") == 0
    assert theirs.read_text() == "name,score\nmine,1\n"
    pilot = pd.read_csv(tmp_path / "blur/pilot/runs.csv")
    assert set(pilot.seed).isdisjoint(pd.read_csv(RESULTS / "blur/runs.csv").seed)


QUICK = {"preset": "quick", "n_sets": 2, "progress": False}
AT_ONCE = 1e-6  # seconds, so that a call stops after its first stage


def digits(folder, count=200):
    images = np.random.default_rng(0).integers(0, 256, (count, 16, 16), dtype=np.uint8)
    labels = np.arange(count) % 10
    folder.mkdir()
    np.savez(folder / "mnist.npz", train_x=images, train_y=labels, test_x=images, test_y=labels)
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.mark.filterwarnings(
    "ignore:The images of", "ignore:No test of", "error:.*(from nothing|stored stages)"
)
def test_a_stopped_and_moved_run_gives_the_numbers_of_an_unbroken_one(tmp_path, trained, no_figures):
    data = digits(tmp_path / "data")
    unbroken = reproduce("mnist", out=tmp_path / "whole", data=data, n_jobs=1, **QUICK)
    in_all = len(trained)
    trained.clear()

    out = tmp_path / "first"
    for stages in range(1, 8):  # five rows of distances, and two stages of a run
        stopped = reproduce("mnist", out=out, data=data, n_jobs=1, stop_after=AT_ONCE, **QUICK)
        assert (
            len(trained) == stages and f"0 of 2 task sets are finished, and {stages} of the" in stopped.note
        )
    assert [path.name for path in out.iterdir()] == ["store"]

    out = shutil.move(out, tmp_path / "moved")
    data = shutil.move(data, tmp_path / "elsewhere") / "mnist.npz"
    resumed = reproduce("mnist", out=out, data=data, executor=Wire(), **QUICK)
    assert len(trained) == in_all
    assert resumed.runs.equals(unbroken.runs) and resumed.accuracy.equals(unbroken.accuracy)
    assert (out / "runs.csv").read_bytes() == (tmp_path / "whole/runs.csv").read_bytes()
    recorded = Findings.load(out).runs[["device", "compiled", "subset"]].drop_duplicates()
    assert recorded.to_numpy().tolist() == [["cpu", False, True]]


def test_the_command_that_a_stop_prints_goes_on(tmp_path, capsys, no_figures):
    out = tmp_path / "my results"
    assert command("triples", out, "--seed=3", "--device=cpu", "--stop-after=0.000001s") == 3
    words = shlex.split(capsys.readouterr().out.partition("To go on: taskorder")[2])
    assert main([*words, "--json"]) == 3
    assert "2 of the 6 stages" in json.loads(capsys.readouterr().out)["note"]
    assert main([*words, "--stop-after=1h"]) == 0 and (out / "summary.csv").exists()


def test_a_dry_run_counts_what_the_run_then_trains_and_writes_nothing(tmp_path, trained, no_figures):
    out = tmp_path / "out"
    call = {"out": out, "n_jobs": 1, **QUICK}
    fresh = reproduce("true-distance", dry_run=True, **call).table.iloc[0]
    assert not out.exists() and fresh.stages_left == fresh.stages and fresh.seconds > 0

    reproduce("true-distance", stop_after=AT_ONCE, **call)
    entries = stored(out)
    later = reproduce("true-distance", dry_run=True, **call).table.iloc[0]
    assert stored(out) == entries
    trained.clear()
    reproduce("true-distance", **call)
    assert len(trained) == later.stages_left == fresh.stages - 1


def test_another_torch_goes_on_with_a_warning_and_the_results_say_so(
    tmp_path, monkeypatch, trained, no_figures
):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(torch, "__version__", "2.0.1")
        reproduce("triples", out=tmp_path, n_jobs=1, stop_after=AT_ONCE, **QUICK)
    with pytest.warns(match="were trained with torch 2.0.1"):
        reproduce("triples", out=tmp_path, n_jobs=1, **QUICK)
    saved = Findings.load(tmp_path)
    assert len(trained) == 12 and "mixed libraries" in saved.protocols["triples"]
    assert all(f"torch {version} " in saved.runs.trained_with[0] for version in ["2.0.1", torch.__version__])


@pytest.mark.filterwarnings("ignore:The images of")
def test_other_images_start_again_with_a_warning(tmp_path):
    call = {"out": tmp_path / "out", "n_jobs": 1, "stop_after": AT_ONCE, **QUICK}
    first = digits(tmp_path / "first")
    reproduce("mnist", data=first, **call)
    with pytest.warns(match="starts from nothing.* was 200 and is 300"):
        assert "and 1 of the" in reproduce("mnist", data=digits(tmp_path / "second", 300), **call).note
    assert "and 2 of the" in reproduce("mnist", data=first, **call).note


def test_compile_reaches_the_learner_and_the_results(tmp_path, monkeypatch, no_figures):
    from taskorder.training.trainer import Trainer

    asked = set()

    def fit_without_compiling(trainer, *arguments, fit=Trainer.fit):
        asked.add(trainer.learner.compile)
        fit(trainer.with_learner(trainer.learner.replace(compile=False)), *arguments)

    reproduce("triples", out=tmp_path, n_jobs=1, stop_after=AT_ONCE, **QUICK)
    monkeypatch.setattr(Trainer, "fit", fit_without_compiling)
    with pytest.warns(match="starts from nothing.*compile was False and is True"):
        findings = reproduce("triples", out=tmp_path, n_jobs=1, compile=True, **QUICK)
    assert asked == {True} and findings.runs.compiled.all() and "compiled" in findings.protocols["triples"]


@pytest.mark.parametrize(
    "name, flag, remedy",
    [
        ("triples", "--stop-after=90", "a number and a unit"),
        ("triples", "--stop-after=0m", "above 0"),
        ("triples", "--device=cuda:99", "isn't available"),
        ("triples", "--data=.", "reads no images"),
        ("mnist", "--data=absent", "a folder that exists, or a file named mnist.npz"),
    ],
)
def test_a_wrong_flag_is_refused_before_anything_is_written(tmp_path, capsys, name, flag, remedy):
    assert command(name, tmp_path / "out", flag) == 2
    assert remedy in capsys.readouterr().err and not (tmp_path / "out").exists()
