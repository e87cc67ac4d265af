"""Curvature is right for every kind of layer, or the layer that prevents it is named."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import taskorder as to
from taskorder.curvature import directional_curvature


class Wrapped(nn.Module):
    """A layer between two linear ones, so that its second derivative matters."""

    def __init__(self, layer, call=lambda layer, x: layer(x)):
        super().__init__()
        self.front, self.layer, self.head, self.call = nn.Linear(4, 4), layer, nn.Linear(4, 1), call

    def forward(self, x):
        return self.head(self.call(self.layer, self.front(x)).mean(1))


class OnceOnly(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, gradient):
        return 2 * gradient


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture
def pair():
    torch.manual_seed(0)
    splits = [(torch.randn(12, 3, 4).double(), torch.randint(2, (12,))) for _ in range(2)]
    return [to.Task(name, split, split) for name, split in zip("jk", splits, strict=True)]


def by_finite_differences(model, source, target):
    model = copy.deepcopy(model).eval()
    parameters = [p for p in model.parameters() if p.requires_grad]

    def gradient(task):
        loss = F.binary_cross_entropy_with_logits(model(task.train[0])[:, 0], task.train[1].double())
        return torch.cat(
            [g.to_dense().flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)]
        )

    direction, here, slopes = gradient(target), nn.utils.parameters_to_vector(parameters).detach(), []
    for step in (1e-6, -1e-6):
        nn.utils.vector_to_parameters(here + step * direction, parameters)
        slopes.append(gradient(source) @ direction)
    return float(slopes[0] - slopes[1]) / 2e-6


LAYERS = {
    "attention": lambda: Wrapped(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
    "lstm": lambda: Wrapped(nn.LSTM(4, 4, batch_first=True), lambda layer, x: layer(x)[0]),
    "gru": lambda: Wrapped(nn.GRU(4, 4, batch_first=True), lambda layer, x: layer(x)[0]),
    "hard sigmoid": lambda: Wrapped(nn.Sequential(nn.Hardswish(), nn.Hardsigmoid(inplace=True))),
    "embedding bag": lambda: Wrapped(
        nn.EmbeddingBag(2, 4), lambda layer, x: x * layer((x[:, 0] > 0).long())[:, None]
    ),
    "sparse": lambda: Wrapped(
        nn.Embedding(2, 4, sparse=True), lambda layer, x: x * layer((x[..., 0] > 0).long())
    ),
    "frozen": lambda: Wrapped(nn.Linear(4, 4).requires_grad_(False)),
    "unused": lambda: Wrapped(nn.Linear(4, 4), lambda layer, x: x.tanh()),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_curvature_matches_finite_differences(kind, pair):
    model = LAYERS[kind]().double()
    expected = by_finite_differences(model, *pair)
    assert directional_curvature(model, pair[0], pair[1:])["k"] == pytest.approx(expected, rel=1e-5)
    # Float32 has faster kernels of its own.
    assert directional_curvature(model.float(), pair[0], pair[1:])["k"] == pytest.approx(expected, rel=1e-3)


def raw_kernel(x):
    rows = torch.arange(x.numel() // 4)
    return torch.embedding_bag(x.reshape(-1, 4), rows, rows)[0].view_as(x)


@pytest.mark.parametrize("function", [OnceOnly.apply, raw_kernel])
def test_a_layer_without_a_second_derivative_is_named(function, pair):
    with pytest.raises(ValueError, match=r"layer 'layer' \(Calls\) has none"):
        directional_curvature(Wrapped(Calls(function)).double(), pair[0], pair[1:])


def test_batchnorm_and_dropout_are_left_as_they_were(pair):
    model = Wrapped(nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5), nn.BatchNorm1d(3).eval())).double()
    original = copy.deepcopy(model)
    first, second = (directional_curvature(model, pair[0], pair[1:], seed=seed)["k"] for seed in (0, 1))
    assert first == second
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert [m.training for m in model.modules()] == [m.training for m in original.modules()]
    assert all(parameter.grad is None for parameter in model.parameters())


def test_one_graph_serves_every_target(pair):
    builds_a_graph = []

    class Noting(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return 2 * x

        @staticmethod
        def backward(context, gradient):
            builds_a_graph.append(torch.is_grad_enabled())
            return 2 * gradient

    targets = [to.Task(name, pair[1].train, pair[1].val) for name in "abc"]
    found = directional_curvature(Wrapped(Calls(Noting.apply)).double(), pair[0], targets)
    assert list(found.index) == list("abc") and sum(builds_a_graph) == 1


def test_a_backward_pass_that_leaves_the_graph_is_refused(pair):
    class Detached(OnceOnly):
        @staticmethod
        def backward(context, gradient):
            return 2 * gradient.detach()

    with pytest.raises(ValueError, match=r"layer 'layer' \(Calls\) has none"):
        directional_curvature(Wrapped(Calls(Detached.apply)).double(), pair[0], pair[1:])


def test_resnets_shortcut_gives_the_same_curvature():
    torch.manual_seed(0)
    splits = [(torch.rand(6, 3, 32, 32), torch.arange(6) % 2) for _ in range(2)]
    tasks = [to.Task(name, split, split) for name, split in zip("jk", splits, strict=True)]
    learner = to.Learner(lambda: to.resnet18().double(), steps=1, device="cpu")
    fast, stock = (to.task_distances(learner.replace(fast=flag), tasks).to_numpy() for flag in (True, False))
    assert fast == pytest.approx(stock, rel=1e-6)
