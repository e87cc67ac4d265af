"""A metric that asks for generate sees what plain `model.generate` writes for each text alone, with no padding."""

import pytest
import torch
from test_hugging_face import built, short, table, tokenizer, with_lora
from tiny import learner_for, tasks_for

import taskorder as to

pytestmark = [pytest.mark.xdist_group("hugging face"), pytest.mark.filterwarnings("error:::taskorder")]
T5 = "T5ForConditionalGeneration"
GPT2 = "GPT2LMHeadModel"


def examples(hf):
    return [{"input_ids": row["input_ids"], "labels": [*row["labels"], 1]} for row in table(hf, "seq2seq", 0)]


def joined(row):
    return {
        "input_ids": row["input_ids"] + row["labels"],
        "labels": [-100] * len(row["input_ids"]) + row["labels"],
    }


def run_with(hf, model, metric, rows, side="right", **settings):
    collate = hf.DataCollatorForSeq2Seq(
        tokenizer(hf, side), model if model.config.is_encoder_decoder else None
    )
    learner = short(model, problem="language", metric=metric, collate=collate, batch_size=4, **settings)
    return to.train(learner, [to.Task("a", rows, rows)])


def plain_texts(hf, model, rows, **options):
    """The generated answers and the wanted ones."""
    written = []
    for row in rows:
        ids = torch.tensor([row["input_ids"]])
        new = model.generate(input_ids=ids, **options)[
            0, 1 if model.config.is_encoder_decoder else ids.shape[1] :
        ]
        written.append(new.tolist())
    both = written, [row["labels"] for row in rows]
    return [tokenizer(hf).batch_decode(each, skip_special_tokens=True) for each in both]


@pytest.mark.parametrize(
    ("name", "side", "options"),
    [
        (T5, "left", {}),
        ("BartForConditionalGeneration", "right", {"num_beams": 2, "max_new_tokens": 7}),
        (GPT2, "right", {}),
        (GPT2 + " with LoRA", "left", {"max_new_tokens": 3}),
    ],
)
def test_the_metric_gets_what_plain_generate_writes(hf, name, side, options, capsys):
    model = built(hf, name.split()[0])
    model = with_lora(model, "CAUSAL_LM") if "LoRA" in name else model
    rows = examples(hf)

    def shown(written, wanted):
        print([written, wanted])
        return len("".join(written))

    metric = to.Metric("letters", shown, generate=options or True, tokenizer=tokenizer(hf))
    run = run_with(hf, model, metric, [*map(joined, rows)] if GPT2 in name else rows, side)
    texts = plain_texts(hf, run.model, rows, **{"max_new_tokens": 6} | options)
    assert capsys.readouterr().out.splitlines()[-1] == str(texts)
    assert run.average == len("".join(texts[0])) > 0


def test_generate_writes_the_same_without_the_fast_paths(hf, capsys):
    def shown(written, wanted):
        print(written.tolist())
        return written.sum()

    model, rows = built(hf, GPT2).double(), [*map(joined, examples(hf))]
    metric = to.Metric("sum", shown, generate=True)
    runs = [(run_with(hf, model, metric, rows, fast=fast), capsys.readouterr().out) for fast in (True, False)]
    (fast, fast_texts), (plain, slow_texts) = runs
    assert fast_texts == slow_texts and fast.average == plain.average > 0


def test_exact_match_rouge_and_bleu_are_torchmetrics_own(hf):
    from torchmetrics import classification, text

    rows = examples(hf)
    model = run_with(hf, built(hf, T5), None, rows, steps=60, lr=0.03, optimizer=torch.optim.Adam).model
    written, wanted = plain_texts(hf, model, rows, max_new_tokens=6)
    rouge = text.ROUGEScore(rouge_keys="rougeL")
    bleu = text.BLEUScore(n_gram=2)
    decoded = {"generate": True, "tokenizer": tokenizer(hf)}
    exact = to.Metric("exact", classification.MulticlassExactMatch(12), generate=True)
    for metric, value in [
        (exact, sum(map(str.__eq__, written, wanted)) / len(rows)),
        (to.Metric("rougeL_fmeasure", rouge, **decoded), rouge(written, wanted)["rougeL_fmeasure"]),
        (to.Metric("bleu", bleu, **decoded), bleu(written, [[each] for each in wanted])),
    ]:
        assert 0 < value < 1
        assert run_with(hf, model, metric, rows).initial_accuracy["a"] == pytest.approx(float(value))
    with pytest.raises(ValueError, match=r"rougeL_fmeasure.*Name the Metric"):
        run_with(hf, model, to.Metric("rouge", rouge, **decoded), rows)
    with pytest.raises(TypeError, match="tokenizer="):
        to.Metric("rougeL_fmeasure", rouge, generate=True)


def same(written, wanted):
    return (written == wanted).double().mean()


def test_what_cannot_be_generated_is_refused(hf):
    metric = to.Metric("same", same, generate=True)
    model = built(hf, GPT2)
    with pytest.raises(ValueError, match="no prompt"):
        run_with(hf, model, metric, [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}] * 2)
    with pytest.raises(ValueError, match="each turn"):
        run_with(hf, model, metric, [{"input_ids": [3, 4, 5, 6], "labels": [-100, 4, -100, 6]}] * 2)
    with pytest.raises(ValueError, match="max_new_tokens"):
        run_with(hf, model, to.Metric("same", same, generate={"max_length": 9}), [*map(joined, examples(hf))])
    with pytest.raises(ValueError, match="problem='language'"):
        learner_for(metric=metric)
    with pytest.raises(TypeError, match="Sequential lacks"):
        to.train(learner_for("language", metric=metric), tasks_for("language"))


def test_a_store_tells_options_for_generate_apart(hf, tmp_path):
    rows = examples(hf)
    collate = hf.DataCollatorForSeq2Seq(tokenizer(hf))
    tasks = [to.Task(name, rows, rows) for name in "ab"]
    for length in (1, 4):
        generate = {"min_new_tokens": length, "max_new_tokens": length, "suppress_tokens": [0, 1, 2]}
        metric = to.Metric(
            "words", lambda texts, _: len(texts[0].split()), generate=generate, tokenizer=tokenizer(hf)
        )
        learner = short(built(hf, T5), problem="language", metric=metric, collate=collate)
        runs = to.train_orders(learner, tasks, [["a", "b"]], store=tmp_path, n_jobs=1)
        assert runs["average_words"].item() == length
