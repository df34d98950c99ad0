"""The Hugging Face Trainer fine-tunes a small text model on requests, 30% of them misrouted.

Downloads the model (90 MB) on first use. The requests are made up from templates.
"""

import random
from tempfile import TemporaryDirectory

import torch
import transformers

import digits
import noisyfilter as nf
from noisyfilter.transformers import NoiseFilterCallback

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = [
    ["my invoice", "a double charge", "the refund", "my credit card", "this month's bill"],
    ["my parcel", "the courier", "a late delivery", "the tracking number", "the shipping address"],
    ["my password", "signing in", "a locked account", "the login code", "my username"],
]
OPENINGS = ["Hello,", "Hi there.", "Good morning.", "Sorry to bother you.", "Urgent:", "Dear team,"]
REQUESTS = ["I need help with", "something is wrong with", "can you look into", "please check"]
ENDINGS = ["today", "again", "when you can", "before Friday", "for me", "right away", "this week"]


def requests(tokenizer, count: int, noise: float, seed: int) -> list[dict]:
    rng, truth = random.Random(seed), torch.arange(count) % len(TOPICS)
    texts = [" ".join(map(rng.choice, [OPENINGS, REQUESTS, TOPICS[c], ENDINGS])) for c in truth]
    labels = digits.with_noise(truth, noise, len(TOPICS)).tolist()
    return [{**tokenizer(text), "label": y} for text, y in zip(texts, labels, strict=True)]


def train(filtered: bool, epochs: int) -> float:
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=3)
    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=epochs,
            per_device_train_batch_size=32,
            learning_rate=3e-4,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            data_collator=transformers.DataCollatorWithPadding(tokenizer),
            train_dataset=nf.FilteredDataset(requests(tokenizer, 300, noise=0.3, seed=0)),
            callbacks=[NoiseFilterCallback()] if filtered else [],
        )
        trainer.train()
        output = trainer.predict(requests(tokenizer, 300, noise=0, seed=1))
    return float((output.predictions.argmax(axis=1) == output.label_ids).mean())


if __name__ == "__main__":
    digits.compare(train, epochs=8)
