"""The stores and model files that each release wrote are found, resumed and read by today's code.

Keys hold Python's bytecode and the attributes of torch's modules. So a committed store is looked up only under the
versions that wrote it, and the release itself, taken from git, writes a second one under the versions in use.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from platform import python_version

import later_work
import numpy as np
import pytest
import rounded_work
import stored_work
import torch

import taskorder as to

WORK = {"79eb5bb": stored_work, "687c094": later_work}
HERE = Path(__file__).parent
COMMITTED = HERE / "79eb5bb"
# An editable install would give the release today's files for the modules that it has no file for.
WITHOUT_THE_CHECKOUT = "import sys; sys.meta_path = [f for f in sys.meta_path if 'editable' not in repr(f)]"
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.xdist_group("release")]


@pytest.fixture(autouse=True)
def upgraded(monkeypatch):
    """The changelog's step for a search that is to stay as it was."""
    monkeypatch.setattr(to, "train_best", partial(to.train_best, methods=[None]))


def right_numbers(folder):
    numbers = json.loads((folder / "numbers.json").read_text())
    return {name: values for name, values in numbers.items() if name not in stored_work.AUGMENTED}


@pytest.fixture(scope="module")
def written_now(tmp_path_factory):
    @cache
    def by(release, work=None):
        command = ["git", "archive", release, "taskorder"]
        archive = subprocess.run(command, cwd=HERE.parents[1], capture_output=True)
        if archive.returncode:
            pytest.skip(f"needs the commit {release} in git's history")
        code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(code, filter="data")
        (code / "sitecustomize.py").write_text(WITHOUT_THE_CHECKOUT)
        environment = os.environ | {"PYTHONPATH": str(code)}
        subprocess.run(
            [sys.executable, (work or WORK[release]).__file__, folder], env=environment, check=True
        )
        return folder

    return by


@pytest.fixture(params=["committed", "written now"])
def copy_of(request, written_now, tmp_path):
    def copied(release):
        if request.param == "written now":
            return shutil.copytree(written_now(release), tmp_path / "copy")
        then = json.loads(next((HERE / release).glob("store/runs/*")).read_text())["record"]["versions"]
        now = {"python": python_version(), "torch": version("torch"), "numpy": version("numpy")}
        for name in now:
            if then[name].split(".")[:2] != now[name].split(".")[:2]:
                pytest.skip(f"this store's keys are those of {name} {then[name]}")
        return shutil.copytree(HERE / release, tmp_path / "copy")

    return copied


@pytest.fixture
def released(copy_of):
    return copy_of("79eb5bb")


@pytest.mark.parametrize("release", WORK)
def test_finished_work_is_found_and_nothing_is_trained(release, copy_of, trained, capsys):
    folder = copy_of(release)
    before = sorted(folder.rglob("*.json"))
    found, expected = WORK[release].numbers(folder / "store"), right_numbers(folder)
    assert trained == [] and capsys.readouterr().out == "" and set(before) <= set(folder.rglob("*.json"))
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-12)


def test_an_unfinished_study_of_an_outside_trainer_resumes_at_its_last_step(copy_of, capsys):
    runs = later_work.unfinished(copy_of("687c094") / "store")
    assert capsys.readouterr().out == "trained\n" and runs.average_accuracy[0] == pytest.approx(11 / 18)


@pytest.mark.parametrize("name", later_work.MODELS)
def test_a_saved_model_gives_the_outputs_that_it_gave(name):
    learner, heads = later_work.MODELS[name]
    expected = json.loads((HERE / "687c094/outputs.json").read_text())[name]
    for task, outputs in zip(heads, expected, strict=True):
        model = to.load_model(learner, HERE / f"687c094/{name}.safetensors", task)
        torch.testing.assert_close(model(later_work.INPUTS), torch.tensor(outputs))


@pytest.mark.parametrize("name", later_work.MODELS)
def test_plain_training_goes_on_from_a_saved_model(name):
    learner, heads = later_work.MODELS[name]
    file = HERE / f"687c094/{name}.safetensors"
    tasks = (later_work.ROLLED if name == "averaged" else later_work.TASKS)[:1]
    run = to.train(learner, tasks, start=file)
    by_hand = learner.replace(model=to.load_model(learner, file, heads[0]), head="shared", resize_heads=False)
    torch.testing.assert_close(run.model.state_dict(), to.train(by_hand, tasks).model.state_dict())
    with pytest.raises(ValueError, match="afresh"):
        to.train(learner.replace(method=to.Replay()), tasks, start=file)


def test_named_classes_go_on_from_a_saved_model_once_its_outputs_are_named():
    learner, file = later_work.PLAIN, HERE / "687c094/plain.safetensors"
    bare = later_work.TASKS[0]
    names = ("u", "v")
    named = [to.Task("d", bare.train, bare.val, classes=names)]
    with pytest.raises(ValueError, match="with_class_names"):
        to.train(learner, named, start=file)
    run = to.train(learner, named, start=to.with_class_names(file, names))
    unnamed = to.train(learner, [to.Task("d", bare.train, bare.val)], start=file)
    torch.testing.assert_close(run.model.state_dict(), unnamed.model.state_dict())
    sharing = to.train(learner, named, start=to.with_class_names(file, ["cat", "dog"]))  # of one logit
    assert (run.classes, sharing.classes) == (names, ("cat or u", "dog or v"))


@pytest.mark.parametrize("name", stored_work.UNFINISHED)
def test_an_unfinished_run_resumes_at_its_last_task(name, released, trained):
    resumed = stored_work.unfinished(name, released / "store").accuracy[0]
    assert trained == ["c"]
    assert resumed.equals(to.train(*stored_work.STUDIES[name], seed=stored_work.UNFINISHED_SEED).accuracy)


@pytest.mark.parametrize("release", WORK)
def test_training_again_gives_the_releases_numbers(release, written_now):
    assert WORK[release].numbers(None) == right_numbers(written_now(release))


def test_a_run_keeps_its_key_only_if_it_keeps_its_bits(written_now, trained):
    store = written_now("687c094", rounded_work)
    for learner in rounded_work.KEPT + rounded_work.CHANGED:
        trained.clear()
        served = rounded_work.scores(learner, store)
        assert bool(trained) == (learner in rounded_work.CHANGED), learner
        np.testing.assert_array_equal(served, rounded_work.scores(learner, None))


@pytest.mark.parametrize("release", WORK)
def test_every_run_opens_under_any_versions(release):
    store = HERE / release / "store"
    assert len(to.read_store(store)) == len(list(store.glob("runs/*"))) > 10


def test_read_store_gives_every_run_and_changes_nothing():
    before = {path: path.stat().st_mtime_ns for path in COMMITTED.rglob("*")}
    runs = to.read_store(COMMITTED / "store")
    numbers = json.loads((COMMITTED / "numbers.json").read_text())
    tables = [table.to_numpy().tolist() for table in runs.accuracy]
    assert all(
        table in tables for name in stored_work.STUDIES | stored_work.AUGMENTED for table in numbers[name]
    )
    assert len(runs) == len(list(COMMITTED.glob("store/runs/*"))) and runs.learner.nunique() == 9
    assert before == {path: path.stat().st_mtime_ns for path in COMMITTED.rglob("*")}

    plain = max((study for _, study in runs.groupby("learner")), key=len)
    assert sorted(to.audit_runs(plain).runs.forgetting) == sorted(map(to.forgetting, numbers["plain"]))


def test_a_resumed_study_keeps_one_label(released):
    learner, tasks = stored_work.STUDIES["replay"]
    to.train_orders(learner, tasks, [tasks, tasks[::-1]], seeds=[0, 1], store=released / "store", n_jobs=1)
    runs = to.read_store(released / "store").query("learner.str.contains('Replay')")
    assert len(runs) == 4 and isinstance(to.audit_runs(runs), to.Audit)


@pytest.mark.parametrize("name", stored_work.AUGMENTED)
def test_scores_of_augmented_examples_are_not_served(name, released):
    with pytest.raises(ValueError, match="augment"):
        to.train_orders(*stored_work.AUGMENTED[name](), [None], store=released / "store", n_jobs=1)
