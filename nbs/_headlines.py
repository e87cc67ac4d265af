"""Writes the front page's Results from the files in results/. `make readme` runs it."""

from pathlib import Path

import pandas as pd
from fastcore.nbio import read_nb, write_nb
from scipy.stats import t

from taskorder.findings import Findings
from taskorder.verdict import verdict

FRONT_PAGE = Path(__file__).with_name("index.ipynb")
RESULTS = Path(__file__).with_name("results")
COMPILED = "compiled, warm cache"


def gap_closed(setting):
    "The share of the gap from plain to joint training that `train_best` closes, with its 95% interval."
    scores = pd.read_csv(RESULTS / f"best/{setting}.csv").pivot_table("score", "task_set", "method")
    gains = (
        scores.dropna(subset="train_best").sub(scores["one random order"], axis=0).dropna(subset="train_best")
    )
    gap = gains[gains.filter(["joint", "joint, solved head"]).mean().abs().idxmax()]
    share = gains.train_best.mean() / gap.mean()
    margin = t.ppf(0.975, len(gap) - 1) * (gains.train_best - share * gap).sem() / abs(gap.mean())
    return f"{share:.0%} ± {100 * margin:.0f}"


def plan_share(setting, method="auto"):
    "The forgetting that a planner saves, as a share of what the best order saves."
    orders = pd.read_csv(RESULTS / f"leaderboard/{setting}_yardstick.csv").groupby("task_set").forgetting
    chosen = pd.read_csv(RESULTS / f"leaderboard/{setting}_plans.csv").query("method == @method").forgetting
    typical = orders.mean().mean()
    return f"{(typical - chosen.mean()) / (typical - orders.min().mean()):.0%}"


def audit_rate(rate):
    "How often the default audit says that order matters, from the lowest to the highest kind of noise."
    rates = pd.read_csv(RESULTS / "error_rates/simulated.csv")
    values = rates.query("claim == 'order matters' and rate == @rate and orders == 12 and seeds == 3").value
    return f"{values.min():.0%} to {values.max():.0%}"


def speed(benchmark, peer="plain PyTorch loop", ours="train_orders"):
    seconds = pd.read_csv(RESULTS / f"benchmarks/{benchmark}.csv", index_col="contender").seconds
    return f"{seconds[peer] / seconds[ours]:.1f}×"


def headlines():
    claims = verdict(Findings.load(RESULTS), rerun=Findings.load(RESULTS / "long")).table
    counts = claims.verdict.value_counts()
    failed = claims.query("verdict == 'not reproduced'")
    return f"""## Results

- **Close to joint training.** For three runs' work and with no examples kept, `train_best` closes this much of
  the gap from plain to joint training (95% intervals): {gap_closed("bert-4")} with a tiny pretrained BERT,
  {gap_closed("digits-5")} on MNIST with new classes in each task, {gap_closed("bytes-4")} with a small language model,
  and {gap_closed("cnn-10")} with a small CNN on ten tasks from a subset of CIFAR-10.
  Over 100% means that it beat joint training, which is short there.
  [All eleven settings, and the rivals](guides/best_leaderboard.ipynb).
- **Better orders.** On five MNIST tasks, `choose_order` wins {plan_share("mnist-5")} of the forgetting that the best
  of all 120 orders saves. The paper's curvature rule wins {plan_share("mnist-5", "curvature")}.
  [What each planner wins](guides/leaderboard.ipynb).
- **Verdicts that hold.** With 12 orders × 3 seeds, an audit claims an effect of order that isn't there
  {audit_rate("false alarms")} of the time in simulation, and finds one as large as the noise {audit_rate("power")}
  of the time. [Error rates](guides/error_rates.ipynb).
- **The paper, rerun.** Of its {len(claims)} claims, {counts.get("reproduced", 0)} reproduce,
  {counts.get("same direction, not significant", 0)} have only the right sign, and {len(failed)} don't reproduce.
  We tested {claims.reduced.sum()} of the {len(claims)} on a reduced protocol, among them
  {"all" if failed.reduced.all() else failed.reduced.sum()} of those that don't reproduce.
  Order matters, and with the ReLU net the longest path by curvature forgets less than the shortest,
  though by about half the paper's margin or less.
  [Every claim](paper/4_discussion.ipynb).
- **Speed, on two cores.** All 24 orders of four tasks train this much faster than in a plain PyTorch loop:
  {speed("study")} with the paper's ReLU net ({speed("study", "Avalanche")} beside Avalanche),
  {speed("mlp-study")} with a small MLP, and {speed("cnn-study")} with a small CNN.
  With [`compile=True`](training/compiling.ipynb) and a warm cache, the MLP's figure is
  {speed("mlp-study", ours=COMPILED)} and the CNN's {speed("cnn-study", ours=COMPILED)}. An audit of a tiny BERT
  with LoRA is {speed("lora", "Hugging Face Trainer", "audit")} as fast as the same runs in the Hugging Face Trainer.
  [Benchmarks](guides/benchmarks.ipynb)."""


if __name__ == "__main__":
    notebook = read_nb(FRONT_PAGE)
    next(cell for cell in notebook.cells if cell.source.startswith("## Results")).source = headlines()
    write_nb(notebook, FRONT_PAGE)
