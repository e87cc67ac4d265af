"""Training on an accelerator. Without one, the tests that don't need CUDA run on the CPU, so that they keep working."""

from itertools import permutations

import pytest
import tiny
import torch
from torch import nn

import taskorder as to

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
ORDERS = list(permutations(["G0", "G1", "G2"]))
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
pytestmark = pytest.mark.filterwarnings("error:RNN module weights")
LOSS = to.Metric("log_loss", lambda z, y: nn.functional.cross_entropy(z, y), higher_is_better=False)


def conv_net(dropout=0.2):
    layers = [nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.Tanh(), nn.Conv2d(16, 16, 3), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 12 * 12, 2))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.head = nn.GRU(16, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, images):
        return self.head(self.rows(images[:, 0])[0][:, -1])


def scores(runs):
    return [table.to_numpy().tolist() for table in runs.log_loss]


@pytest.mark.parametrize("problem", list(tiny.PLAIN))
def test_each_problem_agrees_with_a_plain_loop_on_the_cpu(problem):
    tasks, (loss, score, _) = tiny.tasks_for(problem), tiny.PLAIN[problem]  # whose data is float64
    run = to.train(tiny.learner_for(problem, model=tiny.model_for(problem).float(), device=DEVICE), tasks)
    expected = tiny.plain_loop(tiny.model_for(problem), tasks, loss)[-1]
    assert next(run.model.parameters()).device.type == DEVICE
    tiny.assert_same_weights(run.model.cpu().double(), expected, 1e-4)
    final = [float(score(expected(task.val[0]).detach(), task.val[1])) for task in tasks]
    assert run.average == pytest.approx(sum(final) / 2, abs=1e-3)


@pytest.mark.parametrize("method", [None, to.Replay(20), to.EWC(examples=4)])
@pytest.mark.parametrize("model", [conv_net, Recurrent])
def test_a_run_repeats_exactly_and_resumes(model, method, tasks, stop_after, tmp_path):
    learner = to.Learner(
        model, steps=3, batch_size=16, method=method, head="per-task", metric=LOSS, device=DEVICE
    )
    expected = scores(to.train_orders(learner, tasks, ORDERS[:2], n_jobs=1))
    with stop_after(2):
        to.train_orders(learner, tasks, ORDERS[:2], store=tmp_path, n_jobs=1)
    assert scores(to.train_orders(learner, tasks, ORDERS[:2], store=tmp_path, n_jobs=1)) == expected


def test_the_devices_generator_is_seeded_and_put_back(tasks):
    generators = getattr(torch, DEVICE) if DEVICE != "cpu" else torch
    learner, weights = to.Learner(conv_net, steps=3, device=DEVICE), []
    for seed in (1, 2):
        torch.manual_seed(seed)
        before = generators.get_rng_state()
        weights.append(to.train(learner, tasks).model[0].weight)
        assert torch.equal(before, generators.get_rng_state())
    assert torch.equal(*weights)


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("model", [to.relu_net, lambda: conv_net(dropout=0)])
def test_weights_and_curvature_agree_with_the_cpu(model, tasks):
    learners = [to.Learner(model, steps=10, device=device) for device in (DEVICE, "cpu")]
    here, on_cpu = (to.train(learner, tasks).model.state_dict() for learner in learners)
    torch.testing.assert_close(here, on_cpu, rtol=1e-3, atol=1e-5, check_device=False)
    here, on_cpu = (to.task_distances(learner, tasks).to_numpy() for learner in learners)
    assert here == pytest.approx(on_cpu, rel=2e-3)


def test_attention_repeats_exactly():
    def model():
        encoder = nn.TransformerEncoderLayer(64, 2, 64, batch_first=True)
        return nn.Sequential(nn.Embedding(7, 64), encoder, nn.Linear(64, 3))

    ids = torch.randint(7, (2, 1024 if DEVICE == "cuda" else 8))  # long texts are summed in parallel
    tasks = [to.Task("a", *[(ids, ids % 3)] * 2)]
    learner = to.Learner(model, steps=5, lr=0.1, problem="tokens", device=DEVICE)
    tiny.assert_same_weights(*(to.train(learner, tasks).model for _ in range(2)), 0)


@needs_cuda
def test_auto_picks_cuda_and_leaves_the_callers_data(tasks):
    run = to.train(to.Learner(to.relu_net, steps=1), tasks)
    assert run.model[2].weight.is_cuda and tasks[0].train[0].is_cpu


@needs_cuda
def test_workers_give_the_same_runs(tasks):
    learner = to.Learner(conv_net, steps=5, metric=LOSS)
    alone, spread = (scores(to.train_orders(learner, tasks, ORDERS, n_jobs=n)) for n in (1, 2))
    assert alone == spread


@needs_two
def test_a_run_on_the_second_gpu_resumes_there(tasks, stop_after, tmp_path):
    learner = to.Learner(
        conv_net, steps=3, method=to.Replay(20), head="per-task", metric=LOSS, device="cuda:1"
    )
    with stop_after(2):
        to.train_orders(learner, tasks, ORDERS[:1], store=tmp_path)
    resumed = to.train_orders(learner, tasks, ORDERS[:1], store=tmp_path)
    assert scores(resumed) == scores(to.train_orders(learner, tasks, ORDERS[:1]))
