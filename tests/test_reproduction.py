"""`reproduce` resumes from its store, labels reduced runs, and leaves other people's files alone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tiny import Wire

from taskorder.cli.main import main
from taskorder.reproduction import QUESTIONS, reproduce
from taskorder.training import trainer as _trainer

RESULTS = Path(__file__).parents[1] / "nbs/results"
COLUMNS = "experiment,contrast,metric,n,difference,ci_low,ci_high,t,p,significant,paper_difference"


def test_a_second_call_trains_nothing_and_writes_the_same_tables(tmp_path, monkeypatch):
    def tables():
        reproduce("gratings", preset="quick", n_sets=2, out=tmp_path, n_jobs=1)
        return {path.name: path.read_text(encoding="utf-8") for path in tmp_path.glob("*.csv")}

    first = tables()
    monkeypatch.setattr(_trainer.Trainer, "fit", lambda *_: pytest.fail("trained again"))
    assert tables() == first and first["summary.csv"].splitlines()[0] == COLUMNS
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


def test_an_open_question_resumes_with_its_probes_and_runs_on_workers(tmp_path, monkeypatch, capsys):
    answer = reproduce("representations", preset="quick", n_sets=2, out=tmp_path, executor=Wire())
    monkeypatch.setattr(_trainer.Trainer, "fit", lambda *_: pytest.fail("trained again"))
    assert (
        main(
            [
                *[
                    "reproduce",
                    "representations",
                    "--preset",
                    "quick",
                    "--sets",
                    "2",
                    "--jobs",
                    "1",
                    "--json",
                    "--out",
                ],
                str(tmp_path),
            ]
        )
        == 0
    )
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
    assert (
        main(
            [
                *["reproduce", "blur", "--preset", "quick", "--sets", "2", "--jobs", "1", "--pilot", "--out"],
                str(tmp_path),
            ]
        )
        == 0
    )
    pilot = QUESTIONS["blur"].load(tmp_path / "blur/pilot").runs
    assert theirs.read_text() == "name,score\nmine,1\n"
    assert set(pilot.seed).isdisjoint(QUESTIONS["blur"].load(RESULTS / "blur").runs.seed)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("heads", "separate heads"),
        ("heads", "regression"),
        ("length", "3"),
        ("blur", "0.4"),
        ("representations", "shared head"),
    ],
)
def test_the_stored_answers_come_from_this_code(name, setting):
    question = QUESTIONS[name]
    stored, protocols = question.load(RESULTS / name), question.protocols()
    summary = pd.read_csv(RESULTS / name / "summary.csv", dtype={"setting": str})
    pd.testing.assert_frame_equal(stored.summary, summary, atol=1e-6)
    sets = stored.runs.groupby("setting").task_set.nunique()
    assert sets.to_dict() == dict.fromkeys(protocols, question.n_sets)

    again = question.run({setting: replace(protocols[setting], n_sets=1)}, n_jobs=1).runs
    first = stored.runs.query("setting == @setting and task_set == 0").reset_index(drop=True)
    exact = ["condition", "order", "seed", "preset", "n_tasks", "steps", "lr", "phase"]
    assert again[exact].equals(first[exact])
    # Other processors round differently, which may move a few validation examples across the boundary.
    pd.testing.assert_frame_equal(again, first, atol=0.003, rtol=0)
