"""A saved model comes back whole, on a model that was built again with other random weights."""

import os
import signal
import stat
import subprocess
import sys

import pytest
import torch
from tiny import assert_same_weights, learner_for, tasks_for
from torch import nn

import taskorder as to

TASKS = tasks_for()
hugging_face = pytest.mark.xdist_group("hugging face")


class Stateful(nn.Sequential):
    """A random frozen layer, a buffer that grows, one that starts empty, and extra state."""

    def __init__(self):
        super().__init__(nn.Linear(4, 8).requires_grad_(False), nn.Linear(8, 3))
        self.register_buffer("seen", torch.zeros(0))
        self.register_buffer("last", None)
        self.notes = {"calls": 0, "shift": torch.rand(3)}
        self.double()

    def forward(self, x):
        if self.training:
            self.seen, self.last = torch.cat([self.seen, x[0]]), x[0]
            self.notes["calls"] += 1
        return super().forward(x) + self.notes["shift"]

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state


@pytest.mark.parametrize("given_as", ["module", "function", "closure"])
def test_all_of_the_state_dictionary_comes_back(given_as, tmp_path):
    built = Stateful()
    model = {"module": built, "function": Stateful, "closure": lambda: built}[given_as]
    run = to.train(learner_for(model=model), TASKS)
    run.save(tmp_path / "new/model")
    loaded = to.load_model(Stateful(), tmp_path / "new/model")
    assert_same_weights(loaded, run.model, 0)
    assert loaded.notes["calls"] == 8 and len(loaded.seen) == 32


def test_a_file_has_the_usual_mode_and_replaces_what_a_link_points_at(tmp_path):
    (tmp_path / "latest").symlink_to(tmp_path / "model")
    before = os.umask(0o027)
    try:
        to.train(learner_for(), TASKS).save(tmp_path / "latest")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "model").stat().st_mode) == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["latest", "model"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs unnamed files")
def test_a_kill_while_saving_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "model").write_text("old")
    script = """
import os, sys, taskorder as to
run = to.train(to.Learner(to.relu_net, steps=1), to.grating_tasks(1, n_train=20, n_val=20))
os.fsync = lambda _: os.kill(os.getpid(), 9)
run.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "model"]).returncode == -signal.SIGKILL
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@hugging_face
@pytest.mark.parametrize("change", ["none", "new tokens", "wrapped", "bfloat16"])
def test_only_what_the_checkpoint_gives_again_is_left_out(change, tmp_path):
    hf, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
    config = hf.BertConfig(
        vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=4096
    )
    for name in ("base", "other"):
        hf.BertForMaskedLM(config).save_pretrained(tmp_path / name)  # which has no pooler

    def build(name="base"):
        dtype = torch.bfloat16 if change == "bfloat16" else torch.float32
        base = hf.BertForSequenceClassification.from_pretrained(tmp_path / name, dtype=dtype)
        if change == "new tokens":
            base.resize_token_embeddings(22, mean_resizing=False)
        model = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS", r=2))
        return nn.Sequential(model) if change == "wrapped" else model

    ids = torch.randint(1, 20, (8, 5))
    run = to.train(to.Learner(build(), steps=2, lr=0.1), [to.Task("a", *[(ids, ids[:, 0] % 2)] * 2)])
    run.save(small := tmp_path / "small")
    run.save(whole := tmp_path / "whole", frozen=True)
    assert small.stat().st_size < whole.stat().st_size / 10
    assert_same_weights(to.load_model(build(), small), run.model, 0)
    assert_same_weights(to.load_model(build("other"), whole), run.model, 0)
    with pytest.raises(ValueError, match="aren't those that it was trained with"):
        to.load_model(build("other"), small)


@hugging_face
@pytest.mark.parametrize(
    "options",
    [
        {"init_lora_weights": "pissa"},
        {"init_lora_weights": "olora"},
        {"use_dora": True},
        {"use_rslora": True, "rank_pattern": {"0": 3}, "alpha_pattern": {"0": 5}},
    ],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_averaged_adapter_survives_pefts_own_save_and_load(options, is_wrapped, tmp_path):
    peft = pytest.importorskip("peft")

    def base():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(6, 6))

    def build():
        config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=["0"], **options)
        model = peft.get_peft_model(base(), config)
        model.add_adapter("spare", peft.LoraConfig(r=1, target_modules=["0"]))
        return nn.Sequential(model) if is_wrapped else model

    x = torch.randn(400, 6, generator=torch.Generator().manual_seed(0))
    tasks = [to.Task(name, *[(x, x * sign)] * 2) for name, sign in {"a": 1, "b": -1}.items()]
    learner = to.Learner(build, steps=20, batch_size=16, lr=0.3, problem="regression")
    best = to.train_best(learner, tasks, objective="worst", methods=[None], merge=True, n_jobs=1)
    assert len(best.merged) == 2
    best.save(tmp_path / "ours")
    for number, model in enumerate([best.model, to.load_model(learner, tmp_path / "ours")]):
        adapted = model[0] if is_wrapped else model
        adapted.save_pretrained(folder := tmp_path / str(number))
        torch.testing.assert_close(peft.PeftModel.from_pretrained(base(), folder)(x), best.model(x))
        assert adapted.peft_config["spare"].r == 1
