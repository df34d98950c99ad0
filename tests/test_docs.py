"""Runs the code samples of each page in order, on small data under the names that they use."""

import json
import logging
import re
import shlex
from pathlib import Path

import lightning as pl
import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf
from helpers import corrupt, train
from noisyfilter.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


class Classifier(pl.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def training_step(self, batch, index):
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digits = load_digits()
    x, labels = digits.images[:600].astype(np.float32) / 16, digits.target[:600]
    labels[3:] = corrupt(labels[3:], 0.1)
    Path("review.json").write_text(blocks(ROOT / "docs/formats.md", "json")[0])
    for row, (image, label) in enumerate(zip(x, labels, strict=True)):
        Path("photos", str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 255).astype(np.uint8)).save(f"photos/{label}/{row}.png")
    topics = {"billing": "my invoice", "delivery": "my parcel"}
    requests = [(f"{topics[t]} of day {day}", t) for day in range(20) for t in topics]
    pd.DataFrame(requests, columns=["text", "label"]).to_csv("requests.csv", index=False)
    train_set = TensorDataset(torch.tensor(x), torch.tensor(labels))
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    config = transformers.DistilBertConfig(
        vocab_size=20, n_layers=1, n_heads=1, dim=8, hidden_dim=8
    )
    yield {
        **{"nf": nf, "torch": torch, "DataLoader": DataLoader, "x": x, "labels": labels},
        **{"train_set": train_set, "unaugmented_set": train_set, "model": model, "epochs": 2},
        "loader": DataLoader(nf.FilteredDataset(train_set), 64),
        "optimizer": torch.optim.Adam(model.parameters()),
        "train_one_epoch": lambda model, loader: train(model, loader, 1),
        "lightning_module": Classifier(model),
        "text_model": transformers.DistilBertForSequenceClassification(config),
        "tokenized_set": [
            {"input_ids": [row % 2, 2 + row % 9], "label": row % 2} for row in range(40)
        ],
    }
    logging.getLogger("noisyfilter").setLevel(logging.INFO)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_samples_run(page, names, caplog):
    for code in blocks(page, "python"):
        exec(compile(code, str(page), "exec"), names)
    assert any("flagged" in line for line in caplog.messages)


def test_scan_samples_run(names):
    table = pd.DataFrame(names["x"].reshape(600, -1)).assign(income=names["labels"])
    table.to_csv("adult.csv", index=False)
    review = json.loads(Path("review.json").read_text())
    review["verdicts"].pop()  # Rows shift after a drop, and only the page writes fingerprints.
    Path("review.json").write_text(json.dumps(review))
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    commands = [
        shlex.split(line, comments=True) for line in lines if line.startswith("noisyfilter")
    ]
    assert commands
    for command in commands:
        for earlier in Path().glob("fixed.*") if "apply" in command else ():
            earlier.unlink()  # Pages repeat an example, and apply overwrites nothing.
        assert main(command[1:]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
