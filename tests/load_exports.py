"""Loads exported folders as their libraries say, without taskorder, and prints each one's outputs as JSON."""

import json
import sys

import peft
import sentence_transformers
import torch
import transformers as hf


def by_pipeline(folder, texts, task="text-classification"):
    options = {"top_k": None} if task == "text-classification" else {}
    answers = hf.pipeline(task, folder, device="cpu")(texts, **options)
    return [{each["label"]: each["score"] for each in answer} for answer in answers]


def logits(model, folder, texts):
    inputs = hf.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    return model.eval()(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits.tolist()


def by_class(folder, texts, name):
    return logits(getattr(hf if hasattr(hf, name) else peft, name).from_pretrained(folder), folder, texts)


def on_base(folder, texts, base, width):
    model = hf.AutoModelForSequenceClassification.from_pretrained(
        base, num_labels=width, ignore_mismatched_sizes=True
    )
    return logits(peft.PeftModel.from_pretrained(model, folder), folder, texts)


def by_encoding(folder, texts):
    return sentence_transformers.SentenceTransformer(folder, device="cpu").encode(texts).tolist()


if __name__ == "__main__":
    sys.modules["taskorder"] = None  # so that importing it fails
    loaders = {each.__name__: each for each in (by_pipeline, by_class, on_base, by_encoding)}
    outputs = {}
    for name, (loader, *arguments) in json.load(sys.stdin).items():
        try:
            with torch.no_grad():
                outputs[name] = loaders[loader](*arguments)
        except Exception as error:
            outputs[name] = repr(error)
    print(json.dumps(outputs))
