"""Plain DDP: torchrun --nproc-per-node=2 examples/with_torchrun.py"""

import os

import torch
import torch.distributed as dist

# An optimiser would import this later, and its default arguments would then keep the process
# group alive. Gloo's threads would outlive destroy_process_group, and could abort the exit.
import torch.distributed.nn
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

import digits
import noisyfilter as nf

ON_GPUS = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
DEVICE = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if ON_GPUS else "cpu")


def train(filtered: bool, epochs: int) -> float:
    train_set, test_set = digits.datasets()
    model = nn.parallel.DistributedDataParallel(digits.network().to(DEVICE))
    train_set = nf.FilteredDataset(train_set)
    loader = DataLoader(train_set, 32, sampler=DistributedSampler(train_set))
    cleaner = nf.NoiseFilter(loader, model)
    optimizer = digits.optimizer_for(model)
    for epoch in range(epochs):
        loader.sampler.set_epoch(epoch)
        if filtered:
            cleaner.step(epoch)  # On every rank.
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images.to(DEVICE)), labels.to(DEVICE)).backward()
            optimizer.step()
    return digits.accuracy(model.module, test_set)


if __name__ == "__main__":
    if ON_GPUS:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl" if ON_GPUS else "gloo")
    digits.compare(train, show=dist.get_rank() == 0)
    dist.destroy_process_group()
