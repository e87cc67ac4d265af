"""`reproduce` resumes from its store, labels reduced runs, and leaves other people's files alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny import Wire

from taskorder.cli.main import main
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
    reproduce("cifar10", preset="quick", out=tmp_path / "out", n_jobs=1)
    protocol = pd.read_csv(tmp_path / "out/table1.csv").protocol[0]
    assert "reduced" in protocol and "16 images a task" in protocol and (tmp_path / "out/fig5d.png").exists()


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
