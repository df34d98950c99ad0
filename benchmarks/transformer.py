"""Fine-tuning a small transformer on Banking77 through the Hugging Face Trainer."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

import noisyfilter as nf
from data import corrupt
from noisyfilter.transformers import NoiseFilterCallback

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Texts:
    texts: list[str]
    given: np.ndarray
    truth: np.ndarray
    test: tuple[list[str], np.ndarray]

    @torch.no_grad()
    def raw(self) -> np.ndarray:
        """The pretrained model's mean token, for cleanlab."""
        tokenizer, parts = transformers.AutoTokenizer.from_pretrained(MODEL), []
        model = transformers.AutoModel.from_pretrained(MODEL)
        for start in range(0, len(self.texts), 32):
            batch = tokenizer(self.texts[start : start + 32], padding=True, return_tensors="pt")
            parts.append((model(**batch)[0] * batch["attention_mask"][..., None]).sum(dim=1))
        return torch.cat(parts).numpy()


def banking(root: Path, seed: int) -> list[Texts]:
    train, test = (pd.read_csv(root / f"files/banking77_{part}.csv") for part in ("train", "test"))
    truth, test_truth = (np.unique(t.iloc[:, 1], return_inverse=True)[1] for t in (train, test))
    given = corrupt(truth, "sym", 0.2, seed)
    return [Texts(list(train.iloc[:, 0]), given, truth, (list(test.iloc[:, 0]), test_truth))]


def fine_tune(
    task: Texts, labels: np.ndarray, rows: np.ndarray, filtered: bool, seed: int, bfloat16: bool
) -> tuple[float, list[dict[str, Any]]]:
    """The test accuracy, and the filter's history."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def items(texts: list[str], targets: np.ndarray) -> list[dict[str, Any]]:
        tokens = tokenizer(texts, truncation=True, max_length=32)["input_ids"]
        return [{"input_ids": t, "label": int(y)} for t, y in zip(tokens, targets, strict=True)]

    train_set, callback = items([task.texts[r] for r in rows], labels[rows]), NoiseFilterCallback()
    settings = {"per_device_train_batch_size": 32, "learning_rate": 3e-4, "warmup_steps": 50}
    settings |= {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "use_cpu": True}
    with tempfile.TemporaryDirectory() as folder:
        trainer = transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=77),
            transformers.TrainingArguments(folder, seed=seed, bf16=bfloat16, **settings),
            train_dataset=nf.FilteredDataset(train_set) if filtered else train_set,
            processing_class=tokenizer,
            callbacks=[callback] * filtered,
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        predicted = trainer.predict(items(*task.test)).predictions.argmax(axis=1)
    return float((predicted == task.test[1]).mean()), callback.history
