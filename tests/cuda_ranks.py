"""Run by test_cuda.py under torchrun. The two ranks may share one GPU."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn
from torch.utils.data import DataLoader, DistributedSampler

import noisyfilter as nf
from helpers import blobs, measured, mlp, tagged

CASES = {
    "table": blobs(0.2, gap=5),
    "screened": blobs(0.2, (4000, 4000, 4001), gap=6, width=160),
    "tags": tagged(size=601),
    "numbers": measured(size=601),
}


def decide(name):
    torch.manual_seed(0)
    dataset, model = nf.FilteredDataset(CASES[name].dataset()), mlp(CASES[name].x.shape[1]).cuda()
    sampler = DistributedSampler(dataset) if dist.is_initialized() else None
    model = torch.nn.parallel.DistributedDataParallel(model) if sampler else model
    cleaner = nf.NoiseFilter(DataLoader(dataset, 500, sampler=sampler), model)
    cleaner.step(0)
    return torch.from_numpy(cleaner.result.flagged)


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    # NCCL refuses two ranks on one GPU, unless it takes them to be on two hosts.
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    dist.init_process_group(sys.argv[1])
    torch.save({name: decide(name) for name in CASES}, Path(sys.argv[2], f"{rank}.pt"))
    dist.destroy_process_group()
