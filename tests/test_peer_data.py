"""Benchmarks and scenarios from the real Avalanche and Continuum packages."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset
from torchvision import transforms

import taskorder as to

LABELS = np.arange(60) % 6
# The class is the shade.
IMAGES = (40 * LABELS[:, None, None, None] + np.zeros((1, 4, 4, 3))).astype(np.uint8)


def check(source, n_val):
    tasks = to.load_tasks(source)
    assert [task.classes for task in tasks] == [(0, 5), (1, 4), (2, 3)]
    assert [task.n_val for task in tasks] == [n_val] * 3
    for task, unchanged in zip(tasks, to.load_tasks(source, relabel=False), strict=True):
        for index in range(n_val):
            image, label = task.val[index]
            assert round(float(image.mean()) * 255 / 40) == task.classes[label] == unchanged.val[index][1]
    run = to.train(to.Learner(lambda: to.relu_net(n_inputs=48), steps=40, batch_size=8, lr=0.05), tasks)
    assert list(np.diag(run.accuracy)) == [1, 1, 1]


@pytest.mark.filterwarnings("ignore")
def test_avalanche():
    benchmarks = pytest.importorskip("avalanche.benchmarks")
    data = TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS))
    data.targets = LABELS.tolist()
    check(
        benchmarks.nc_benchmark(data, data, 3, task_labels=True, fixed_class_order=[0, 5, 1, 4, 2, 3]),
        n_val=20,
    )

    parts = [torch.isin(data.tensors[1], torch.tensor([low, 5 - low])) for low in range(3)]
    stream = [benchmarks.utils.make_avalanche_dataset(TensorDataset(*data[rows])) for rows in parts]
    check(benchmarks.benchmark_from_datasets(train=stream), n_val=4)


@pytest.mark.filterwarnings("ignore")
def test_continuum():
    continuum = pytest.importorskip("continuum")
    task_ids = np.minimum(LABELS, 5 - LABELS)
    train, test = (
        continuum.ContinualScenario(continuum.datasets.InMemoryDataset(IMAGES, LABELS, task_ids))
        for _ in range(2)
    )
    check((train, test), n_val=20)
    check(train, n_val=4)


def noisy(image):
    return image + torch.rand_like(image)


def augmented_benchmark(benchmarks, **options):
    data = TensorDataset(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS))
    data.targets = LABELS.tolist()
    options |= {"train_transform": noisy, "eval_transform": torch.neg, "shuffle": False}
    return benchmarks.nc_benchmark(data, data, 3, task_labels=False, **options)


def check_only_training_is_augmented(source, sizes):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        tasks = to.load_tasks(source, relabel=False)
    assert [(task.n_train, task.n_val) for task in tasks] == [sizes] * 3
    for task in tasks:
        assert not torch.equal(task.train[0][0], task.train[0][0])
        for image, label in task.val:
            torch.testing.assert_close(image, torch.full((3, 4, 4), -40 * label / 255))


@pytest.mark.filterwarnings("ignore")
def test_avalanche_validates_with_its_evaluation_transforms():
    benchmarks = pytest.importorskip("avalanche.benchmarks")
    benchmark = augmented_benchmark(benchmarks)
    check_only_training_is_augmented(benchmark, (20, 20))
    check_only_training_is_augmented(
        benchmarks.benchmark_with_validation_stream(benchmark, 0.4, shuffle=True, seed=0), (12, 8)
    )
    train = [experience.dataset for experience in benchmark.train_stream]
    one_test_experience = benchmarks.benchmark_from_datasets(train=train, test=train[:1])
    check_only_training_is_augmented(one_test_experience, (16, 4))
    assert not torch.equal(train[0][0][0], train[0][0][0])  # the benchmark is as it was


def class_incremental(**options):
    continuum = pytest.importorskip("continuum")
    return continuum.ClassIncremental(
        continuum.datasets.InMemoryDataset(IMAGES, LABELS), increment=2, **options
    )


@pytest.mark.filterwarnings("ignore")
def test_rows_held_out_of_an_augmented_scenario_are_refused():
    scenario = class_incremental(transformations=[transforms.ColorJitter(0.5), transforms.ToTensor()])
    with pytest.raises(ValueError, match=r"random augmentation.*\(train, test\)"):
        to.load_tasks(scenario)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert len(to.load_tasks((scenario, class_incremental()))) == 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", ["avalanche.benchmarks", "continuum"])
def test_a_class_incremental_benchmark_is_not_relabelled_in_silence(package):
    module = pytest.importorskip(package)
    source = class_incremental() if package == "continuum" else augmented_benchmark(module)
    learner = to.Learner(lambda: nn.Sequential(nn.Flatten(), nn.Linear(48, 6)), steps=2)
    with pytest.raises(ValueError, match="class-incremental learning, pass relabel=False"):
        to.train(learner, to.load_tasks(source))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*relabel")
        to.train(learner, to.load_tasks(source, relabel=False))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("package", ["avalanche.benchmarks", "continuum"])
def test_the_third_part_of_their_items_is_known_for_a_task_id(package):
    module = pytest.importorskip(package)
    data = (
        class_incremental()[0]
        if package == "continuum"
        else augmented_benchmark(module).test_stream[0].dataset
    )
    task = to.Task("first", torch.utils.data.Subset(data, range(20)), data)
    learner = to.Learner(lambda: to.relu_net(n_inputs=48), steps=100, batch_size=8, lr=0.2)
    assert len(data[0]) == 3 and to.train(learner, [task]).average == 1
