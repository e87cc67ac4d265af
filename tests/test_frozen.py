"""Branches, workers and checkpoints share frozen weights, and what is done to one copy reaches no other."""

import tempfile
import warnings
from functools import partial
from itertools import permutations

import pytest
import torch
from tiny import Wire, assert_same_weights, learner_for, plain_loop, tasks_for
from torch import nn
from torch.nn import functional as F

import taskorder as to

pytestmark = pytest.mark.filterwarnings("error")
TASKS = tasks_for(names="abc")
ORDERS = list(permutations("abc"))
FROZEN_BYTES = 8 * 300 * 300


def backbone():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 300), nn.Linear(300, 300), nn.Tanh(), nn.Linear(300, 3)).double()
    model[:2].requires_grad_(False)
    return model


def learner(model=None, **settings):
    metric = to.Metric("nll", F.cross_entropy, False)
    return learner_for(model=model or backbone(), metric=metric, lr=0.05, threads=1, **settings)


def address(model):
    return torch._C._data_address(model[1].weight)  # data_ptr() would end the sharing


def scores(table):
    return [each.to_numpy().tolist() for each in table["nll"]]


def separate(learner):
    return [to.train(learner, TASKS, order).scores.to_numpy().tolist() for order in ORDERS]


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("executor", [None, Wire()])
def test_every_branch_and_seed_uses_one_copy(as_function, executor, monkeypatch):
    monkeypatch.setattr(torch, "kept_models", [], raising=False)  # where a job's copy of `keep` finds it too

    def keep(stage):
        torch.kept_models.append(stage.model)
        stage.fit()

    model = backbone if as_function else backbone()
    to.train_orders(learner(model, method=keep), TASKS, ORDERS, seeds=[0, 1], n_jobs=1, executor=executor)
    assert len(torch.kept_models) == 30 and len(set(map(address, torch.kept_models))) == 1


def test_a_worker_is_sent_the_frozen_weights_once(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    files = {}

    class Watching(Wire):
        def submit(self, *call):
            files.update({path: path.stat().st_size for path in tmp_path.glob("taskorder-*/*")})
            return super().submit(*call)

    table = to.train_orders(learner(), TASKS, ORDERS, executor=(wire := Watching()))
    assert len(wire.sizes) == 30 and max(wire.sizes) < FROZEN_BYTES / 10
    assert FROZEN_BYTES < sum(files.values()) < 1.2 * FROZEN_BYTES
    assert scores(table) == separate(learner())


def test_checkpoints_stay_small_and_real_workers_resume_from_them(stop_after, tmp_path):
    with stop_after(2):
        to.train_orders(learner(), TASKS, ORDERS, n_jobs=1, store=tmp_path)
    sizes = [path.stat().st_size for path in tmp_path.glob("checkpoints/*")]
    assert len(sizes) == 2 and max(sizes) < 2 * 8 * 903
    assert scores(to.train_orders(learner(), TASKS, ORDERS, n_jobs=2, store=tmp_path)) == separate(learner())


def unfreeze(stage):
    stage.model[1].requires_grad_(stage.task == "b")
    stage.fit()
    stage.model[1].requires_grad_(False)


def shrink(stage):
    stage.fit()
    if stage.task == "a":
        with torch.no_grad():
            stage.model[1].weight.mul_(0.5)


def shrink_through_numpy(stage):
    stage.fit()
    if stage.task == "a":
        stage.model[1].weight.data.numpy()[:] *= 0.5


def freeze_more(stage):
    stage.fit()
    stage.model[3].weight.requires_grad_(False)


@pytest.mark.parametrize("method", [unfreeze, shrink, shrink_through_numpy, freeze_more])
def test_a_method_may_change_frozen_weights(method, stop_after, tmp_path):
    if method is freeze_more:
        warnings.filterwarnings("ignore", ".*no checkpoints")
    model, chosen = backbone(), learner(method=method)
    study = partial(to.train_orders, chosen.replace(model=model), TASKS, ORDERS)
    with stop_after(2):
        study(store=tmp_path, n_jobs=1)
    truth = [to.train(learner(method=method), TASKS, order).scores.to_numpy().tolist() for order in ORDERS]
    assert truth != separate(learner())
    assert scores(study(store=tmp_path, n_jobs=1)) == scores(study(executor=Wire())) == truth
    assert_same_weights(model, backbone(), 0)


def test_writing_to_one_model_afterwards_leaves_the_others():
    model = backbone()
    first, second = (to.train(learner(model), TASKS) for _ in range(2))
    plain = plain_loop(backbone(), TASKS, lr=0.05)[-1]
    first.model_for("a")[1].weight.data.zero_()
    first.model[1].weight.data.add_(1)
    assert_same_weights(model, backbone(), 0)
    model[1].weight.data.zero_()
    assert_same_weights(second.model, plain)
    assert torch.equal(first.model[1].weight, plain[1].weight + 1)


def test_an_array_that_the_user_kept_cannot_reach_a_run():
    model = backbone()
    view = model[1].weight.numpy()
    run = to.train(learner(model), TASKS)
    view[:] = 0
    assert not model[1].weight.any() and torch.equal(run.model[1].weight, backbone()[1].weight)


def test_a_changed_frozen_weight_is_a_fresh_run(tmp_path):
    model = backbone()
    study = partial(to.train_orders, learner(model), TASKS, ORDERS[:1], store=tmp_path, n_jobs=1)
    before = scores(study())
    model[1].weight.data.mul_(2)
    assert before != scores(study()) == scores(study(store=None))


def test_frozen_weights_that_a_method_wrote_are_saved(tmp_path):
    run = to.train(learner(method=shrink), TASKS)
    run.save(tmp_path / "model")
    assert_same_weights(to.load_model(backbone, tmp_path / "model"), run.model, 0)
