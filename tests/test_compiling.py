"""`Learner(compile=True)`, against the ordinary loop and plain PyTorch.

Building C++ takes seconds for each form of a step, so most tests run the traced graph without it. With
TASKORDER_COMPILE_ALL=1, as in `make gpu-check`, all of them build it.
"""

import os
import random
import re
import subprocess
import sys
import time
import warnings
from functools import partial
from itertools import permutations
from unittest.mock import Mock

import pytest
import tiny
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import taskorder as to

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LOSS = to.Metric("log_loss", nn.functional.cross_entropy, higher_is_better=False)
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA device")
pytestmark = [
    pytest.mark.skipif(
        not tiny.can_compile(), reason="needs g++, and a torch that can trace a backward pass"
    ),
    pytest.mark.xdist_group("compiling"),
]


@pytest.fixture
def graphs(monkeypatch):
    """A list with an entry for each graph that reaches torch's compiler: the number of times that it has run."""
    from torch._inductor import compile_fx

    runs = []

    def counting(graph, inputs, original=compile_fx.compile_fx, **options):
        if os.environ.get("TASKORDER_COMPILE_ALL"):
            with monkeypatch.context() as patches:
                patches.setattr(compile_fx, "compile_fx", original)  # which calls itself
                program = original(graph, inputs, **options)
        else:
            program = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        place = len(runs)
        runs.append(0)

        def run(*given):
            runs[place] += 1
            return program(*given)

        return run

    torch.compiler.reset()
    monkeypatch.setattr(compile_fx, "compile_fx", counting)
    yield runs
    torch.compiler.reset()


def both(learner, tasks, tolerance=1e-9):
    """Checks the compiled run against the ordinary one."""
    learner = learner.replace(device=DEVICE)
    ordinary = to.train(learner, tasks)
    compiled = to.train(learner.replace(compile=True), tasks)
    tiny.assert_same_weights(compiled.model, ordinary.model, tolerance)
    assert compiled.scores.to_numpy() == pytest.approx(ordinary.scores.to_numpy(), abs=1e-6)


def normed():
    torch.manual_seed(0)
    layers = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2 * (DEVICE == "cpu"))
    return nn.Sequential(*layers, nn.Linear(8, 3)).double()


@pytest.mark.parametrize("problem", list(tiny.PLAIN))
def test_each_problem_agrees_with_plain_pytorch(problem, graphs):
    tasks = tiny.tasks_for(problem)
    run = to.train(tiny.learner_for(problem, steps=6, compile=True, device=DEVICE), tasks)
    expected = tiny.plain_loop(tiny.model_for(problem), tasks, tiny.PLAIN[problem][0], steps=6)[-1]
    tiny.assert_same_weights(run.model.cpu(), expected)
    assert graphs == [8]


@pytest.mark.parametrize(
    "settings",
    [
        {
            "optimizer": partial(torch.optim.SGD, momentum=0.9, dampening=0.1, weight_decay=0.01),
            "reset_optimizer": False,
            "epochs": 3,  # whose last batch is short
            "clip": 0.2,
        },
        {
            "optimizer": partial(torch.optim.AdamW, amsgrad=True),
            "schedule": lambda fraction: min(3 * fraction, 1 - fraction),
            "groups": {"4": {"lr": 0.03, "weight_decay": 0.5}},
            "head": "per-task",
        },
        {"optimizer": torch.optim.Adam, "reset_optimizer": False, "epochs": 3, "loss": nn.CrossEntropyLoss()},
    ],
)
def test_settings_agree_with_the_ordinary_loop(settings, graphs):
    learner = tiny.learner_for(model=normed(), steps=7, batch_size=10, lr=0.05).replace(**settings)
    both(learner, tiny.tasks_for(names="abc"))
    assert len(graphs) == 1 and graphs[0] >= 12


@pytest.mark.parametrize(
    ("method", "head", "forms"),
    [
        (to.EWC(10, 8), "shared", 2),
        (to.Replay(10), "per-task", 3),
        (to.Replay(4), "shared", 2),
        (to.Distill(), "per-task", 2),
        (to.RegMean(), "shared", 1),
    ],
)
def test_methods_agree_and_no_order_seed_or_rate_compiles_again(method, head, forms, graphs):
    learner = tiny.learner_for(model=normed(), steps=5, batch_size=12, lr=0.05, method=method, head=head)
    tasks = tiny.tasks_for(names="abc")
    both(learner, tasks, 1e-7)
    to.train(learner.replace(compile=True, lr=0.01, device=DEVICE), tasks, list("cab"), seed=1)
    assert len(graphs) == forms and sum(graphs) == 18


def padded(items):
    ids, labels = zip(*items, strict=True)
    return pad_sequence(ids, True), pad_sequence(labels, True, -100)


def test_texts_of_any_length_share_one_program(graphs):
    def texts(seed):
        torch.manual_seed(seed)
        rows = [torch.randint(1, 7, (int(length),)) for length in torch.randint(1, 9 + 9 * seed, (40,))]
        return [(ids, ids % 3 if len(ids) > 3 else torch.full_like(ids, -100)) for ids in rows]

    tasks = [to.Task(name, texts(seed), texts(seed)) for seed, name in enumerate("ab")]
    learner = tiny.learner_for("tokens", steps=30, batch_size=2, collate=padded, loss=nn.CrossEntropyLoss())
    both(learner, tasks)
    assert len(graphs) == 1 and 25 < graphs[0] < 43  # a batch with no targets takes the ordinary step


class OverTime(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(4, 2)

    def forward(self, series):
        if isinstance(self.layer, nn.LSTM):
            return self.head(self.layer(series)[0][:, -1])
        return self.head(self.layer(series[:, None]).mean((2, 3)))


def series_tasks(longest):
    torch.manual_seed(0)
    rows = [(torch.randn(int(length), 4), length % 2) for length in torch.randint(5, longest + 1, (40,))]
    return [to.Task(name, rows, rows) for name in "abc"]


def padded_series(items):
    series, labels = zip(*items, strict=True)
    return pad_sequence(series, True), torch.stack(labels)


def test_an_lstm_is_built_and_agrees():
    learner = to.Learner(OverTime(nn.LSTM(4, 4, batch_first=True)), steps=8, batch_size=4, lr=0.1)
    both(learner, series_tasks(5), 1e-5)
    dropping = OverTime(nn.LSTM(4, 4, 2, batch_first=True, dropout=0.5))
    with pytest.raises(ValueError, match="skip the dropout"):
        to.train(learner.replace(model=dropping, compile=True), series_tasks(5))


def test_a_convolution_takes_replay_and_refuses_lengths_that_vary():
    learner = to.Learner(OverTime(nn.Conv2d(1, 4, 3)), steps=12, batch_size=4, lr=0.1, device=DEVICE)
    both(learner.replace(method=to.Replay()), series_tasks(5), 1e-5)
    with pytest.raises(ValueError, match=r"compile=True.*Pad or resize"):
        to.train(learner.replace(compile=True, collate=padded_series), series_tasks(30))


def test_draws_from_pythons_random_are_the_ordinary_loops():
    def jittered(stage):
        stage.fit(lambda x, y: stage.loss(x * random.uniform(0.5, 1) + random.randint(0, 2), y))

    both(
        tiny.learner_for(model=tiny.mlp().float(), steps=8, batch_size=6, method=jittered),
        tiny.tasks_for(),
        1e-5,
    )


def test_a_resnet_keeps_its_shortcut(graphs, monkeypatch):
    from torchvision.models.resnet import BasicBlock, ResNet

    from taskorder.training import loop

    torch.manual_seed(0)
    examples = torch.randn(8, 3, 32, 32, dtype=torch.float64), torch.arange(8) % 2
    learner = to.Learner(ResNet(BasicBlock, [1] * 4, 2).double(), steps=4, batch_size=8, compile=True)
    tasks = [to.Task("a", examples, examples)]
    expected = to.train(learner.replace(compile=False, fast=False, device="cpu"), tasks)
    monkeypatch.setattr(loop, "copy_back", copy_back := Mock(wraps=loop.copy_back))
    tiny.assert_same_weights(to.train(learner.replace(device="cpu"), tasks).model, expected.model, 1e-9)
    assert graphs == [2] and copy_back.called


class Stateful(nn.Linear):
    """Replaces a tensor that it reads, so its program can't be called with the same inputs again."""

    def __init__(self):
        super().__init__(4, 3, dtype=torch.float64)
        self.register_buffer("drift", torch.zeros(4, dtype=torch.float64))

    def forward(self, x):
        if self.training:
            self.drift = 0.5 * self.drift + x.mean(0)
        return super().forward(x + self.drift)


def test_state_that_changes_between_steps_is_followed(graphs):
    def annealed(stage):
        weights = iter(torch.linspace(1, 0, 8))
        stage.fit(lambda x, y, weight: weight * stage.loss(x, y), prepare=lambda x, y: (x, y, next(weights)))

    both(tiny.learner_for(model=Stateful(), steps=8, batch_size=6), tiny.tasks_for())
    both(tiny.learner_for(steps=8, batch_size=6, method=annealed), tiny.tasks_for())
    assert graphs == [12, 12]


def test_what_an_objective_notes_for_later_is_from_the_last_step(graphs):
    def noting(stage):
        def objective(inputs, labels):
            stage.memory["inputs"] = inputs
            return stage.loss(inputs, labels)

        stage.fit(objective)
        stage.model[0].bias.data += stage.memory["inputs"].mean()

    both(tiny.learner_for(steps=8, batch_size=6, method=noting), tiny.tasks_for())
    assert sum(graphs) == 12


def test_bfloat16_stays_near_the_ordinary_loop(graphs):
    learner = tiny.learner_for(model=tiny.mlp().float(), precision="bfloat16", metric=LOSS, device=DEVICE)
    runs = [to.train(learner.replace(compile=each), tiny.tasks_for()) for each in (False, True)]
    tiny.assert_same_weights(runs[0].model, runs[1].model, 0.01)
    assert graphs == [4]


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (self.calls < 100)


def hooked():
    model = tiny.mlp()
    model[0].weight.register_hook(torch.zeros_like)
    return model


def branching(stage):
    stage.fit(lambda x, y: loss if (loss := stage.loss(x, y)) > 0.5 else 2 * loss)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": Counting(4, 3).double()}, "changes from step to step"),
        ({"model": hooked()}, "skip the hooks"),
        ({"method": branching}, "can't be traced"),
        ({"optimizer": torch.optim.RMSprop}, "the optimizer is RMSprop"),
        ({"accumulate": 2}, "Drop one of them"),
    ],
)
def test_what_it_would_get_wrong_is_refused(settings, cause, graphs):
    with pytest.raises(ValueError, match=f"compile=True.*{cause}"):
        to.train(tiny.learner_for(compile=True, steps=200, **settings), tiny.tasks_for())
    assert sum(graphs) <= 1


def test_divergence_is_found_at_its_step(graphs):
    learner = tiny.learner_for("regression", lr=1e30, steps=60)
    with pytest.raises(FloatingPointError) as ordinary:
        to.train(learner, tiny.tasks_for("regression"))
    with pytest.raises(FloatingPointError) as compiled:
        to.train(learner.replace(compile=True), tiny.tasks_for("regression"))
    assert str(compiled.value) == str(ordinary.value) and graphs


def test_a_search_takes_the_setting(graphs):
    learner = tiny.learner_for(compile=True, steps=40, batch_size=8)
    assert to.train_best(learner, tiny.tasks_for(), budget=6, n_jobs=1).learner.compile and graphs


@pytest.mark.parametrize(
    ("head", "batch_size", "runs"), [("shared", 8, [18]), ("per-task", 24, [18]), ("per-task", 2, [])]
)
def test_joint_training_agrees_and_is_compiled_if_its_batches_have_one_form(head, batch_size, runs, graphs):
    learner = tiny.learner_for(
        steps=10, batch_size=batch_size, optimizer=torch.optim.Adam, head=head, device="cpu"
    )
    compiled = to.train_jointly(learner.replace(compile=True), tiny.tasks_for())
    ordinary = to.train_jointly(learner.replace(fast=False), tiny.tasks_for())
    for task in "ab":
        tiny.assert_same_weights(compiled.model_for(task), ordinary.model_for(task), 1e-9)
    assert graphs == runs


@needs_cuda
def test_cuda_graphs_are_used():
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    both(tiny.learner_for(model=normed(), steps=20, optimizer=torch.optim.Adam), tiny.tasks_for(), 1e-7)
    assert get_manager(0, create_if_none_exists=False) and not counters["inductor"]["cudagraph_skips"]


def test_workers_and_a_resume_give_the_same_numbers(tmp_path, stop_after):
    tasks = tiny.tasks_for(names="abc")
    learner = to.Learner(
        normed().float(), steps=20, batch_size=8, optimizer=torch.optim.Adam, metric=LOSS, device=DEVICE
    )

    def scores(learner, **options):
        runs = to.train_orders(learner, tasks, list(permutations("abc")), **options)
        return [float(value) for table in runs.log_loss for value in table.to_numpy().flat]

    compiled = learner.replace(compile=True)
    expected = scores(compiled, n_jobs=1)
    assert scores(compiled, n_jobs=2) == expected
    ordinary = scores(learner, n_jobs=1, store=tmp_path)
    assert expected == pytest.approx(ordinary, abs=1e-5)
    with stop_after(4):  # which the store's ordinary runs must not prevent
        scores(compiled, n_jobs=1, store=tmp_path)
    assert scores(compiled, n_jobs=1, store=tmp_path) == expected


def test_workers_that_loaded_the_compiler_serve_the_next_call():
    script = """
import multiprocessing, torch, taskorder as to
learner = to.Learner(lambda: torch.nn.Linear(2, 1), steps=5, batch_size=4, compile=True, device="cpu")
split = torch.randn(8, 2), torch.arange(8) % 2
tasks = [to.Task(name, split, split) for name in "ab"]
for _ in range(2):
    to.train_orders(learner, tasks, [tasks, tasks[::-1]], n_jobs=2, progress=False)
    print(sorted(child.pid for child in multiprocessing.active_children()))
    to.train(learner, tasks, progress=False)  # loads the compiler here too, which changes os.environ
"""
    environment = {name: value for name, value in os.environ.items() if "TORCHINDUCTOR" not in name}
    first, second = subprocess.check_output([sys.executable, "-c", script], env=environment).splitlines()
    assert first == second != b"[]"


def test_an_embedding_repeats_exactly_on_two_threads():
    torch.manual_seed(0)
    ids = torch.randint(3, (256, 64))
    model = nn.Sequential(nn.Embedding(3, 32), nn.Flatten(), nn.Linear(2048, 1))
    task = to.Task("a", (ids, ids[:, 0] % 2), (ids, ids[:, 0] % 2))
    learner = to.Learner(model, steps=50, lr=0.05, compile=True, threads=2, device=DEVICE)
    first, second = (to.train(learner, [task]).model for _ in range(2))
    tiny.assert_same_weights(first, second, 0)


def test_a_missing_compiler_is_named_while_the_bar_says_compiling(tmp_path):
    learner = "to.Learner(to.relu_net, compile=True, device='cpu')"
    script = f"import taskorder as to; to.train({learner}, to.grating_tasks(2))"
    changed = {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "TQDM_DISABLE": ""}
    environment = {name: value for name, value in (os.environ | changed).items() if value}
    shown = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "no working C++ compiler" in shown.stderr.splitlines()[-1]
    assert "compiling the step" in shown.stderr


def test_the_bar_says_when_a_later_stage_compiles(graphs, monkeypatch, capsys):
    from torch._inductor import compile_fx

    def slow(*given, quick=compile_fx.compile_fx, **options):
        time.sleep(2 * len(graphs))
        return quick(*given, **options)

    monkeypatch.setattr(compile_fx, "compile_fx", slow)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    to.train(tiny.learner_for(compile=True, steps=5, method=to.EWC()), tiny.tasks_for(), progress=True)
    assert re.search(r"1/2 \[[^]]*compiling the step", capsys.readouterr().err)


def test_only_a_long_study_mentions_the_setting_and_only_once(stop_after):
    from taskorder.training.compiling import _mention

    _mention.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for steps, mentions in [(100, 0), (30_000, 1), (30_000, 1)]:
            with stop_after(0):
                to.train_orders(tiny.learner_for(steps=steps), tiny.tasks_for(), [["a", "b"]], n_jobs=1)
            assert sum("compile=True" in str(each.message) for each in caught) == mentions
