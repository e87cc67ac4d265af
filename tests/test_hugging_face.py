"""The real transformers, peft, datasets, torchmetrics and Lightning, on tiny models that are built from configs."""

import copy
import math
import os
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import pytest
import torch
from tiny import N, Wire, assert_same_weights, learner_for, mlp, plain_loop, tasks_for
from torch.nn import functional as F

import taskorder as to
from taskorder.distances import distance_tables

pytestmark = [pytest.mark.xdist_group("hugging face"), pytest.mark.filterwarnings("error:::taskorder")]
WORDS = ["[PAD]", "[END]", "[MASK]", *"abcdefghi"]
ORDERS = [["a", "b"], ["b", "a"]]
SIZE = 10


def tokenizer(hf, side="right"):
    import tokenizers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "i"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "[PAD]", "eos_token": "[END]", "mask_token": "[MASK]"}
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, padding_side=side, **special)


def table(hf, kind, seed):
    """Texts of 2 to 7 words, tokenised as users do, which leaves the raw text in its column."""
    import datasets

    generator = torch.Generator().manual_seed(seed)
    texts = [torch.randint(3, 12, (2 + (n + seed) % 6,), generator=generator).tolist() for n in range(SIZE)]
    columns = {"text": [" ".join(WORDS[n] for n in text) for text in texts]}
    columns |= tokenizer(hf)(columns["text"], return_token_type_ids=False)
    columns |= {
        "causal": {},
        "seq2seq": {"labels": [text[: 1 + n % 4][::-1] for n, text in enumerate(texts)]},
        "tokens": {"labels": [[-100] + [(n + seed // 2) % 3 for n in text[1:]] for text in texts]},
        "classes": {"label": [(text[0] + seed // 2) % 3 for text in texts]},
        "numbers": {"label": [text[0] / 7 for text in texts]},
    }[kind]
    return datasets.Dataset.from_dict(columns)


def texts(hf, kind, names="ab"):
    return [to.Task(name, table(hf, kind, 2 * n), table(hf, kind, 2 * n + 1)) for n, name in enumerate(names)]


def built(hf, name, **options):
    """A model without dropout, in evaluation mode as from_pretrained leaves it."""
    common = {"vocab_size": 12, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 1}
    if name.startswith("GPT2"):
        rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0)
        config = hf.GPT2Config(n_embd=8, n_layer=1, n_head=2, initializer_range=0.5, **rates, **common)
    elif name.startswith("T5"):
        sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
        config = hf.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **sizes, **common)
    elif name.startswith("Bart"):
        parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
        sizes = {f"{side}_{part}": n for side in ("encoder", "decoder") for part, n in parts.items()}
        config = hf.BartConfig(d_model=8, dropout=0.0, init_std=0.5, **sizes, **common)
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = hf.BertConfig(initializer_range=0.5, **{"num_labels": 3} | sizes | rates | common | options)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return getattr(hf, name)(config).eval()


def with_lora(model, task_type):
    import peft

    config = peft.LoraConfig(task_type=task_type, r=2, fan_in_fan_out=task_type == "CAUSAL_LM")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return peft.get_peft_model(model, config)


def own_loss(model, rows, kind):
    """The model's own loss, a text at a time and so with no padding, as a mean over what is predicted."""
    total = count = 0
    for row in rows:
        labels = torch.tensor([row.get("labels", row.get("label", row["input_ids"]))])
        predicted = int((labels != -100).sum()) - (kind == "causal")
        total = total + predicted * model(input_ids=torch.tensor([row["input_ids"]]), labels=labels).loss
        count += predicted
    return total / count


def trained_alone(model, tasks, kind):
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for task in tasks:
        for _ in range(2):
            optimizer.zero_grad()
            own_loss(model, task.train, kind).backward()
            optimizer.step()
    return model


def short(model, **settings):
    return to.Learner(model, **{"steps": 2, "lr": 0.05, "batch_size": SIZE, "device": "cpu"} | settings)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    ("name", "collator"),
    [
        ("GPT2LMHeadModel", "language"),
        ("GPT2LMHeadModel", "padding"),
        ("T5ForConditionalGeneration", "seq2seq"),
        ("T5ForConditionalGeneration", "seq2seq with the model"),
        ("BartForConditionalGeneration", "seq2seq with the model"),
    ],
)
def test_the_language_loss_is_the_models_own_text_by_text(hf, name, collator, side):
    model, words = built(hf, name), tokenizer(hf, side)
    collate = {
        "language": hf.DataCollatorForLanguageModeling(words, mlm=False),
        "padding": hf.DataCollatorWithPadding(words),
        "seq2seq": hf.DataCollatorForSeq2Seq(words),
        "seq2seq with the model": hf.DataCollatorForSeq2Seq(words, model),
    }[collator]
    kind = "causal" if name.startswith("GPT2") else "seq2seq"
    tasks = texts(hf, kind)
    run = to.train(short(model, problem="language", collate=collate, accumulate=3), tasks)
    plain = trained_alone(model, tasks, kind)
    losses = [own_loss(plain, task.val, kind).item() for task in tasks]
    assert_same_weights(run.model, plain, 1e-4)
    assert run.scores.iloc[-1].tolist() == pytest.approx(losses, rel=1e-4)
    assert run.perplexity.iloc[-1].tolist() == pytest.approx([*map(math.exp, losses)], rel=1e-3)


@pytest.mark.parametrize(
    ("kind", "problem"), [("tokens", "tokens"), ("classes", "classification"), ("numbers", "regression")]
)
def test_an_encoder_trains_as_on_its_own_loss(hf, kind, problem):
    if kind == "tokens":
        model, collator = built(hf, "BertForTokenClassification"), hf.DataCollatorForTokenClassification
    else:
        model = built(hf, "BertForSequenceClassification", num_labels=1 if kind == "numbers" else 3)
        collator = hf.DataCollatorWithPadding
    tasks = texts(hf, kind)
    run = to.train(short(model, problem=problem, collate=collator(tokenizer(hf))), tasks)
    plain = trained_alone(model, tasks, kind)
    assert_same_weights(run.model, plain, 1e-4)
    if kind == "numbers":
        assert run.scores.loc["b", "a"] == pytest.approx(
            own_loss(plain, tasks[0].val, kind).item() ** 0.5, 1e-4
        )
        return
    rows = tasks[0].val
    guesses = torch.cat([plain(torch.tensor([r["input_ids"]])).logits.argmax(-1).flatten() for r in rows])
    labels = torch.cat([torch.tensor(r.get("labels") or [r["label"]]) for r in rows])
    assert run.scores.loc["b", "a"] == (guesses == labels)[labels != -100].double().mean()


def test_a_masked_language_model_is_not_taken_for_a_causal_one(hf):
    collate = hf.DataCollatorWithPadding(tokenizer(hf))
    with pytest.raises(ValueError, match="isn't causal"):
        to.train(
            short(built(hf, "BertForMaskedLM"), problem="language", collate=collate), texts(hf, "causal")
        )


def whole(hf, kind):
    """A split as one padded batch, with the padding's labels at −100."""
    rows = table(hf, kind, 0).remove_columns("text").to_list()
    if kind == "causal":
        rows = [row | {"labels": row["input_ids"]} for row in rows]
    collator = hf.DataCollatorWithPadding if kind == "classes" else hf.DataCollatorForSeq2Seq
    return dict(collator(tokenizer(hf))(rows))


def trained_by_its_loss(model, batch, steps=2):
    model = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    return model.eval()


def experts(hf, name="Mixtral", **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    usual = {"num_key_value_heads": 2, "num_experts_per_tok": 2, "output_router_logits": True}
    config = getattr(hf, f"{name}Config")(vocab_size=12, initializer_range=0.5, **sizes, **usual | options)
    torch.manual_seed(0)
    return getattr(hf, f"{name}ForCausalLM")(config)


@pytest.mark.parametrize("name", ["Mixtral", "Olmoe"])
def test_experts_train_with_their_routers_loss_and_are_scored_without(hf, name):
    model, batch = (
        experts(hf, name, router_aux_loss_coef=0.3, pad_token_id=0, eos_token_id=1),
        whole(hf, "causal"),
    )
    tasks = [to.Task(name, batch, batch) for name in "ab"]
    plain = trained_by_its_loss(model, batch, 4)
    for method in (None, to.Replay(SIZE), to.EWC(0, 2)):
        run = to.train(short(model, problem="language", method=method), tasks)
        assert_same_weights(run.model, plain, 1e-4)
    assert run.average == pytest.approx(plain(**batch, output_router_logits=False).loss.item(), 1e-4)


@pytest.mark.parametrize("kind", ["causal", "seq2seq", "classes"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("PromptTuning", {"num_virtual_tokens": 3}),
        ("PrefixTuning", {"num_virtual_tokens": 3}),
        ("PromptEncoder", {"num_virtual_tokens": 3, "encoder_hidden_size": 4}),
        ("AdaLora", {"total_step": 9, "init_r": 2, "target_r": 1}),
        ("IA3", {}),
        ("Lora", {"r": 2, "use_dora": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:::peft")
def test_a_method_of_peft_trains_as_on_its_own_loss(hf, method, options, kind):
    import peft

    name, task_type = {
        "causal": ("GPT2LMHeadModel", "CAUSAL_LM"),
        "seq2seq": ("T5ForConditionalGeneration", "SEQ_2_SEQ_LM"),
        "classes": ("BertForSequenceClassification", "SEQ_CLS"),
    }[kind]
    config = getattr(peft, f"{method}Config")(task_type=task_type, **options)
    model, batch = peft.get_peft_model(built(hf, name), config), whole(hf, kind)
    problem = "classification" if kind == "classes" else "language"
    run = to.train(short(model, problem=problem), [to.Task("a", batch, batch)])
    plain = trained_by_its_loss(model, batch)
    assert_same_weights(run.model, plain, 1e-4)
    if problem == "language" and method != "AdaLora":
        assert run.average == pytest.approx(plain(**batch).loss.item(), 1e-4)


def test_a_loss_for_another_problem_is_left_aside(hf):
    """Transformers takes one logit for a regression."""
    batch = whole(hf, "classes")
    tasks = [to.Task("a", *[batch | {"labels": batch["labels"] % 2}] * 2)]
    learner = short(built(hf, "BertForSequenceClassification", num_labels=1))
    stated = learner.replace(loss=F.binary_cross_entropy_with_logits)
    assert_same_weights(to.train(learner, tasks).model, to.train(stated, tasks).model, 0)


@pytest.mark.parametrize("options", [{}, {"return_flash_attn_kwargs": True, "return_seq_idx": True}])
def test_packed_texts_train_as_each_does_alone(hf, options):
    model, tasks = built(hf, "GPT2LMHeadModel"), texts(hf, "causal")
    learner = short(model, problem="language", collate=hf.DataCollatorWithFlattening(**options), accumulate=2)
    run, plain = to.train(learner, tasks), trained_alone(model, tasks, "causal")
    assert_same_weights(run.model, plain, 1e-4)
    assert run.scores.loc["b", "a"] == pytest.approx(own_loss(plain, tasks[0].val, "causal").item(), 1e-4)


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize("padding", [0, 1], ids=["its own token", "the end token"])
@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_padding_that_is_labelled_as_itself_does_not_count(hf, kind, padding, has_mask):
    model = built(hf, "GPT2LMHeadModel" if kind == "causal" else "T5ForConditionalGeneration")
    model.config.pad_token_id = padding
    sources = [[5, 6, 1], [7, 1], [3, 4, 8, 9, 1]]
    targets = sources if kind == "causal" else [[4, 3, 8, 1], [9, 5, 1], [6, 1]]
    rows = [{"input_ids": source, "labels": target} for source, target in zip(sources, targets, strict=True)]
    batch = {
        key: torch.tensor([row[key] + [padding] * (7 - len(row[key])) for row in rows]) for key in rows[0]
    }
    if has_mask or kind == "seq2seq":
        batch["attention_mask"] = (torch.arange(7) < torch.tensor([[3], [2], [5]])).long()
    run = to.train(short(model, problem="language"), [to.Task("a", batch, batch)])
    assert run.average == pytest.approx(own_loss(run.model, rows, kind).item(), 1e-4)


def test_tags_under_the_mask_do_not_count(hf):
    model, batch = built(hf, "BertForTokenClassification"), whole(hf, "tokens")
    padded = batch | {"labels": batch["labels"].masked_fill(batch["attention_mask"] == 0, 0)}
    run = to.train(short(model, problem="tokens"), [to.Task("a", padded, padded)])
    plain = trained_by_its_loss(model, batch)
    assert_same_weights(run.model, plain, 1e-4)
    assert (
        run.average
        == (plain(**batch).logits.argmax(2) == batch["labels"])[batch["labels"] >= 0].double().mean()
    )


def test_a_decoder_that_is_given_its_targets_unshifted_is_refused(hf):
    batch = whole(hf, "seq2seq")
    batch["decoder_input_ids"] = batch["labels"].clamp(min=0)
    with pytest.raises(ValueError, match="shift a decoder's inputs"):
        to.train(
            short(built(hf, "T5ForConditionalGeneration"), problem="language"), [to.Task("a", batch, batch)]
        )


def test_a_frozen_base_stays_in_bfloat16_under_a_head_for_each_task(hf):
    learner = adapter(hf, "classes", method=to.Replay(4))
    half = with_lora(built(hf, "BertForSequenceClassification").bfloat16(), "SEQ_CLS")
    runs = [to.train(each, texts(hf, "classes")) for each in (learner.replace(model=half), learner)]
    for weight in runs[0].model.parameters():
        assert weight.dtype == (torch.float32 if weight.requires_grad else torch.bfloat16)
    assert runs[0].average == pytest.approx(runs[1].average, 0.05)


def test_a_masking_collator_with_a_seed_gives_the_same_run_twice(hf):
    collate = hf.DataCollatorForLanguageModeling(tokenizer(hf), mlm_probability=0.5, seed=3)
    learner = short(built(hf, "BertForMaskedLM"), problem="tokens", collate=collate)
    assert_same_weights(*(to.train(learner, texts(hf, "causal")).model for _ in range(2)), 0)
    assert collate.generator is None


def test_ragged_texts_without_a_collator_are_refused_with_the_fix(hf):
    with pytest.raises(ValueError, match="DataCollatorWithPadding"):
        to.train(short(built(hf, "BertForSequenceClassification")), texts(hf, "classes"))


def adapter(hf, kind, **settings):
    name, task_type, collator = {
        "classes": ("BertForSequenceClassification", "SEQ_CLS", hf.DataCollatorWithPadding),
        "causal": ("GPT2LMHeadModel", "CAUSAL_LM", partial(hf.DataCollatorForLanguageModeling, mlm=False)),
        "seq2seq": ("T5ForConditionalGeneration", "SEQ_2_SEQ_LM", hf.DataCollatorForSeq2Seq),
    }[kind]
    if kind == "classes":
        settings |= {"head": "per-task", "metric": to.Metric("nll", F.cross_entropy, False)}
    else:
        settings |= {"problem": "language"}
    model = with_lora(built(hf, name), task_type)
    return short(model, collate=collator(tokenizer(hf)), optimizer=torch.optim.AdamW, threads=1, **settings)


def scores(runs):
    return [each.to_numpy().tolist() for each in runs.iloc[:, 4]]


every_adapter = pytest.mark.parametrize("kind", ["classes", "causal", "seq2seq"])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("classes", {}), ("classes", {"resize_heads": True}), ("causal", {}), ("seq2seq", {})],
)
def test_a_saved_adapter_gives_the_same_scores(hf, kind, settings, tmp_path):
    tasks = texts(hf, kind)
    run = to.train(adapter(hf, kind, **settings), tasks)
    run.save(path := tmp_path / "adapter.safetensors")
    for task in tasks:
        loaded = to.load_model(adapter(hf, kind), path, task.name)
        assert own_loss(loaded, task.val, kind).item() == pytest.approx(run.scores.loc["b", task.name], 1e-4)
        assert run.scores.loc["b", task.name] != pytest.approx(run.initial_accuracy[task.name], 1e-3)


@every_adapter
@pytest.mark.parametrize("method", [to.Replay(4), to.EWC(1, 2)], ids=["Replay", "EWC"])
def test_an_adapter_resumes_and_travels_with_a_method(hf, kind, method, stop_after, tmp_path):
    learner, tasks = adapter(hf, kind, method=method), texts(hf, kind)
    study = partial(to.train_orders, learner, tasks, [None])
    with stop_after(1):
        study(store=tmp_path, n_jobs=1)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 1
    alone = to.train(learner, tasks).scores.to_numpy().tolist()
    assert scores(study(store=tmp_path, n_jobs=1)) == scores(study(executor=Wire())) == [alone]


@every_adapter
def test_distances_and_the_planner_take_an_adapter(hf, kind):
    learner = adapter(hf, kind).replace(optimizer=torch.optim.SGD, lr=0.5)
    measures = ["curvature", "cka", "gradient", *([] if kind == "classes" else ["transfer"])]
    whole, chunked = (
        distance_tables(learner.replace(accumulate=m), texts(hf, kind), measures, n_jobs=1) for m in (1, 3)
    )
    for name in measures:
        assert whole[name].loc["a", "b"] != 0
        assert chunked[name].to_numpy() == pytest.approx(whole[name].to_numpy(), rel=1e-2), name
    plan = to.choose_order(learner.replace(steps=6), texts(hf, kind, "abc"), budget=4, n_jobs=1)
    assert sorted(plan.order) == ["a", "b", "c"]


def test_merging_an_adapter_leaves_the_other_models(hf):
    learner, tasks = adapter(hf, "causal"), texts(hf, "causal")
    run, other = (to.train(learner, tasks) for _ in range(2))
    merged = run.model.merge_and_unload()
    for model in (merged, other.model):
        assert own_loss(model, tasks[0].val, "causal").item() == pytest.approx(run.scores.loc["b", "a"], 1e-4)
    assert_same_weights(learner.model, adapter(hf, "causal").model, 0)


def stored_study(hf, store):
    import torchmetrics

    learner = adapter(hf, "classes").replace(metric=torchmetrics.F1Score("multiclass", num_classes=3))
    return [
        scores(to.train_orders(each, texts(hf, kind), ORDERS, store=store, n_jobs=1))
        for each, kind in [(learner, "classes"), (adapter(hf, "causal"), "causal")]
    ]


def test_a_new_process_finds_the_stored_runs(hf, tmp_path):
    first = stored_study(hf, tmp_path)
    script = (
        "import sys, transformers, test_hugging_face as t; print(t.stored_study(transformers, sys.argv[1]))"
    )
    paths = os.pathsep.join(str(folder) for folder in Path(__file__).parents[:2])
    environment = os.environ | {"PYTHONPATH": paths, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment, text=True)
    assert printed.strip() == str(first) and len(list(tmp_path.glob("runs/*"))) == 4


def test_a_used_collator_finds_its_stored_runs(hf, tmp_path):
    learner, tasks = adapter(hf, "causal"), texts(hf, "causal")
    to.train_orders(learner, tasks, ORDERS, store=tmp_path, n_jobs=1)
    learner.collate.tokenizer(["a b", "c"], padding=True, truncation=True, max_length=4)
    to.train_orders(learner, tasks, ORDERS, store=tmp_path, n_jobs=1)
    assert len(list(tmp_path.glob("runs/*"))) == 2


def test_a_stage_can_be_handed_to_a_hugging_face_trainer(hf, tmp_path):
    pytest.importorskip("accelerate")

    def method(stage):
        arguments = hf.TrainingArguments(
            tmp_path,
            max_steps=stage.steps,
            seed=stage.seed,
            per_device_train_batch_size=stage.learner.batch_size,
            learning_rate=stage.learner.lr,
            optim="sgd",
            lr_scheduler_type="constant",
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
            disable_tqdm=True,
        )
        hf.Trainer(stage.model, arguments, stage.learner.collate, stage.dataset).train()

    learner, tasks = adapter(hf, "classes").replace(optimizer=torch.optim.SGD), texts(hf, "classes")
    theirs, ours = to.train(learner.replace(method=method), tasks), to.train(learner, tasks)
    assert theirs.scores.to_numpy() == pytest.approx(ours.scores.to_numpy(), rel=1e-4)
    assert_same_weights(theirs.model, ours.model, 1e-5)


def test_a_lightning_module_is_refused_unless_its_training_is_stated():
    lightning = pytest.importorskip("lightning")

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, _):
            return 2 * F.cross_entropy(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.3)

    def method(stage):
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        trainer = lightning.Trainer(max_steps=stage.steps, accelerator="cpu", precision="64-true", **quiet)
        with warnings.catch_warnings(action="ignore"):
            trainer.fit(stage.model, torch.utils.data.DataLoader(stage.dataset, N))

    tasks = tasks_for()
    for call, settings in [(to.train, {}), (to.train, {"method": to.Replay(2)}), (to.train_jointly, {})]:
        with pytest.raises(ValueError, match="own training_step"):
            call(learner_for(model=Module(), **settings), tasks)
    with pytest.raises(ValueError, match="own training_step"):
        to.train(learner_for(model=torch.nn.Sequential(Module())), tasks)
    on_frozen = torch.nn.Sequential(Module().requires_grad_(False), torch.nn.Linear(3, 3).double())
    assert_same_weights(to.train(learner_for(model=on_frozen), tasks).model, plain_loop(on_frozen, tasks)[-1])
    stated = learner_for(model=Module(), loss=lambda z, y: 2 * F.cross_entropy(z, y))
    with pytest.raises(ValueError, match="own configure_optimizers"):
        to.train(stated.replace(lr=0.1), tasks)
    assert_same_weights(to.train(stated, tasks).model.net, plain_loop(mlp(), tasks, lr=0.6)[-1])
    learner = learner_for(model=Module(), method=method)
    run = to.train(learner, tasks)
    assert_same_weights(run.model.net, plain_loop(mlp(), tasks, lr=0.6)[-1])
    assert (
        scores(to.train_orders(learner, tasks, ORDERS, executor=Wire()))[0] == run.scores.to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("problem", "metric", "plain", "name", "is_high"),
    [
        (
            "classification",
            lambda t: t.Accuracy("multiclass", num_classes=3),
            lambda z, y: (z.argmax(1) == y).double().mean(),
            "multiclass_accuracy",
            True,
        ),
        (
            "regression",
            lambda t: t.MeanAbsoluteError(),
            lambda z, y: F.l1_loss(z[:, 0], y),
            "mean_absolute_error",
            False,
        ),
        (
            "regression",
            lambda t: t.R2Score(),
            lambda z, y: 1 - F.mse_loss(z[:, 0], y) / y.var(correction=0),
            "r2_score",
            True,
        ),
        (
            "multilabel",
            lambda t: t.HammingDistance("multilabel", num_labels=3, average="micro"),
            lambda z, y: ((z > 0) != y).double().mean(),
            "multilabel_hamming_distance",
            False,
        ),
        (
            "language",
            lambda t: t.text.Perplexity(),
            lambda z, y: F.cross_entropy(z[:, :-1].transpose(1, 2), y[:, 1:]).exp(),
            "perplexity",
            False,
        ),
    ],
)
def test_a_torchmetric_is_streamed_and_brings_its_direction(problem, metric, plain, name, is_high):
    mine, tasks = metric(pytest.importorskip("torchmetrics")), tasks_for(problem)
    run = to.train(learner_for(problem, metric=mine, batch_size=2), tasks)
    inputs, targets = tasks[0].val
    first, last = run.scores["a"]
    assert run.metric == name and last == pytest.approx(plain(run.model(inputs), targets).item(), 1e-5)
    assert (
        run.forgetting == pytest.approx(first - last if is_high else last - first) and not mine.update_count
    )
