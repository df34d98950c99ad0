"""Tags and numbers in a training loop."""

import copy
import gc
import io
import json
import tempfile

import lightning as pl
import numpy as np
import pytest
import torch
import transformers
from ignite.engine import Engine
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

import noisyfilter as nf
import noisyfilter.ignite
import noisyfilter.lightning
import noisyfilter.transformers
from helpers import assert_obeys, assert_same, f1, measured, served, tagged

both = pytest.mark.parametrize("make", [tagged, measured])


def write_review(path, *verdicts):
    path.write_text(
        json.dumps({"format": "noisyfilter-review", "version": 2, "verdicts": verdicts})
    )
    return path


@both
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_workers_that_started_before_the_pass_serve_its_decisions(make, context):
    data = make()
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    loader = data.loader(**(workers if context else {}))
    np.testing.assert_array_equal(served(loader)[1], data.given)
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    assert f1(cleaner.result.flagged, data.wrong) > 0.9
    assert_obeys(cleaner.result, *served(loader))
    np.testing.assert_array_equal(loader.dataset.dataset.tensors[1], data.given)


def test_lists_of_names_and_whole_batches_are_corrected_too():
    data = tagged()
    items = [
        {"x": x, "labels": [f"t{tag}" for tag in np.flatnonzero(y)]}
        for x, y in zip(*data[:2], strict=True)
    ]
    dataset = nf.FilteredDataset(items)
    cleaner = nf.NoiseFilter(DataLoader(dataset, 50, collate_fn=list))
    cleaner.step(0)
    result = cleaner.result
    assert (result.labels != result.given).sum() > 80
    assert all(dataset[row]["labels"] == result.labels[row] for row in np.flatnonzero(result.keep))

    dataset = nf.FilteredDataset(data.dataset())
    loader = DataLoader(dataset, None, sampler=BatchSampler(SequentialSampler(dataset), 50, False))
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))


def test_a_copy_outlives_the_original_and_no_file_outlives_either(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    loader = tagged().loader()
    nf.NoiseFilter(loader).step(0)
    twin, expected = copy.deepcopy(loader.dataset), served(loader)[1]
    assert len(list(tmp_path.glob("noisyfilter-*"))) == 1
    del loader
    gc.collect()
    assert not list(tmp_path.glob("noisyfilter-*"))
    np.testing.assert_array_equal(served(DataLoader(twin, 50))[1], expected)


def test_a_masked_number_is_replaced_by_a_like_one_unless_it_has_none():
    data = measured(size=2000)
    data.given[:150] = -999
    loader = data.loader()
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    labels, masked = served(loader)[1], ~cleaner.result.keep
    assert masked[:150].all()
    assert abs(np.median(labels[:150])) < 1
    assert np.median(np.abs(labels - data.given)[150:][masked[150:]]) < 0.2


@both
def test_a_checkpoint_restores_what_is_served(make):
    data, file = make(), io.BytesIO()
    first, second = (nf.NoiseFilter(data.loader()) for _ in range(2))
    first.step(0)
    torch.save(first.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    second.load_state_dict(state)
    second.step(1)
    assert_same(second.result, first.result)
    assert_obeys(first.result, *served(DataLoader(second._dataset, 50)))
    with pytest.raises(ValueError, match="its labels"):
        nf.NoiseFilter(data._replace(given=data.truth).loader()).load_state_dict(state)


def test_a_typed_number_and_a_toggled_tag_are_served(tmp_path):
    numbers, tags = measured(), tagged()
    given = [str(tag) for tag in np.flatnonzero(tags.given[3])]
    for data, verdict, expected in [
        (numbers, {"given": float(numbers.given[3]), "label": 12.5}, 12.5),
        (tags, {"given": given, "label": [0, 5]}, [1, 0, 0, 0, 0, 1]),
        (tags, {"given": given, "label": []}, [0] * 6),
    ]:
        review = write_review(
            tmp_path / "review.json", {"key": "3", "verdict": "relabel", **verdict}
        )
        loader = data.loader()
        nf.NoiseFilter(loader, review=review).step(0)
        assert loader.dataset[3][1].tolist() == expected
    write_review(review, {"key": "3", "verdict": "relabel", "given": given, "label": ["cat"]})
    with pytest.raises(ValueError, match="unknown tag"):
        nf.detect(tags.x, tags.given, review=review)


@both
def test_a_model_that_has_memorised_its_targets_hides_no_error(make):
    data = make(size=400)
    width = data.given.reshape(400, -1).shape[1]
    model = nn.Sequential(
        nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, width)
    )
    optimizer, (x, y) = torch.optim.Adam(model.parameters(), 3e-3), map(torch.tensor, data[:2])
    for _ in range(800):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x).view_as(y), y).backward()
        optimizer.step()
    cleaner = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures())
    cleaner.step(0)
    assert "memorised" in " ".join(cleaner.result.notes)
    assert f1(cleaner.result.flagged, data.wrong) > 0.85


class Head(pl.LightningModule):
    def __init__(self, data):
        super().__init__()
        self.layer, self.batches = nn.Linear(8, data.given[0].size), []

    def forward(self, x, labels=None, row=None):
        if labels is None:
            return self.layer(x)
        self.batches.append((row, labels))
        return {"loss": (self.layer(x).view_as(labels) - labels).square().mean()}

    def training_step(self, batch, index):
        return self(*batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


@both
@pytest.mark.parametrize("framework", ["lightning", "transformers", "ignite"])
def test_each_framework_trains_on_the_decisions(make, framework, tmp_path):
    data = make()
    model, task = Head(data), "regression" if make is measured else "multilabel"
    if framework == "lightning":
        host = noisyfilter.lightning.NoiseFilterCallback(task=task)
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[host], **quiet).fit(
            model, data.loader()
        )
    elif framework == "transformers":
        host = noisyfilter.transformers.NoiseFilterCallback(task=task)
        items = [{"x": x, "labels": y, "row": row} for x, y, row in data.dataset()]
        settings = {"num_train_epochs": 1, "report_to": [], "save_strategy": "no", "use_cpu": True}
        arguments = transformers.TrainingArguments(tmp_path, **settings)
        transformers.Trainer(
            model, arguments, train_dataset=nf.FilteredDataset(items), callbacks=[host]
        ).train()
    else:
        loader, engine = data.loader(), Engine(lambda _, batch: model(*batch))
        noisyfilter.ignite.attach(engine, host := nf.NoiseFilter(loader, model, task=task))
        engine.run(loader)
    assert f1(host.result.flagged, data.wrong) > 0.9
    assert_obeys(host.result, *map(torch.cat, zip(*model.batches, strict=True)))
