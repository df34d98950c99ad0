"""A model that fits its training labels by heart must not hide the wrong ones."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, default_collate

import noisyfilter as nf
from helpers import blobs, digits, f1, train


def filter_on_a_table(data, **options):
    """The features are a table's rows. Only the model can read the inputs, so they are no help."""
    items = [([row] * (1 + row % 2), label) for row, label in enumerate(data.given)]
    table = nn.Embedding.from_pretrained(torch.tensor(data.x))

    def collate(batch):
        return default_collate([(rows[0], label) for rows, label in batch])

    loader = DataLoader(nf.FilteredDataset(items), 50, collate_fn=collate)
    model = nn.Sequential(table, nn.Linear(data.x.shape[1], 3))
    return nf.NoiseFilter(loader, model, **options), table.weight


@pytest.mark.parametrize("epoch", [0, 11])
def test_suspects_outlast_memorising_and_are_cleared_once_the_features_improve(epoch):
    data = blobs(0.35, (400,) * 10, gap=2.2, width=10)
    cleaner, features = filter_on_a_table(data, every=1)
    cleaner.step(epoch)
    first = cleaner.result

    features += 6 * torch.eye(10)[first.labels] * torch.tensor(first.keep)[:, None]
    with pytest.warns(UserWarning, match="Earlier suspects stay"):
        cleaner.step(epoch + 1)
    changed = ~cleaner.result.keep | (cleaner.result.labels != data.given)
    assert changed[~first.keep].all()
    assert f1(changed, data.wrong) > f1(first.score > 0.7, data.wrong) - 0.02 > 0.7
    assert changed[~data.wrong].sum() > 50

    features.copy_(torch.tensor(data.x) + 10 * torch.eye(10)[data.truth])
    cleaner.step(epoch + 2)
    np.testing.assert_array_equal(cleaner.result.labels, data.truth)
    assert cleaner.result.keep.all()


@pytest.mark.parametrize("embed", ["auto", nf.ModelFeatures(), "function"])
def test_a_model_that_has_memorised_its_labels_does_not_hide_them(embed):
    data = digits(0.3)
    data = data._replace(x=data.x.reshape(-1, 8, 8))
    model = nn.Sequential(
        nn.Flatten(),
        nn.Linear(64, 512),
        nn.ReLU(),
        nn.Linear(512, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )
    batches = [data.dataset()[rows] for rows in torch.randperm(1797).split(128)]
    train(model, batches, 250, rate=3e-3)
    assert (model(torch.tensor(data.x)).argmax(1).numpy() == data.given).mean() > 0.97
    embed = (lambda batch: model[:-1](batch)) if embed == "function" else embed
    cleaner = nf.NoiseFilter(data.loader(), model, embed=embed)
    with pytest.warns(UserWarning, match="memorised"):
        cleaner.step(0)
    assert f1(cleaner.result.flagged, data.wrong) > 0.95


def test_report_keeps_its_findings_while_the_model_memorises_the_labels():
    data = blobs(0.3)
    cleaner, features = filter_on_a_table(data, action="report")
    cleaner.step(0)
    features.copy_(torch.tensor(data.x) + 30 * torch.eye(8)[5 + data.given])
    with pytest.warns(UserWarning, match="memorised.*earlier decisions stand"):
        cleaner.step(1)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)
