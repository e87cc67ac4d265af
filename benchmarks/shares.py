"""Where the time of a study goes, on one core."""

import signal
import time
import traceback
from collections import Counter
from itertools import islice, permutations
from types import FrameType

import taskorder as to

from .leaderboard.settings import CNN
from .lora import learner_and_tasks
from .measure import Row

# A moment belongs to the first of these functions that is on the stack.
_PARTS = {
    "Trainer.evaluate": "scoring",
    "fused_fit": "fused step",
    "Examples.take": "reading batches",
    "_terms": "forward",
    "Tensor.backward": "backward",
    "Optimizer.profile_hook_step.<locals>.wrapper": "optimiser",
}


def _sampled(learner: to.Learner, tasks: list[to.Task]) -> Counter[str]:
    """Seconds by part. The stack is sampled, since a tracing profiler would inflate the Python parts."""
    to.train(learner.replace(steps=2), tasks, progress=False)
    seconds: Counter[str] = Counter()
    last = time.perf_counter()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        stack = {each.f_code.co_qualname for each, _ in traceback.walk_stack(frame)}
        before, last = last, time.perf_counter()
        seconds[next((part for name, part in _PARTS.items() if name in stack), "all else")] += last - before

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    to.train_orders(learner, tasks, list(islice(permutations(tasks), 4)), n_jobs=1, progress=False)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds


def time_shares() -> list[Row]:
    studies = {
        "ReLU net": (to.Learner(to.relu_net, device="cpu"), to.split_tasks("mnist", 4, size=16)),
        "small CNN": (CNN.replace(device="cpu"), to.split_tasks("cifar10", 4)),
        "BERT with LoRA": learner_and_tasks(),
    }
    return [
        {"model": model, "part": part, "seconds": seconds}
        for model, study in studies.items()
        for part, seconds in _sampled(*study).most_common()
    ]
