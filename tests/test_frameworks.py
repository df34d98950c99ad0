"""Each framework, for real: no stale batch, no changed step count, and exact resumes."""

import json
import subprocess
import sys

import accelerate
import datasets
import lightning as pl
import numpy as np
import pytest
import torch
import transformers
from ignite.engine import Engine, Events
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchdata.stateful_dataloader import StatefulDataLoader

import noisyfilter as nf
import noisyfilter.ignite
import noisyfilter.lightning
import noisyfilter.transformers
from helpers import assert_obeys, assert_same, blobs, served

DATA = blobs(0.2, gap=4)
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))


def check_batch(cleaner, epoch, rows, labels):
    assert cleaner._state.epoch == epoch
    assert_obeys(cleaner.result, rows, labels)


class Lit(pl.LightningModule):
    """Has no forward, and reads estimated_stepping_batches, which starts the workers early."""

    steps = None

    def __init__(self, callback=None):
        super().__init__()
        self.network, self.callback, self.events, self.rows = network(), callback, [], []
        self.cleaners = set()

    def training_step(self, batch, index):
        x, labels, rows = batch
        self.rows.append(rows.tolist())
        if self.callback:
            self.cleaners.add(self.callback.cleaner)
            check_batch(self.callback.cleaner, self.current_epoch, rows, labels)
        self.events.append(("train", self.global_step, self.lr_schedulers().get_last_lr()))
        return nn.functional.cross_entropy(self.network(x), labels)

    def validation_step(self, batch, index):
        self.events.append(("validate", batch[1].tolist(), batch[2].tolist()))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        steps = self.steps or self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def fit_lightning(
    folder, workers=None, filtered=True, resume=None, save=None, kind=DataLoader, **options
):
    dataset = nf.FilteredDataset(DATA.dataset())
    callback = noisyfilter.lightning.NoiseFilterCallback(every=1) if filtered else None
    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, **(save or {}))
    trainer = pl.Trainer(
        accelerator=options.pop("accelerator", "cpu"),
        devices=1,
        max_epochs=3,
        callbacks=[saving, *filter(None, [callback])],
        logger=CSVLogger(folder, version=0),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    module = Lit(callback)
    module.train_dataloader = lambda: kind(Subset(dataset, range(500)), 100, **(workers or {}))
    module.val_dataloader = lambda: DataLoader(Subset(dataset, range(500, 600)), 100)
    trainer.fit(module, ckpt_path=resume, weights_only=True)
    return module, callback


@pytest.mark.parametrize("workers", WORKERS)
def test_lightning_runs_as_without_the_filter(workers, tmp_path):
    module, callback = fit_lightning(tmp_path, workers)
    assert module.events == fit_lightning(tmp_path / "plain", filtered=False)[0].events
    assert [row["epoch"] for row in callback.history] == [0, 1, 2]
    assert not callback.result.notes
    assert "noisyfilter/flagged" in (tmp_path / "lightning_logs/version_0/metrics.csv").read_text()


@pytest.mark.parametrize("workers", [WORKERS[0], WORKERS[2]])
@pytest.mark.parametrize(
    "save", [{}, {"every_n_train_steps": 5}, {"save_on_train_epoch_end": False}]
)
def test_lightning_resumes_to_the_same_decisions(workers, save, tmp_path):
    _, unbroken = fit_lightning(tmp_path, save=save)
    _, resumed = fit_lightning(tmp_path / "next", workers, resume=tmp_path / "step=5.ckpt")
    assert_same(resumed.result, unbroken.result)
    assert resumed.history[0] == unbroken.history[0]
    assert len(resumed.history) == 3


def test_lightning_trains_and_resumes_in_mixed_precision(device, tmp_path):
    options = {"accelerator": device, "precision": "bf16-mixed"}
    _, unbroken = fit_lightning(tmp_path, **options)
    _, resumed = fit_lightning(tmp_path / "next", resume=tmp_path / "step=5.ckpt", **options)
    assert_same(resumed.result, unbroken.result)


def test_lightning_resumes_in_the_middle_of_an_epoch(tmp_path):
    _, unbroken = fit_lightning(tmp_path, save={"every_n_train_steps": 7})
    _, resumed = fit_lightning(tmp_path / "next", WORKERS[2], resume=tmp_path / "step=7.ckpt")
    assert resumed.history[:2] == unbroken.history[:2]
    assert len(resumed.history) == 3


def test_lightning_keeps_a_stateful_loaders_place(tmp_path, monkeypatch):
    # Reading the estimate makes Lightning itself forget the place.
    monkeypatch.setattr(Lit, "steps", 15)

    def batches(folder, resume=None):
        options = {"kind": StatefulDataLoader, "save": {"every_n_train_steps": 7}}
        return fit_lightning(folder, WORKERS[1], resume=resume, **options)[0].rows

    unbroken = batches(tmp_path)
    assert batches(tmp_path / "next", tmp_path / "step=7.ckpt") == unbroken[7:]


def test_lightning_with_loaders_rebuilt_each_epoch(tmp_path):
    module, callback = fit_lightning(tmp_path, WORKERS[1], reload_dataloaders_every_n_epochs=1)
    assert [row["epoch"] for row in callback.history] == [0, 1, 2]
    assert module.cleaners == {callback.cleaner}  # A new one would read all the data again.


@pytest.mark.parametrize("second", ["more epochs", "no epoch left", "new trainer", "other fold"])
@pytest.mark.parametrize("workers", [WORKERS[0], WORKERS[2]])
def test_lightning_fits_twice(second, workers, monkeypatch):
    def start():
        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        return pl.Trainer(accelerator="cpu", max_epochs=2, callbacks=[callback], **quiet)

    monkeypatch.setattr(Lit, "steps", 20)
    callback = noisyfilter.lightning.NoiseFilterCallback(every=1)
    dataset = nf.FilteredDataset(DATA.dataset())
    loader = DataLoader(Subset(dataset, range(500)), 100, **workers)
    trainer, module = start(), Lit(callback)
    trainer.fit(module, loader)
    if second == "new trainer":
        trainer = start()
    elif second != "no epoch left":
        trainer.fit_loop.max_epochs = 3
    if second == "other fold":
        loader = DataLoader(Subset(dataset, range(100, 600)), 100, **workers)
    trainer.fit(module, loader)
    epochs = {"more epochs": [0, 1, 2], "other fold": [2]}.get(second, [0, 1])
    assert [row["epoch"] for row in callback.history] == epochs
    assert np.flatnonzero(callback.result.judged).tolist() == list(loader.dataset.indices)


@pytest.mark.parametrize("first", ["validated from its checkpoint", "cut off"])
def test_a_lightning_callback_brings_nothing_into_a_new_fit(first, tmp_path):
    def start(*others):
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
        return pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=[callback, *others], **quiet)

    callback, loader = noisyfilter.lightning.NoiseFilterCallback(), DATA.loader()
    if first == "cut off":
        with pytest.raises(ZeroDivisionError):
            start(LambdaCallback(on_train_batch_end=lambda *_: 1 / 0)).fit(Lit(), loader)
    else:
        trainer = start()
        trainer.fit(Lit(), loader)
        trainer.validate(Lit(), loader, ckpt_path="best", verbose=False)
        loader = blobs(seed=1).loader()
    earlier = callback.cleaner
    start().fit(Lit(callback), loader)
    assert callback.cleaner is not earlier
    assert len(callback.history) == 1


def fit_trainer(folder, filtered=True, resume=None, device="cpu", **options):
    rng = np.random.default_rng(0)
    ids = [(rng.integers(1, 20, rng.integers(8, 16)) + 15 * c).tolist() for c in DATA.truth]
    table = datasets.Dataset.from_dict({"input_ids": ids, "label": DATA.given, "note": ["-"] * 600})
    row_of = {tuple(tokens): row for row, tokens in enumerate(ids)}
    vocabulary = {"[PAD]": 0, **{f"t{token}": token for token in range(1, 50)}}
    tokenizer = transformers.DistilBertTokenizer(vocab=vocabulary)
    callback = noisyfilter.transformers.NoiseFilterCallback(every=1)

    class Checking(transformers.Trainer):
        def training_step(self, model, inputs, *args):
            if filtered:
                rows = [
                    row_of[tuple(tokens[tokens != 0].tolist())] for tokens in inputs["input_ids"]
                ]
                check_batch(callback.cleaner, self.state.global_step // 6, rows, inputs["labels"])
            return super().training_step(model, inputs, *args)

    torch.manual_seed(0)
    config = transformers.DistilBertConfig(
        vocab_size=60, n_layers=1, n_heads=2, dim=16, hidden_dim=16, num_labels=3
    )
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=3,
        per_device_train_batch_size=100,
        learning_rate=5e-3,
        save_steps=3,
        logging_steps=1,
        report_to=[],
        disable_tqdm=True,
        use_cpu=device == "cpu",
        **options,
    )
    trainer = Checking(
        transformers.DistilBertForSequenceClassification(config),
        arguments,
        transformers.DataCollatorWithPadding(tokenizer),
        nf.FilteredDataset(table) if filtered else table,
        callbacks=[callback] if filtered else [],
    )
    trainer.train(resume and str(resume))
    return trainer.state.log_history, callback


@pytest.mark.parametrize(
    "options", [{}, {"dataloader_num_workers": 2, "dataloader_persistent_workers": True}]
)
def test_trainer_runs_as_without_the_filter(options, tmp_path):
    def schedule(log):
        return [(row["step"], row["learning_rate"]) for row in log if "learning_rate" in row]

    log, callback = fit_trainer(tmp_path, **options)
    assert schedule(log) == schedule(fit_trainer(tmp_path / "plain", filtered=False)[0])
    flagged = [row["noisyfilter/flagged"] for row in log if "noisyfilter/flagged" in row]
    assert flagged == [row["flagged"] for row in callback.history]
    assert (callback.result.flagged == DATA.wrong).mean() > 0.99
    assert not callback.result.notes


def test_trainer_resumes_to_the_same_decisions(device, tmp_path):
    _, unbroken = fit_trainer(tmp_path, device=device)
    for step in (6, 9):
        saved = tmp_path / f"checkpoint-{step}"
        _, resumed = fit_trainer(tmp_path / f"from{step}", resume=saved, device=device)
        assert_same(resumed.result, unbroken.result)
        assert resumed.history[0] == unbroken.history[0]
    state = tmp_path / "checkpoint-6/noisyfilter.pt"
    state.write_bytes(state.read_bytes()[:999])
    with pytest.raises(ValueError, match="cut off"):
        fit_trainer(tmp_path / "broken", resume=state.parent)


@pytest.mark.parametrize("workers", WORKERS)
def test_ignite_serves_no_stale_batch_and_resumes(workers, tmp_path):
    def run(resume):
        loader, model = DATA.loader(**workers), network()
        optimizer, cleaner = torch.optim.SGD(model.parameters(), 0.1), nf.NoiseFilter(loader, model)

        def update(engine, batch):
            check_batch(cleaner, engine.state.epoch - 1, batch[2], batch[1])
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch[0]), batch[1]).backward()
            optimizer.step()

        engine = Engine(update)
        noisyfilter.ignite.attach(engine, cleaner)
        if resume:
            for part, state in zip(
                (engine, model), torch.load(tmp_path / "saved", weights_only=True), strict=True
            ):
                part.load_state_dict(state)

        @engine.on(Events.EPOCH_COMPLETED(once=2))
        def save():
            torch.save([engine.state_dict(), model.state_dict()], tmp_path / "saved")

        assert engine.run(loader, max_epochs=4).iteration == 48
        assert engine.state.metrics["noisyfilter/flagged"] == cleaner.result.flagged.sum()
        return cleaner

    unbroken, resumed = run(resume=False), run(resume=True)
    assert_same(resumed.result, unbroken.result)
    assert resumed.history[:2] == unbroken.history[:2]


def test_accelerate_prepares_and_checkpoints(tmp_path):
    def start():
        accelerator = accelerate.Accelerator(cpu=True)
        loader, model = accelerator.prepare(DATA.loader(shuffle=True), network())
        cleaner = nf.NoiseFilter(loader, model, embed=nf.ModelFeatures())
        accelerator.register_for_checkpointing(cleaner)
        return accelerator, loader, cleaner

    accelerator, loader, first = start()
    first.step(0)
    assert_obeys(first.result, *served(loader))
    accelerator.save_state(tmp_path)
    accelerator, loader, _ = start()
    accelerator.load_state(tmp_path)
    assert_obeys(first.result, *served(loader))


def test_fabric(device):
    fabric = pl.Fabric(accelerator=device, devices=1, precision="bf16-mixed")
    loader, model = fabric.setup_dataloaders(DATA.loader(shuffle=True)), fabric.setup(network())
    cleaner = nf.NoiseFilter(loader, model, embed=nf.ModelFeatures("1"))
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))


def test_importing_the_package_imports_no_extra_and_a_missing_one_is_named():
    script = """
import json, sys, noisyfilter
extras = {"faiss", "lightning", "transformers", "ignite", "pandas", "PIL", "timm", "sklearn"}
print(json.dumps(sorted(extras & set(sys.modules))))
sys.modules["lightning"] = None
import noisyfilter.lightning
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert json.loads(run.stdout) == []
    assert "noisyfilter[lightning]" in run.stderr
