"""`train_best` over methods and orders, against each method trained alone."""

from functools import partial

import pytest
import torch
from torch import nn

import taskorder as to

search = partial(to.train_best, n_jobs=1, progress=False)
train = partial(to.train, progress=False)


def new_classes(n_tasks=3, n=150):
    generator = torch.Generator().manual_seed(0)
    centres = torch.randn(2 * n_tasks, 16, generator=generator) + 1

    def split(first):
        labels = torch.tensor([first, first + 1]).repeat(n)
        return centres[labels] + 0.7 * torch.randn(len(labels), 16, generator=generator), labels

    return [to.Task(f"t{i}", split(2 * i), split(2 * i)) for i in range(n_tasks)]


def net(width, outputs=6):
    return nn.Sequential(nn.Linear(16, width), nn.Tanh(), nn.Linear(width, outputs))


TASKS = new_classes()
WIDE = to.Learner(partial(net, 64), steps=60, batch_size=32, lr=0.03, optimizer=torch.optim.Adam, threads=1)
NARROW = WIDE.replace(model=partial(net, 3), steps=150)


@pytest.mark.parametrize(("learner", "winner"), [(WIDE, to.AnalyticHead), (NARROW, to.Distill)])
def test_it_comes_close_to_joint_training_by_the_method_that_suits(learner, winner):
    best = search(learner, TASKS)
    plain, joint = train(learner, TASKS).average, to.train_jointly(learner, TASKS, progress=False).average
    assert (best.average - plain) / (joint - plain) > 0.85 and best.cost <= 3
    assert type(best.learner.method) is winner and best.learner == learner.replace(method=best.learner.method)
    assert best.note.startswith(f"{best.tried['method'][0]} won") and "lost" not in best.note
    assert "plain" in set(best.methods["method"]) and not best.methods["method"].str.contains("Replay").any()


def test_a_solved_head_is_handed_over_as_train_gives_it():
    best = search(WIDE, TASKS, seed=2)
    again = train(best.learner, TASKS, best.order, seed=2)
    assert best.run.scores.equals(again.scores) and best.model[2].weight.equal(again.model[2].weight)
    assert "order makes no difference" in best.note


def test_the_note_says_when_the_earlier_tasks_were_lost():
    best = search(WIDE, TASKS, methods=[None])
    assert best.average < 0.7 and "largely lost" in best.note and set(best.tried["method"]) == {"plain"}


def test_val_has_no_say_in_the_method():
    shuffled = [to.Task(task.name, task.train, (task.val[0], task.val[1].roll(1))) for task in TASKS]
    honest, poisoned = (search(WIDE, each) for each in (TASKS, shuffled))
    assert honest.tried.equals(poisoned.tried) and honest.methods.equals(poisoned.methods)


def test_the_candidates_are_those_that_were_allowed():
    def names(learner=WIDE, **options):
        return set(search(learner.replace(steps=10), TASKS, **{"budget": 9} | options).methods["method"])

    assert "Replay(per_task=5)" in names(keep_examples=5)
    assert names(objective="forgetting", budget=3) == {"plain"}
    assert names(methods=[to.EWC(examples=4), to.RegMean()]) == {"EWC(examples=4)", "RegMean()"}
    assert "plain" not in names(WIDE.replace(method=to.RegMean()))
    squashed = WIDE.replace(model=lambda: nn.Sequential(net(8), nn.Tanh()))
    assert not any("AnalyticHead" in name for name in names(squashed))
    with pytest.raises(ValueError, match="changes that layer's outputs"):
        names(squashed, methods=[None, to.AnalyticHead()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "all"}, "'auto' or a list"),
        ({"methods": to.RegMean()}, "'auto' or a list"),
        ({"methods": []}, r"methods=\[None\]"),
        ({"methods": [to.RegMean]}, "function or an instance"),
        ({"methods": [to.Replay(50)], "keep_examples": 20}, "more than keep_examples"),
        ({"keep_examples": -1}, "keep_examples"),
        ({"methods": [to.Distill()], "budget": 1}, "Raise the budget"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        search(WIDE, TASKS, **options)


def test_a_method_that_diverges_leaves_the_others():
    best = search(WIDE.replace(model=partial(nn.Linear, 16, 6), optimizer=torch.optim.SGD, lr=1e38), TASKS)
    assert "Plain training failed: Training diverged" in best.note and best.average > 0.9


def test_a_finished_search_trains_nothing_again(tmp_path, trained):
    whole = search(NARROW, TASKS)
    total = len(trained)
    for _ in range(2):
        again = search(NARROW, TASKS, store=tmp_path)
        assert len(trained) == 2 * total and again.tried.equals(whole.tried) and again.cost == whole.cost
        assert again.model[2].weight.equal(whole.model[2].weight)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 1


def test_many_tasks_train_no_stage_twice(trained):
    learner = WIDE.replace(model=partial(net, 8, 32), steps=12)
    best = search(learner, new_classes(16, n=30), methods=[None, to.RegMean()])
    assert best.run.scores.notna().all(axis=None) and len(trained) <= 3 * 16


def test_going_on_keeps_the_starts_method_unless_it_can_watch(tmp_path):
    first = search(WIDE, TASKS[:2])
    first.save(tmp_path / "all", memory=True)
    first.save(tmp_path / "model")
    unbroken = train(first.learner, TASKS)
    for start in (first, tmp_path / "all"):
        best = search(WIDE, TASKS[2:], start=start)
        assert best.learner.method == first.learner.method
        assert best.model[2].weight.equal(unbroken.model[2].weight)
    with pytest.raises(ValueError, match="memory=True"):
        search(WIDE, TASKS[2:], start=tmp_path / "model")
    watching = search(WIDE, TASKS[2:], start=first, watch=TASKS[:2])
    assert "plain" in set(watching.methods["method"]) and watching.average == pytest.approx(unbroken.average)
    assert "largely lost" in search(WIDE, TASKS[2:], start=tmp_path / "model", watch=TASKS[:2]).note


def test_a_lone_task_too_small_to_hold_examples_out_is_trained_as_it_is():
    tiny = new_classes(1, n=3)
    best = search(WIDE, tiny)
    assert best.cost == 1 and best.model[2].weight.equal(train(WIDE, tiny).model[2].weight)


@pytest.mark.parametrize(("shift", "is_stated"), [(0.1, False), (10, True)])
def test_an_error_that_stays_small_is_not_mentioned(shift, is_stated):
    x = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    pairs = [(x, 3 * x.sum(1) + offset) for offset in (0, shift)]
    tasks = [to.Task(str(i), pair, pair) for i, pair in enumerate(pairs)]
    best = search(to.Learner(nn.Linear(4, 1), steps=60, lr=0.1, problem="regression"), tasks, budget=1)
    assert best.final["0"] == pytest.approx(shift, rel=0.05) and ("rmse went from" in best.note) == is_stated
    first = train(best.learner, tasks[:1])
    note = search(best.learner, tasks[1:], start=first, watch=tasks[:1], budget=1).note
    assert "lost" not in note and f"rmse went from {first.average:.3g} to {shift:.3g}." in note


def test_a_model_with_its_own_training_step_races_only_methods_that_take_no_steps():
    class Own(nn.Sequential):
        def training_step(self, batch):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def own_steps(stage):
        optimizer = torch.optim.SGD(stage.model.parameters(), lr=0.1)
        for batch in stage.batches():
            optimizer.zero_grad()
            stage.model.training_step(batch).backward()
            optimizer.step()

    best = search(WIDE.replace(model=Own(*net(8)), method=own_steps, steps=20), TASKS, budget=9)
    assert set(best.methods["method"]) == {"own_steps", "AnalyticHead()"} and "failed" not in best.note


@pytest.mark.parametrize("has_start", [True, False])
def test_a_tiny_error_of_a_model_that_was_good_already_is_not_called_lost(has_start):
    x = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    pairs = [(x, 3 * x.sum(1) + offset) for offset in (0, 0.001, -0.01)]
    first, *tasks = (to.Task(str(i), pair, pair) for i, pair in enumerate(pairs))
    learner = to.Learner(nn.Linear(4, 1), steps=60, lr=0.1, problem="regression")
    run = train(learner, [first])
    if has_start:
        note = search(learner, tasks, start=run, budget=1).note
    else:
        note = search(learner.replace(model=run.model), [first, tasks[1]], first="0", budget=1).note
    assert "lost" not in note and "rmse went from" in note
