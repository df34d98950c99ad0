"""Run by test_distributed.py under torchrun. Each rank saves what it saw."""

import sys
from pathlib import Path

import accelerate
import lightning as pl
import torch
import torch.distributed as dist
from lightning.pytorch.strategies import FSDPStrategy
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Subset

import noisyfilter as nf
from helpers import assert_obeys, blobs, measured, served, tagged
from noisyfilter.lightning import NoiseFilterCallback
from noisyfilter.runtime import distributed
from noisyfilter.search import space

SMALL, LARGE = blobs(0.2, (200, 200, 201), gap=4), blobs(0.2, (1000, 1000, 1001), gap=4)
OTHER_TARGETS = {"tags": tagged(size=601), "numbers": measured(size=601)}


class Encoder(nn.Module):
    """Its features are exactly its input, however the rows are batched."""

    def __init__(self):
        super().__init__()
        self.head, self.embedded = nn.Linear(8, 3), 0

    def forward(self, x):
        self.embedded += 0 if self.training else len(x)
        return self.head(x)


class Fragile(Dataset):
    def __init__(self):
        self.items, self.broken = SMALL.dataset(), None

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        if index == self.broken:
            raise OSError("bad sector")
        return self.items[index]


def decisions(result):
    return [torch.from_numpy(getattr(result, name)) for name in ("flagged", "keep", "labels")]


def sharded(dataset):
    dataset = nf.FilteredDataset(dataset)
    return DataLoader(dataset, 50, sampler=DistributedSampler(dataset))


def plain_ddp(data):
    loader, model = sharded(data.dataset()), nn.parallel.DistributedDataParallel(Encoder())
    cleaner = nf.NoiseFilter(loader, model, embed=nf.ModelFeatures())
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))
    return decisions(cleaner.result), model.module.embedded


def other_targets(data):
    loader = sharded(data.dataset())
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))
    return decisions(cleaner.result)


def failure_on_one_rank():
    dataset, scale = Fragile(), [1]
    cleaner = nf.NoiseFilter(sharded(dataset), embed=lambda x: x * scale[0])
    cleaner.step(0)
    dataset.broken, scale[0] = 590, 2
    try:
        cleaner.step(1)
    except RuntimeError as error:
        dataset.broken = None
        cleaner.step(1)
        return str(error), len(cleaner.history)


def shards_of_their_own():
    data = blobs(seed=dist.get_rank())
    cleaner = nf.NoiseFilter(data.loader())
    cleaner.step(0)
    return bool((cleaner.result.flagged == data.wrong).all())


def refusal(dataset, deal=True):
    sampler = DistributedSampler(dataset) if deal else None
    cleaner = nf.NoiseFilter(DataLoader(dataset, 50, sampler=sampler))
    try:
        cleaner.step(0)
    except ValueError as error:
        return str(error)
    return int(cleaner.result.judged.sum())


def splits():
    rank, whole = dist.get_rank(), SMALL.dataset()
    unseeded = torch.randperm(601, generator=torch.Generator().manual_seed(rank))[:500].tolist()
    return {
        "wrapped first": refusal(Subset(nf.FilteredDataset(whole), unseeded)),
        "split first": refusal(nf.FilteredDataset(Subset(whole, unseeded))),
        "no sampler": refusal(Subset(nf.FilteredDataset(whole), unseeded), deal=False),
        "shards": refusal(Subset(nf.FilteredDataset(whole), range(rank, 500, 2)), deal=False),
    }


def change_on_one_rank():
    dataset = Fragile()
    cleaner = nf.NoiseFilter(sharded(dataset))
    cleaner.step(0)
    if dist.get_rank():
        dataset.items.tensors[1][:] = torch.tensor(SMALL.truth)
    cleaner.step(1)
    return cleaner.result.given.tolist()


def gathered(dtype):
    part = torch.arange(3 + dist.get_rank()).to(dtype)
    return distributed.Team.world().gather(part, torch.device("cpu"))


class FSDPOnCpu(FSDPStrategy):
    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)


def under_fsdp(**options):
    """This rank's shard of the weights after training, and the number of samples flagged."""

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 3))

        def training_step(self, batch, index):
            return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    torch.manual_seed(0)
    module, callbacks = Module(), [NoiseFilterCallback(**options)] if options else []
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=FSDPOnCpu(),
        max_epochs=2,
        callbacks=[*callbacks],
        **quiet,
    )
    try:
        trainer.fit(module, SMALL.loader())
    except ValueError as error:
        return str(error), trainer.global_step
    weights = torch.cat([weight.detach().flatten() for weight in module.parameters()])
    return weights, sum(int(callback.result.flagged.sum()) for callback in callbacks)


def under_accelerate():
    loader, model = accelerate.Accelerator(cpu=True).prepare(SMALL.loader(shuffle=True), Encoder())
    cleaner = nf.NoiseFilter(loader, model, embed=nf.ModelFeatures())
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))
    return decisions(cleaner.result)


def under_lightning():
    callback = NoiseFilterCallback(embed=nf.ModelFeatures())

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.encoder = Encoder()

        def training_step(self, batch, index):
            assert_obeys(callback.result, batch[2], batch[1])
            return nn.functional.cross_entropy(self.encoder(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    module = Module()
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, callbacks=[callback], **options
    )
    trainer.fit(module, SMALL.loader(shuffle=True, num_workers=1))
    return decisions(callback.result), module.encoder.embedded


if __name__ == "__main__":
    dist.init_process_group()  # With no back end named, torch picks one for each device.
    space.EXACT_ROWS, distributed.BUFFER_BYTES = {"cpu": 1000}, 20_000
    seen = {
        "small": plain_ddp(SMALL),
        "large": plain_ddp(LARGE),
        **{name: other_targets(data) for name, data in OTHER_TARGETS.items()},
        "failure": failure_on_one_rank(),
        "shards": shards_of_their_own(),
        "accelerate": under_accelerate(),
        "lightning": under_lightning(),
        "splits": splits(),
        "changed": change_on_one_rank(),
        "gathered": [gathered(dtype) for dtype in (torch.int16, torch.bool, torch.bfloat16)],
        "fsdp": under_fsdp(),
        "fsdp, filtered": under_fsdp(action="report"),
        "fsdp, features": under_fsdp(embed=nf.ModelFeatures()),
    }
    torch.save(seen, Path(sys.argv[1], f"{dist.get_rank()}.pt"))
    dist.destroy_process_group()
