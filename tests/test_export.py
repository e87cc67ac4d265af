"""An exported model loads by its own library, in a process without taskorder, and gives the run's outputs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from test_hugging_face import built, short, table, texts, tokenizer, with_lora
from tiny import learner_for, tasks_for
from torch import nn

import taskorder as to

pytestmark = [pytest.mark.xdist_group("hugging face"), pytest.mark.filterwarnings("error:::taskorder")]
TEXTS = ["a b c", "h g f", "d d i"]
BERT = "BertForSequenceClassification"
LOSS = to.Metric("loss", nn.functional.cross_entropy, higher_is_better=False)
PETS_AND_TREES = {"pets": ["cat", "dog"], "trees": ["ash", "elm", "oak"]}


def named(hf, groups=PETS_AND_TREES, relabel=False):
    def rows(names, seed):
        data = table(hf, "causal", seed)
        return data.add_column("label", [names[n % len(names)] for n in range(len(data))])

    splits = {task: (rows(names, 0), rows(names, 1)) for task, names in groups.items()}
    return to.load_tasks(splits, relabel=relabel)


def outputs(hf, model):
    inputs = tokenizer(hf)(TEXTS, return_tensors="pt", return_token_type_ids=False)
    with torch.no_grad():
        return model(**inputs).logits


def by_name(names, scores):
    return [dict(zip(names, row, strict=True)) for row in scores.tolist()]


def sentence_model(base, width):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    return SentenceTransformer(str(base), device="cpu").append(Dense(8, width, activation_function=None))


def preprocessing(model):
    def collate(rows):
        return model.preprocess([row["text"] for row in rows]), [row["label"] for row in rows]

    return collate


def classifiers(hf, base):
    """Each case's name, result and task, how to load its export, and what that should give."""
    padding = hf.DataCollatorWithPadding(tokenizer(hf))
    five = built(hf, BERT, num_labels=5)
    every = ["cat", "dog", "ash", "elm", "oak"]
    for name, method in {"plain": None, "RegMean": to.RegMean(), "AnalyticHead": to.AnalyticHead()}.items():
        run = to.train(short(five, collate=padding, method=method), named(hf))
        yield name, run, None, ["by_pipeline"], by_name(sorted(every), outputs(hf, run.model).softmax(1))

    learner = short(built(hf, BERT, num_labels=2), collate=padding)
    first = to.train(learner, named(hf, {"pets": every[:2]}))
    run = to.train(learner, named(hf, {"trees": every[2:]}), start=first)
    yield "widened", run, None, ["by_pipeline"], by_name(every, outputs(hf, run.model).softmax(1))

    run = to.train(short(five, collate=padding, head="per-task", resize_heads=True), named(hf, relabel=True))
    wanted = by_name(every[:2], outputs(hf, run.model_for("pets")).softmax(1))
    yield "resized", run, "pets", ["by_pipeline"], wanted

    run = to.train(short(built(hf, BERT, num_labels=1), collate=padding), named(hf, {"pets": every[:2]}))
    yield "one logit", run, None, ["by_pipeline"], by_name(["dog"], outputs(hf, run.model).sigmoid())

    run = to.train(
        short(built(hf, BERT, num_labels=1), collate=padding, problem="regression"), texts(hf, "numbers")
    )
    yield "regression", run, None, ["by_pipeline"], by_name(["LABEL_0"], outputs(hf, run.model))

    half = built(hf, BERT).bfloat16()
    half.bert.requires_grad_(False)
    run = to.train(short(half, collate=padding), texts(hf, "classes"))
    yield "half", run, None, ["by_class", BERT], outputs(hf, run.model_for("a").float())

    model = sentence_model(base, 2)
    learner = short(model, collate=preprocessing(model), head="per-task", resize_heads=True)
    run = to.train(learner, named(hf, relabel=True))
    yield "sentences", run, "trees", ["by_encoding"], run.model_for("trees").encode(TEXTS)


def adapters(hf, base):
    import peft

    padding = hf.DataCollatorWithPadding(tokenizer(hf))
    load = hf.AutoModelForSequenceClassification.from_pretrained
    learner = short(
        with_lora(load(base), "SEQ_CLS"), collate=padding, head="per-task", resize_heads=True, lr=0.5
    )
    run = to.train(learner, named(hf, relabel=True))
    wanted = outputs(hf, run.model_for("pets"))
    yield "adapter by pipeline", run, "pets", ["by_pipeline"], by_name(["cat", "dog"], wanted.softmax(1))
    yield "adapter on its base", run, "pets", ["on_base", str(base), 2], wanted

    learner = short(with_lora(load(base), "SEQ_CLS"), collate=padding, lr=0.5)
    run = to.train(learner.replace(method=to.RegMean()), texts(hf, "classes"))
    yield "adapter under RegMean", run, None, ["on_base", str(base), 3], outputs(hf, run.model)

    best = an_average(learner.replace(metric=LOSS), opposed(hf))
    assert best.model.peft_config["default"].r > 2
    yield "averaged adapters", best, None, ["on_base", str(base), 3], outputs(hf, best.model)

    unfrozen = with_lora(load(base), "SEQ_CLS")
    unfrozen.bert.pooler.requires_grad_(True)
    inside = load(base)
    inside.add_adapter(peft.LoraConfig(r=2))
    inside.classifier.requires_grad_(True)
    merged = {"unfrozen": unfrozen, "inside": inside}
    merged["PiSSA"] = peft.get_peft_model(
        load(base), peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights="pissa")
    )
    for name, model in merged.items():
        run = to.train(learner.replace(model=model), texts(hf, "classes"))
        yield name, run, None, ["by_class", BERT], outputs(hf, run.model)

    model = peft.get_peft_model(
        built(hf, BERT), peft.LoraConfig(task_type="SEQ_CLS", r=2), adapter_name="mine"
    )
    run = to.train(learner.replace(model=model), texts(hf, "classes"))
    yield (
        "no checkpoint",
        run,
        None,
        ["by_class", "AutoPeftModelForSequenceClassification"],
        outputs(hf, run.model),
    )


def opposed(hf):
    """Two tasks that give the same texts other labels, so that each order ends far to one side."""
    data = table(hf, "causal", 0).select([n % 4 for n in range(60)])
    splits = {name: data.add_column("label", [label] * len(data)) for label, name in enumerate("ab")}
    return [to.Task(name, split, split) for name, split in splits.items()]


def an_average(learner, tasks):
    """The first search that an average of orders wins."""
    options = {"methods": [None], "merge": True, "budget": 4, "n_jobs": 1, "progress": False}
    searches = (to.train_best(learner, tasks, seed=seed, **options) for seed in range(5))
    return next(best for best in searches if best.merged)


def language_models(hf, base):
    import peft

    built(hf, "GPT2LMHeadModel").save_pretrained(base)
    load = hf.AutoModelForCausalLM.from_pretrained
    on_tied = peft.get_peft_model(
        load(base), peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["lm_head"])
    )
    on_tied.transformer.ln_f.requires_grad_(True)
    models = {
        "tied": load(base),
        "adapter alone": with_lora(load(base), "CAUSAL_LM"),
        "merged into tied": on_tied,
    }
    for name, model in models.items():
        learner = short(model, problem="language", collate=hf.DataCollatorWithPadding(tokenizer(hf)), lr=0.5)
        run = to.train(learner, texts(hf, "causal"))
        yield name, run, None, ["by_class", "AutoModelForCausalLM"], outputs(hf, run.model)


@pytest.fixture(scope="module")
def base(hf, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    built(hf, BERT).save_pretrained(folder)
    tokenizer(hf).save_pretrained(folder)
    return folder


@pytest.mark.filterwarnings("ignore:::peft")
def test_exports_load_without_taskorder_and_give_the_runs_outputs(hf, base, tmp_path):
    pytest.importorskip("sentence_transformers")
    jobs = {}
    wanted = {}
    cases = [*classifiers(hf, base), *adapters(hf, base), *language_models(hf, tmp_path / "gpt2")]
    for name, result, task, (loader, *arguments), wanted[name] in cases:
        jobs[name] = [loader, str(result.export(tmp_path / name, task)), TEXTS, *arguments]
    command = [sys.executable, Path(__file__).with_name("load_exports.py")]
    printed = subprocess.run(
        command, input=json.dumps(jobs), capture_output=True, text=True, check=True
    ).stdout
    loaded = json.loads(printed.splitlines()[-1])
    assert {name: error for name, error in loaded.items() if isinstance(error, str)} == {}
    for name, values in wanted.items():
        values = values if isinstance(values, list) else values.tolist()
        torch.testing.assert_close(loaded[name], values, rtol=1e-4, atol=1e-4, msg=f"{name}: {{}}".format)

    assert json.loads((tmp_path / "sentences/classes.json").read_text()) == PETS_AND_TREES["trees"]
    assert not (tmp_path / "adapter alone/model.safetensors").exists()
    assert not (tmp_path / "unfrozen/adapter_config.json").exists()


def test_a_classifier_around_a_sentence_transformer_trains_and_exports_as_a_state_dictionary(
    hf, base, tmp_path
):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = pytest.importorskip("sentence_transformers").SentenceTransformer(
                str(base), device="cpu"
            )
            self.head = nn.Linear(8, 5)

        def forward(self, **features):
            return self.head(self.encoder(features)["sentence_embedding"])

    model = Classifier().eval()
    collate = preprocessing(model.encoder)
    tasks = named(hf)
    run = to.train(short(model, collate=collate), tasks)
    model.load_state_dict(load_file(run.export(tmp_path) / "model.safetensors"))
    features, labels = collate([tasks[0].val[row] for row in range(tasks[0].n_val)])
    assert (model(**features).argmax(1) == torch.tensor(labels)).double().mean() == run.scores["pets"].iloc[
        -1
    ]


def test_tied_weights_load_strictly(tmp_path):
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
    model[1].weight = model[0].weight
    run = to.train(learner_for("language", model=model), tasks_for("language"))
    model.load_state_dict(load_file(run.export(tmp_path) / "model.safetensors"))
    assert model[1].weight.equal(run.model[0].weight)


def test_layers_that_no_configuration_describes_are_not_left_to_from_pretrained(hf, base, tmp_path):
    model = getattr(hf, BERT).from_pretrained(base)
    model.classifier = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 3))
    run = to.train(short(model, collate=hf.DataCollatorWithPadding(tokenizer(hf))), texts(hf, "classes"))
    with pytest.warns(UserWarning, match="state dictionary"):
        run.export(tmp_path)
    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    assert not (tmp_path / "config.json").exists()


def test_the_tokenizer_is_the_checkpoints_if_collate_has_none(hf, base, tmp_path):
    ids = torch.randint(3, 12, (6, 4)), torch.arange(6) % 3
    tasks = [to.Task("a", ids, ids)]
    to.train(short(getattr(hf, BERT).from_pretrained(base)), tasks).export(tmp_path / "found")
    assert hf.AutoTokenizer.from_pretrained(tmp_path / "found").get_vocab() == tokenizer(hf).get_vocab()
    built(hf, BERT).save_pretrained(tmp_path / "bare")
    run = to.train(short(getattr(hf, BERT).from_pretrained(tmp_path / "bare")), tasks)
    with pytest.warns(UserWarning, match="processor="):
        run.export(tmp_path / "missing")
    assert (run.export(tmp_path / "missing", processor=tokenizer(hf)) / "tokenizer.json").exists()


def files(folder):
    return {file.name: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_export_replaces_the_last_one_and_keeps_the_users_files(hf, base, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    model = with_lora(getattr(hf, BERT).from_pretrained(base), "SEQ_CLS")
    to.train(short(model, collate=hf.DataCollatorWithPadding(tokenizer(hf))), texts(hf, "classes")).export(
        tmp_path
    )
    assert "adapter_config.json" in files(tmp_path)
    to.train(learner_for(), tasks_for()).export(tmp_path)
    assert sorted(files(tmp_path)) == [".taskorder-export.json", "README.md", "model.safetensors"]
    assert files(tmp_path)["README.md"] == b"mine"


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_config.json"])
def test_a_users_file_in_the_way_is_refused_and_nothing_changes(tmp_path, name):
    run = to.train(learner_for(), tasks_for())
    run.export(tmp_path)
    (tmp_path / name).write_text("mine")
    before = files(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        run.export(tmp_path)
    assert files(tmp_path) == before


def test_the_head_must_be_named_and_the_place_must_be_a_folder(tmp_path):
    run = to.train(learner_for(head="per-task"), tasks_for())
    with pytest.raises(ValueError, match=r"own head.*'a'"):
        run.export(tmp_path)
    with pytest.raises(ValueError, match="'c'"):
        run.export(tmp_path, "c")
    run.save(tmp_path / "file")
    with pytest.raises(NotADirectoryError, match="writes a folder"):
        run.export(tmp_path / "file", "a")
