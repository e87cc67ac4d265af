import json
import shlex
import sys
from functools import partial

import numpy as np
import pytest
from PIL import Image
from tiny import learner_for, tasks_for

import taskorder as to
from taskorder.cli.main import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(command):
        status = main(command.split())
        printed = capsys.readouterr()
        if status:
            assert status == 2 and printed.out == "" and printed.err.count("\n") == 1
            return printed.err
        return json.loads(printed.out) if "--json" in command else printed.out

    return call


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for task in ("=1+1", "café", "a_b"):
        for label in ("dark", "light"):
            (folder := tmp_path / "photos" / task / label).mkdir(parents=True)
            for index in range(8):
                pixels = rng.integers(0, 100, (6, 6, 3), dtype=np.uint8) + np.uint8(150 * (label == "light"))
                Image.fromarray(pixels).convert("L" if index % 2 else "RGB").save(
                    folder / f"{index}.{'JPG' if index else 'png'}"
                )
    (tmp_path / "photos/.DS_Store").write_text("")
    return tmp_path / "photos"


def test_order_gives_what_the_library_gives(run):
    result = run("order gratings --tasks 3 --steps 5 --method curvature --last G0 --json")
    plan = to.choose_order(to.Learner(to.relu_net, steps=5), to.grating_tasks(3), "curvature", last="G0")
    assert (
        tuple(result["order"]) == plan.order
        and result["distances"]["G0"]["G1"] == plan.distances.loc["G0", "G1"]
    )


@pytest.mark.parametrize("method", ["--method curvature", ""], ids=["curvature", "default"])
def test_a_second_order_finds_its_work_in_the_store(method, run, tmp_path):
    command = f"order gratings --tasks 3 --steps 20 {method} --store kept --jobs 1 --json"
    first = run(command)
    stored = set((tmp_path / "kept").rglob("*"))
    assert any(path.is_file() for path in stored)
    assert run(command) == first
    assert set((tmp_path / "kept").rglob("*")) == stored


def test_order_passes_on_its_jobs(run):
    assert "n_jobs" in run("order gratings --tasks 2 --steps 5 --method curvature --jobs 0")


def test_order_with_an_npz_and_the_users_model(run, tmp_path):
    x, y = np.random.default_rng(0).random((80, 5)), np.arange(80) % 4
    np.savez(tmp_path / "data.npz", train_x=x, train_y=y, test_x=x, test_y=y)
    (tmp_path / "my_own_models.py").write_text("import torch\ndef line(): return torch.nn.Linear(5, 1)")
    assert "By auto" in run("order data.npz --tasks 2 --steps 20 --model my_own_models:line")
    assert "has no attribute 'curve'" in run("order data.npz --tasks 2 --model my_own_models:curve")


def test_audit_of_a_folder_saves_its_reports(run, photos, tmp_path):
    result = run(
        "audit photos --steps 3 --orders 3 --seeds 2 --order a_b café =1+1"
        " --save a.csv --save a.tex --save a.html --json"
    )
    assert len(result["runs"]) == 6 and set(result["disparity"]) == {"=1+1", "café", "a_b"}
    assert to.audit_runs(tmp_path / "a.csv").p_value == pytest.approx(result["p_value"])
    assert (
        r"a\_b" in (tmp_path / "a.tex").read_text() and "data:image/png" in (tmp_path / "a.html").read_text()
    )


def test_a_broken_image_is_named(run, photos):
    (photos / "café/dark/3.JPG").write_text("not an image")
    assert "café/dark/3.JPG can't be read" in run("order photos")


def test_path_and_metrics(run, tmp_path):
    (tmp_path / "d.csv").write_text(
        "Distances\r\n;a;b;c\r\na;;1,5;9\r\nb;9;;2\r\nc;1;9;\r\n", encoding="utf-8-sig"
    )
    assert run("path d.csv --goal min --json") == {
        "order": ["c", "a", "b"],
        "length": 2.5,
        "optimal": True,
        "goal": "min",
    }
    assert run("path d.csv --goal min --before a c").startswith("a → b → c")
    (tmp_path / "r.csv").write_text("a,b\n100%,\n0%,100%\n")
    assert run("metrics r.csv --json") == {"average_accuracy": 0.5, "forgetting": 1, "backward_transfer": -1}
    assert "no file absent.csv" in run("path absent.csv")
    assert "from 'a' to 'b' is missing" in run("path r.csv")


def test_train_saves_the_model_that_it_reports(tmp_path, capsys):
    file = tmp_path / "model.safetensors"
    command = ["train", "gratings", "--tasks", "3", "--steps", "20", "--lr", "0.05", "--last", "G0", "--json"]
    assert main([*command, "--floor", "G0", "0.1", "--head", "per-task", "--out", str(file)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["order"][-1] == "G0" and result["cost"] <= 3
    for task in to.grating_tasks(3):
        logits = to.load_model(to.relu_net, file, task.name)(task.val[0])[:, 0]
        assert ((logits > 0) == task.val[1]).double().mean() == pytest.approx(result["final"][task.name])
    for flags, cause in [
        (["--out", "model.pt"], ".safetensors file"),
        (["--floor", "G0", "high"], "a number"),
    ]:
        assert main([*command, *flags]) == 2 and cause in capsys.readouterr().err


@pytest.fixture
def results(tmp_path):
    rows = [
        f"{data};{method};{order};{seed};{wer + extra + seed * len(method) % 3 * wer / 100:.2f}".replace(
            ".", ","
        )
        for data in ("read", "spoken")
        for method, extra in {"plain": 9, "replay": 0}.items()
        for order, wer in {"en de fr": 20, "de fr en": 12, "fr en de": 16}.items()
        for seed in range(3)
    ]
    (tmp_path / "results.csv").write_text("\n".join(["data;method;order;seed;wer", *rows]))
    return "audit results.csv --metric wer --better lower --where data=read"


def test_audit_reads_a_table_of_runs(run, results, tmp_path):
    report = run(f"{results} --where method=plain --order fr en de --json --save again.csv")
    assert report["best"] == ["de", "fr", "en"] and report["p_value"] < 0.01 and report["standing"]
    assert run("audit again.csv --json")["verdict"] == report["verdict"]
    ranking = run(f"{results} --column learner=method --save table.tex")
    assert "best first: replay, plain" in ranking and "toprule" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--where data=sung", "sung"),
        ("--column method", "NAME=VALUE"),
        ("--steps 5", "--steps has no effect"),
        ("--save results.csv", "overwrite"),
        ("--metric bleu", "'wer'"),
    ],
)
def test_audit_of_a_table_names_what_is_wrong(run, results, flags, cause):
    assert cause in run(f"{results} {flags}")


def test_a_command_is_split_as_a_shell_would_and_takes_no_training_flags(tmp_path, capsys):
    script = tmp_path / "my trainer.py"
    script.write_text('print(\'{"news": 0.5, "film reviews": 0.7}\')')
    words = [
        "audit",
        "news, film reviews",
        "--command",
        f"{shlex.join([sys.executable, str(script)])} {{order}}",
    ]
    assert main([*words, "--steps", "5"]) == 2
    assert "--steps has no effect with --command" in capsys.readouterr().err
    assert (
        main([*words, "--orders", "2", "--seeds", "2", "--jobs", "1", "--metric", "average", "--json"]) == 0
    )
    runs = json.loads(capsys.readouterr().out)["runs"]
    assert {*runs[0]["order"]} == {"news", "film reviews"} and runs[0]["average_accuracy"] == pytest.approx(
        0.6
    )


def test_reproduce_gives_its_runs_and_summary(run):
    result = run("reproduce true-distance --preset quick --sets 2 --jobs 1 --json")
    assert len(result["runs"]) == 6 and result["summary"][1]["paper_difference"] is None


def test_a_wrong_name_file_or_choice_gives_one_line(run, capsys):
    assert "imagenet" in run("reproduce imagenet")
    assert "folder that exists" in run("demo --out absent/demo.png")
    with pytest.raises(SystemExit, match="2"):
        main(["reproduce", "mnist", "--preset", "fast"])
    assert capsys.readouterr().err.count("\n") == 1


@pytest.fixture
def months(tmp_path):
    """Two months of images, each with one task of two new classes. A class is a bright row."""
    rng = np.random.default_rng(0)
    for row, path in enumerate(["may/pets/dog", "may/pets/cat", "june/trees/oak", "june/trees/ash"]):
        (tmp_path / path).mkdir(parents=True)
        for number in range(20):
            pixels = rng.integers(0, 100, (4, 4), dtype=np.uint8)
            pixels[row] += 150
            Image.fromarray(pixels).save(tmp_path / path / f"{number}.png")


def test_train_goes_on_from_a_file_as_the_python_calls_do(run, months, tmp_path):
    common = "--no-relabel --steps 5 --jobs 1 --memory --out model.safetensors"
    run(f"train may --method analytic-head {common}")
    result = run(f"train june --start model.safetensors --watch may --method analytic-head {common} --json")

    learner = to.Learner(partial(to.relu_net, 2, n_inputs=16), steps=5)
    may, june = (to.load_tasks(tmp_path / month, relabel=False) for month in ("may", "june"))
    first = to.train_best(learner, may, methods=[to.AnalyticHead()], n_jobs=1)
    best = to.train_best(learner, june, methods=[to.AnalyticHead()], start=first, watch=may, n_jobs=1)
    assert result["classes"] == ["cat", "dog", "ash", "oak"]
    assert result["final"] == best.final.to_dict() and result["average"] > 0.8
    assert result["watched"]["pets"]["start"] == first.final["pets"]
    assert to.load_model(learner, "model.safetensors")[-1].weight.equal(best.model[-1].weight.cpu())


def test_audit_goes_on_from_a_file_as_the_python_call_does(run, tmp_path):
    lines = ["import taskorder as to", "old, *new = to.grating_tasks(3, n_train=40, n_val=40)"]
    (tmp_path / "later_job.py").write_text("\n".join([*lines, "learner = to.Learner(to.relu_net, steps=3)"]))
    old, *new = to.grating_tasks(3, n_train=40, n_val=40)
    learner = to.Learner(to.relu_net, steps=3)
    to.train(learner, [old]).save("old.safetensors")
    command = "audit later_job:new --model later_job:learner --seeds 2 --jobs 1 --start old.safetensors"
    result = run(f"{command} --watch later_job:old --json")
    report = to.audit(learner, new, n_seeds=2, n_jobs=1, start="old.safetensors", watch=[old])
    assert [row["average_accuracy"] for row in result["runs"]] == report.runs.average_accuracy.tolist()
    assert result["watched"] == report.watched.to_dict("index")
    assert run(f"{command} --metric new_task_average --json")["metric"] == "new_task_average"
    assert "--start has no effect" in run("audit a,b --command true --start old.safetensors")


def test_without_the_old_tasks_train_keeps_the_starts_method_and_gives_no_average(run, months):
    common = "--no-relabel --steps 5 --jobs 1"
    run(f"train may --method analytic-head {common} --memory --out may.safetensors")
    result = run(f"train june --start may.safetensors {common} --json")
    assert result["average"] is None and "AnalyticHead" in result["tried"][0]["method"]


def test_train_is_told_the_classes_of_a_start_that_has_no_names(run, months, tmp_path):
    pair = np.eye(16, dtype="float32")[:4].reshape(4, 1, 4, 4), np.arange(4) % 2
    learner = to.Learner(partial(to.relu_net, 2, n_inputs=16), steps=1)
    to.train(learner, [to.Task("bare", pair, pair)]).save(tmp_path / "bare.safetensors")
    command = "train june --start bare.safetensors --no-relabel --steps 5 --jobs 1 --method plain"
    assert "--start-classes" in run(command)
    assert run(f"{command} --start-classes dog - --json")["classes"] == ["dog", "ash", "oak"]


def test_a_refused_train_leaves_the_files_as_they_were(run, months, tmp_path):
    common = "--no-relabel --steps 5 --jobs 1 --method regmean"
    run(f"train may {common} --memory --out full.safetensors")
    run(f"train may {common} --out bare.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "full.safetensors").read_bytes()[:-9])
    before = {file: file.read_bytes() for file in tmp_path.glob("*.safetensors")}
    for flags, cause in [
        ("--start full.safetensors --out full.safetensors", "lose its memory"),
        ("--start bare.safetensors --out bare.safetensors", "--afresh"),
        ("--start cut.safetensors --out full.safetensors", "cut.safetensors"),
        ("--start full.safetensors --watch april", "april"),
        ("--memory", "without --out"),
        ("--afresh", "without --start"),
        ("--method replay", "--keep-examples"),
    ]:
        assert cause in run(f"train june {common} {flags}")
    assert {file: file.read_bytes() for file in tmp_path.glob("*.safetensors")} == before
    assert "Watched" in run(f"train june {common} --start bare.safetensors --afresh --watch may")


def test_train_takes_tasks_and_a_learner_from_a_module(run, tmp_path):
    lines = ["from tiny import *", "learner = learner_for('regression')", "tasks = tasks_for('regression')"]
    (tmp_path / "numbers_job.py").write_text("\n".join(lines))
    command = "train numbers_job:tasks --model numbers_job:learner --method plain --jobs 1"
    best = to.train_best(learner_for("regression"), tasks_for("regression"), methods=[None], n_jobs=1)
    assert run(f"{command} --json")["final"] == best.final.to_dict()
    assert "--lr has no effect" in run(f"{command} --lr 1")
