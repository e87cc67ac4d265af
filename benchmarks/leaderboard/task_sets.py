"""Models and task sets of text, tables and digits, read from the files under $TASKORDER_DATA."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import taskorder as to

BERT = "google/bert_uncased_L-2_H-128_A-2"
GPT2 = "distilbert/distilgpt2"
BYTES = 48  # of each text
GPT2_TOKENS = 16  # of each text
GPT2_VAL_TEXTS = 24  # of each language
INTENTS = 15  # in each of CLINC150's domains
WEATHER = ["TEMP", "PRES", "DEWP", "RAIN", "WSPM", "SO2", "NO2", "CO", "O3"]


def _drawn(folder: str, n: int, seed: int) -> dict[str, list[pd.DataFrame]]:
    "The training and test tables of `n` tasks, drawn from those in a folder."
    paths = sorted(path for path in Path(os.environ["TASKORDER_DATA"], folder).iterdir() if path.is_dir())
    chosen = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))[:n]]
    return {path.name: [pd.read_csv(path / f"{role}.csv") for role in ("train", "test")] for path in chosen}


@cache
def _transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def tiny_bert(n_outputs: int = INTENTS) -> nn.Module:
    return _transformers().AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=n_outputs)


def tiny_bert_with_lora() -> nn.Module:
    import peft

    return peft.get_peft_model(tiny_bert(), peft.LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=32))


def intent_domains(seed: int) -> list[to.Task]:
    "Four of CLINC150's ten domains, with texts cut to 16 tokens."
    tokenizer = _transformers().AutoTokenizer.from_pretrained(BERT)

    def split(table: pd.DataFrame) -> tuple[dict[str, Tensor], np.ndarray]:
        tokens = tokenizer(list(table.text), padding="max_length", truncation=True, max_length=16)
        inputs = {name: torch.tensor(tokens[name]) for name in ("input_ids", "attention_mask")}
        return inputs, pd.factorize(table.label, sort=True)[0]

    return [to.Task(name, *map(split, tables)) for name, tables in _drawn("text/clinc", 4, seed).items()]


def new_intents(seed: int) -> list[to.Task]:
    "The same domains, each with labels of its own among 60."

    def shifted(split: tuple[Any, np.ndarray], place: int) -> tuple[Any, np.ndarray]:
        return split[0], split[1] + place * INTENTS

    return [
        to.Task(task.name, shifted(task.train, place), shifted(task.val, place))
        for place, task in enumerate(intent_domains(seed))
    ]


class ByteModel(nn.Module):
    "A causal language model over bytes, which sees the last five."

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, 16)
        self.context = nn.Conv1d(16, 64, 5, padding=4)
        self.head = nn.Linear(64, 256)

    def forward(self, ids: Tensor) -> Tensor:
        hidden = self.context(self.embedding(ids).transpose(1, 2))[:, :, : ids.shape[1]]
        return self.head(hidden.relu().transpose(1, 2))


def languages(seed: int) -> list[to.Task]:
    "The first bytes of SIB-200's sentences in four of six languages."

    def split(table: pd.DataFrame) -> tuple[Tensor, Tensor]:
        encoded = [list(text.encode()[:BYTES]) for text in table.text]
        labels = torch.tensor([ids + [-100] * (BYTES - len(ids)) for ids in encoded])
        return labels.clamp(min=0), labels

    return [to.Task(name, *map(split, tables)) for name, tables in _drawn("text/languages", 4, seed).items()]


def gpt2_with_lora() -> nn.Module:
    "LoRA on every Conv1D layer."
    import peft

    layers = ["c_attn", "c_proj", "c_fc"]
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", r=8, lora_alpha=32, target_modules=layers, fan_in_fan_out=True
    )
    return peft.get_peft_model(_transformers().AutoModelForCausalLM.from_pretrained(GPT2), config)


def gpt2_languages(seed: int) -> list[to.Task]:
    "The first tokens of SIB-200's sentences in three of six languages, with a few of them for validation."
    tokenizer = _transformers().AutoTokenizer.from_pretrained(GPT2)
    tokenizer.pad_token = tokenizer.eos_token

    def split(table: pd.DataFrame) -> tuple[dict[str, Tensor], Tensor]:
        tokens = tokenizer(list(table.text), padding="max_length", truncation=True, max_length=GPT2_TOKENS)
        inputs = {name: torch.tensor(tokens[name]) for name in ("input_ids", "attention_mask")}
        return inputs, inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)

    return [
        to.Task(name, split(train), split(test.sample(GPT2_VAL_TEXTS, random_state=seed)))
        for name, (train, test) in _drawn("text/languages", 3, seed).items()
    ]


def digit_mlp(width: int) -> nn.Module:
    "Two hidden layers, for grey images of 16×16 pixels in ten classes."
    hidden = [nn.Linear(256, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(width, 10))


@cache
def _digits() -> to.Task:
    return to.split_tasks("mnist", classes=[range(10)], size=16)[0]


def rotated_digits(seed: int) -> list[to.Task]:
    "All ten digits under four rotations of up to 180 degrees. Each task has its own quarter of MNIST."
    from torchvision.transforms.functional import InterpolationMode, rotate

    rng = np.random.default_rng(seed)
    angles = rng.choice(180, 4, replace=False).tolist()

    def quarters(images: Tensor, labels: Tensor) -> list[tuple[Tensor, Tensor]]:
        parts = zip(angles, np.array_split(rng.permutation(len(labels)), 4), strict=True)
        return [
            (rotate(images[rows], angle, InterpolationMode.BILINEAR), labels[rows]) for angle, rows in parts
        ]

    splits = zip(angles, quarters(*_digits().train), quarters(*_digits().val), strict=True)
    return [to.Task(f"{angle} degrees", train, val) for angle, train, val in splits]


def mlp() -> nn.Module:
    return nn.Sequential(
        nn.Linear(len(WEATHER), 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )


def air_seasons(seed: int) -> list[to.Task]:
    "The four seasons at three of six Beijing stations. The target is PM2.5 in units of 100 µg/m³."
    train, test = (pd.concat(tables) for tables in zip(*_drawn("air", 3, seed).values(), strict=True))

    def split(table: pd.DataFrame, season: int) -> tuple[np.ndarray, np.ndarray]:
        rows = table[table.month % 12 // 3 == season]
        inputs = (rows[WEATHER] - train[WEATHER].mean()) / train[WEATHER].std()
        return inputs.to_numpy(), rows.target.to_numpy() / 100

    names = ["winter", "spring", "summer", "autumn"]
    return [to.Task(name, split(train, season), split(test, season)) for season, name in enumerate(names)]
