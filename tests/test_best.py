"""The search over orders against every order trained in full, and against counts of what passed through the model."""

import copy
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from tiny import PLAIN, learner_for, tasks_for
from torch import nn

import taskorder as to


def line_tasks(angles, n_train=400, n_val=300):
    """Each task's label is the side of a line through the origin, at its angle in degrees."""
    x = torch.randn(n_train + n_val, 2, generator=torch.Generator().manual_seed(0))
    tasks = []
    for name, angle in angles.items():
        y = x @ torch.tensor([np.cos(np.radians(angle)), np.sin(np.radians(angle))]).float() > 0
        tasks.append(to.Task(name, (x[:n_train], y[:n_train]), (x[n_train:], y[n_train:])))
    return tasks


def line():
    return nn.Linear(2, 1)


def by_order(learner, tasks, **options):
    return to.train_best(learner, tasks, **{"methods": [learner.method]} | options)


FAN = {"middle": 45, "left": 0, "right": 90, "odd": 200}
LEARNER = to.Learner(line, steps=20, batch_size=16, lr=1.0, threads=1)


def test_it_finds_one_of_the_best_orders_and_reports_the_run_that_train_gives():
    tasks = line_tasks(FAN)
    best = by_order(LEARNER, tasks, seed=3)
    runs = to.train_orders(LEARNER, tasks, permutations(FAN), seeds=[3], n_jobs=1)
    assert best.average >= runs.average_accuracy.quantile(0.7)
    # The run draws 320 of 400 examples, so those that are held out are never missed.
    plain = to.train(LEARNER, tasks, best.order, seed=3)
    assert best.run.scores.equals(plain.scores) and best.run.initial_accuracy.equals(plain.initial_accuracy)
    assert best.model.weight.equal(plain.model.weight) and best.merged == ()
    assert best.final.to_dict() == plain.scores.iloc[-1].to_dict()
    assert best.order == best.tried.order[0] and best.tried.objective.is_monotonic_decreasing


def test_val_has_no_say():
    tasks = line_tasks(FAN)
    flipped = [to.Task(task.name, task.train, (task.val[0], ~task.val[1])) for task in tasks]
    honest, poisoned = (by_order(LEARNER, each, merge=True) for each in (tasks, flipped))
    assert honest.tried.equals(poisoned.tried) and honest.averages.equals(poisoned.averages)
    assert poisoned.average == pytest.approx(1 - honest.average)


def test_no_example_is_both_trained_on_and_judged_on():
    seen = {True: set(), False: set()}

    class Spy(nn.Linear):
        def forward(self, x):
            if len(x) > 4:  # the checks try the model on a few examples
                seen[self.training].update(x[:, 0].tolist())
            return super().forward(x)

    x = torch.arange(300.0)[:, None] / 300
    splits = [(x[start : start + 100], torch.arange(100) % 2) for start in (0, 100, 200)]
    tasks = [to.Task(f"t{i}", split, (x[:1], [0])) for i, split in enumerate(splits)]
    with warnings.catch_warnings(action="ignore"):
        best = by_order(
            LEARNER.replace(model=Spy(1, 1), steps=10, batch_size=20, lr=0.1), tasks, budget=2, n_jobs=1
        )
    assert len(seen[False]) == 42 and len(seen[True]) == 258 and not seen[True] & seen[False]
    assert best.run.examples.train.sum() == len(seen[True])


def test_a_search_that_watches_a_task_shares_no_scores_with_one_that_trains_it(tmp_path):
    search = partial(by_order, LEARNER, line_tasks(FAN), budget=4, n_jobs=1)
    for watch in ([], ["odd"], ["left"]):
        assert search(watch=watch, store=tmp_path).tried.equals(search(watch=watch).tried)


@pytest.mark.parametrize(
    ("budget", "settings", "options"),
    [
        (1, {}, {}),
        (1.3, {}, {}),
        (3, {}, {}),
        (9, {"head": "per-task"}, {}),
        (3, {"steps": 400}, {}),
        (4, {}, {"merge": True}),
        (3, {"method": to.Replay(20)}, {}),
        (3, {"epochs": 2}, {"objective": "forgetting", "watch": ["odd"]}),
        (1.5, {}, {"methods": "auto"}),
        (3, {"steps": 100}, {"methods": "auto"}),
        (7, {"head": "per-task", "steps": 100}, {"methods": "auto", "keep_examples": 10}),
    ],
)
def test_cost_is_what_passed_through_the_model(budget, settings, options):
    passed = []

    def count(_, inputs, outputs):
        if not inputs[0].equal(tasks[0].val[0]):
            passed.append(len(outputs) / (1 if outputs.requires_grad else 3))

    def model():
        net = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
        net.register_forward_hook(count)
        return net

    learner, tasks = LEARNER.replace(model=model, lr=0.05, **settings), line_tasks(FAN, n_val=1)
    trained = [task for task in tasks if task.name not in options.get("watch", [])]
    to.train(learner.replace(method=None, steps=1), trained)
    checks = sum(passed) - 16 * len(trained)  # every call first tries the model on a few examples
    passed.clear()
    to.train(learner, trained)
    one_run = sum(passed) - checks
    passed.clear()
    best = by_order(learner, tasks, budget=budget, n_jobs=1, **options)
    assert (
        best.cost == pytest.approx((sum(passed) - checks) / one_run, abs=0.02)
        and budget - (1.2 if "methods" not in options else 3) < best.cost <= budget
    )


@pytest.mark.parametrize("n", [4, 8])
@pytest.mark.parametrize("merge", [False, True])
def test_everything_tried_keeps_the_constraints(n, merge):
    tasks = line_tasks({f"t{i}": 25 * i for i in range(n)})
    best = by_order(LEARNER, tasks, budget=4, first="t2", before=[("t3", "t0")], merge=merge)
    assert len(best.tried) > 2
    assert all(o[0] == "t2" and o.index("t3") < o.index("t0") and len(set(o)) == n for o in best.tried.order)


def test_the_goal_decides():
    tasks = line_tasks({"a": 0, "b": 60, "c": 120})
    options = {"budget": 6.5}  # enough for every order
    assert by_order(LEARNER, tasks, **options).order[-1] in "bc"
    assert by_order(LEARNER, tasks, weights={"a": 20}, **options).order[-1] == "a"
    assert by_order(LEARNER, tasks, objective=lambda s: s["c"] - s["a"], **options).order[-1] == "c"
    kept = by_order(LEARNER, tasks, floors={"a": 0.8}, **options)
    assert kept.final["a"] >= 0.8 and kept.tried.shortfall[0] == 0 < kept.tried.shortfall.max()
    runs = to.train_orders(LEARNER, tasks, permutations("abc"), n_jobs=1)
    worst = by_order(LEARNER, tasks, objective="worst", **options)
    assert worst.final.min() > runs.accuracy.map(lambda table: table.iloc[-1].min()).max() - 0.06
    assert by_order(LEARNER, tasks, objective="forgetting", **options).run.forgetting < runs.forgetting.mean()


@pytest.mark.parametrize("call", [by_order, to.choose_order])
@pytest.mark.parametrize(("angle", "last"), [(-20, "a"), (110, "b")])
def test_a_watched_task_is_scored_and_never_trained(call, angle, last):
    *tasks, base = line_tasks({"a": 0, "b": 90, "base": angle})
    trained = []
    learner = LEARNER.replace(steps=60, method=lambda stage: trained.append(stage.task) or stage.fit())
    result = call(learner, tasks, budget=4, objective="average", watch=[base], weights={"base": 5}, n_jobs=1)
    assert result.order[-1] == last and set(trained) == {"a", "b"}
    if call is by_order:
        inputs, labels = base.val
        assert result.final["base"] == ((result.model(inputs)[:, 0] > 0) == labels).double().mean()


def test_planners_follow_floors_or_say_that_they_cannot():
    tasks = line_tasks({"a": 0, "b": 60, "c": 120})
    for method in ("auto", "exhaustive"):
        assert (
            to.choose_order(LEARNER.replace(steps=60), tasks, method, floors={"a": 0.85}, n_jobs=1).order[-1]
            == "a"
        )
    assert "every floor" in to.choose_order(LEARNER, tasks, "exhaustive", floors={"a": 2}, n_jobs=1).note
    with pytest.raises(ValueError, match="scores no order"):
        to.choose_order(LEARNER, tasks, "curvature", floors={"a": 0.85})


def test_an_error_is_minimised():
    x = torch.randn(500, 1, generator=torch.Generator().manual_seed(0))
    slopes = {"middle": 0.0, "low": -3.0, "high": 3.0}
    tasks = [
        to.Task(name, (x[:400], s * x[:400, 0]), (x[400:], s * x[400:, 0])) for name, s in slopes.items()
    ]
    learner = to.Learner(lambda: nn.Linear(1, 1), steps=30, batch_size=16, lr=0.2, problem="regression")
    best = by_order(learner, tasks, budget=4)
    assert best.order[-1] == "middle" and best.average == pytest.approx(
        2 * x[400:].square().mean().sqrt().item(), rel=0.02
    )
    assert best.tried.average_rmse.is_monotonic_increasing
    for call in (by_order, to.choose_order):
        with pytest.raises(ValueError, match="higher_is_better=False"):
            call(learner, tasks, objective=lambda scores: scores.mean())
    minimised = by_order(learner, tasks, budget=4, objective=np.mean, higher_is_better=False)
    negated = by_order(learner, tasks, budget=4, objective=lambda scores: -scores.mean())
    assert minimised.order[-1] == negated.order[-1] == "middle"
    assert list(minimised.tried.objective) == pytest.approx(list(minimised.tried.average_rmse))
    with pytest.warns(UserWarning, match="Nothing that was tried keeps every floor"):
        by_order(learner, tasks, floors={"low": 1, "high": 1})


def test_an_average_is_the_mean_of_the_orders_that_it_names(tmp_path):
    def model():
        return nn.Sequential(nn.Linear(2, 1), nn.Linear(1, 1))

    tasks = line_tasks({"a": 0, "b": 80}, n_train=1000)
    learner = LEARNER.replace(model=model, head="per-task", steps=40)
    best = by_order(learner, tasks, objective="worst", merge=True, seed=1)
    assert sorted(best.merged) == [("a", "b"), ("b", "a")] and "average" in best.note and "b → a" in best.note
    best.save(tmp_path / "model.safetensors")
    for task in tasks:
        ends = [
            to.train(learner, tasks, order, seed=1).model_for(task.name).state_dict() for order in best.merged
        ]
        mean = {name: (ends[0][name] + ends[1][name]) / 2 for name in ends[0]}
        loaded = to.load_model(learner, tmp_path / "model.safetensors", task.name)
        torch.testing.assert_close(best.model_for(task.name).state_dict(), mean)
        torch.testing.assert_close(loaded.state_dict(), mean)
        assert best.final[task.name] == ((loaded(task.val[0])[:, 0] > 0) == task.val[1]).double().mean()


def test_twenty_tasks_hold_few_states():
    live = []

    def counting(stage):
        if len(stage.memory.setdefault("seen", [])) % 10 == 9:
            live.append(sum(type(each) is Tiny for each in gc.get_objects()))
        stage.memory["seen"].append(stage.task)
        stage.fit()

    tasks = line_tasks({f"t{i}": 40 if i < 19 else 220 for i in range(20)})
    gc.collect()
    before = sum(type(each) is Tiny for each in gc.get_objects())
    best = by_order(
        LEARNER.replace(model=lambda: Tiny(2, 1), method=counting, steps=15), tasks, budget=3, n_jobs=1
    )
    assert best.order[-1] != "t19" and len(best.tried) > 3 and best.run.scores.shape == (20, 20)
    assert max(live) - before <= 12 + 5  # the search keeps twelve


class Tiny(nn.Linear):
    def forward(self, x):
        return super().forward(x)


@pytest.mark.parametrize("where", ["threads", "processes"])
def test_workers_change_nothing(where):
    learner, tasks, forward = LEARNER.replace(model=lambda: Tiny(2, 1)), line_tasks(FAN), Tiny.forward
    alone = by_order(learner, tasks, budget=8, n_jobs=1)
    with ThreadPoolExecutor(2) as threads:
        options = {"executor": threads} if where == "threads" else {"n_jobs": 2}
        spread = by_order(learner, tasks, budget=8, **options)
    assert spread.tried.equals(alone.tried) and spread.model.weight.equal(alone.model.weight)
    assert type(spread.model) is Tiny and Tiny.forward is forward


@pytest.mark.parametrize("merge", [False, True])
def test_an_interrupted_search_resumes_and_a_finished_one_trains_nothing(
    merge, tmp_path, trained, stop_after
):
    tasks, options = (
        line_tasks({f"t{i}": 25 * i for i in range(6)}),
        {"budget": 5, "merge": merge, "n_jobs": 1},
    )
    whole = by_order(LEARNER, tasks, **options)
    total = len(trained)
    with stop_after(total - 4):
        by_order(LEARNER, tasks, store=tmp_path, **options)
    for _ in range(2):
        again = by_order(LEARNER, tasks, store=tmp_path, **options)
        assert len(trained) == 2 * total and again.cost == whole.cost and again.merged == whole.merged
        assert again.run.scores.equals(whole.run.scores) and again.model.weight.equal(whole.model.weight)
    assert len(list(tmp_path.glob("checkpoints/*"))) == len({whole.order, *whole.merged})
    assert to.read_store(tmp_path).empty


def test_an_order_that_diverges_is_dropped_unless_it_is_the_first():
    def fragile(stage):
        stage.fit()
        if stage.task == "a" and stage.memory.get("last") == "b":
            stage.model.weight.data.fill_(torch.nan)
        stage.memory["last"] = stage.task

    tasks, learner = line_tasks({"a": 0, "b": 90}), LEARNER.replace(method=fragile)
    best = by_order(learner, tasks, n_jobs=1)
    assert list(best.tried.order) == [("a", "b")] and "diverged" in best.note
    with pytest.raises(FloatingPointError, match="diverged"):
        by_order(learner, tasks[::-1], n_jobs=1)


@pytest.mark.parametrize("head", ["shared", "per-task"])
def test_joint_training_is_a_plain_loop_over_the_mixture(head):
    """With batches that hold everything, one step is gradient descent on a mixture that the test can rebuild."""
    tasks, batches = line_tasks({"a": 0, "b": 90}, n_train=30), []
    start = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    tagged = [to.Task(t.name, (t.train[0] + 100 * i, t.train[1]), t.val) for i, t in enumerate(tasks)]

    def loss(logits, labels):
        batches[-1] = batches[-1], labels
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], labels.float())

    hook = start[0].register_forward_pre_hook(
        lambda layer, x: batches.append(x[0]) if layer.training else None
    )
    learner = to.Learner(
        start, steps=4, batch_size=10, lr=1e-4, head=head, loss=loss, schedule=lambda f: 1 - f
    )
    with warnings.catch_warnings(action="ignore"):
        joint = to.train_jointly(learner, tagged)
    hook.remove()
    assert [len(x) for x, _ in batches] == [10] * 8 and sum(
        int((x[:, 0] > 50).sum()) for x, _ in batches
    ) == 40
    assert sum(0 < (x[:, 0] > 50).sum() < 10 for x, _ in batches) > 5

    heads = [start[1], nn.Linear(3, 1) if head == "per-task" else start[1]]
    heads[1].load_state_dict(start[1].state_dict())
    optimizer = torch.optim.SGD(nn.ModuleList([start, *heads]).parameters())
    for step, (x, y) in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 1e-4 * (1 - step / 8)
        optimizer.zero_grad()
        logits = torch.where(x[:, :1] > 50, heads[1](start[0](x)), heads[0](start[0](x)))
        nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y.float()).backward()
        optimizer.step()
    for task, own in zip("ab", heads, strict=True):
        torch.testing.assert_close(
            joint.model_for(task).state_dict(), nn.Sequential(start[0], own).state_dict()
        )


def test_a_plan_never_rehearses_for_a_step_or_two_and_admits_when_it_cannot_tell():
    tasks = line_tasks(FAN)
    for head in ("shared", "per-task"):
        assert to.choose_order(LEARNER.replace(head=head), tasks).rehearsals.steps.min() >= 5
    plan = to.choose_order(LEARNER, tasks, budget=0.4)
    assert plan.rehearsals is None and "can't be told apart" in plan.note and "train_best" in plan.note


def test_copies_of_one_task_are_rarely_claimed_to_differ():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(300, 4, generator=generator)
    y = x.sum(dim=1) + torch.randn(300, generator=generator) > 0
    tasks = [to.Task(name, (x, y), (x, y)) for name in "abc"]
    learner = to.Learner(lambda: nn.Linear(4, 1), steps=150, batch_size=32, lr=0.1, threads=1)
    notes = [to.choose_order(learner, tasks, seed=seed, n_jobs=1).note for seed in range(12)]
    assert sum("Orders differ" in note for note in notes) <= 2


@pytest.mark.parametrize("problem", ["regression", "multilabel", "tokens", "language", "own"])
def test_every_problem_can_be_searched_merged_and_mixed(problem):
    learner, tasks = learner_for(problem, steps=8, lr=0.1), tasks_for(problem, "abc")
    best = by_order(learner, tasks, budget=4, merge=True, n_jobs=1)
    assert len(best.tried) > 1 and len(best.averages) > 0 and best.cost <= 4
    for result in (best, to.train_jointly(learner, tasks)):
        by_hand = [
            float(PLAIN[problem][1](result.model(task.val[0]).detach(), task.val[1])) for task in tasks
        ]
        assert result.final.tolist() == pytest.approx(by_hand) and result.metric == PLAIN[problem][2]


@pytest.mark.xdist_group("hugging face")
@pytest.mark.parametrize("options", [{}, {"use_rslora": True}])
def test_an_average_of_lora_adapters_is_the_mean_of_their_weights(options, tmp_path):
    peft = pytest.importorskip("peft")

    def base():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 3))

    def folded(model):
        return copy.deepcopy(model).merge_and_unload()[0].weight

    x = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
    splits = {name: (x, x.roll(shift, 1)) for shift, name in enumerate("ab")}
    tasks = [to.Task(name, split, split) for name, split in splits.items()]
    config = partial(peft.LoraConfig, r=2, lora_alpha=3, target_modules=["0"], **options)
    learner = LEARNER.replace(
        model=lambda: peft.get_peft_model(base(), config()), problem="regression", lr=0.3
    )
    best = by_order(learner, tasks, objective="worst", merge=True)
    assert len(best.merged) == 2
    mean = sum(folded(to.train(learner, tasks, order).model) for order in best.merged) / 2
    best.save(tmp_path / "ours.safetensors")
    best.model.save_pretrained(tmp_path / "theirs")
    reloaded = (
        to.load_model(learner, tmp_path / "ours.safetensors"),
        peft.PeftModel.from_pretrained(base(), tmp_path / "theirs"),
    )
    for model in (best.model, *reloaded):
        torch.testing.assert_close(folded(model), mean)
    assert best.run.model.peft_config["default"].r == 2
