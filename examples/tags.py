"""Multi-label training, with and without the filter: which digits are in a pair of images?"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import digits
import noisyfilter as nf


def pairs(count: int, rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
    """Two images side by side, and a multi-hot row of their digits."""
    images, labels = (torch.tensor(part[rows]) for part in load_digits(return_X_y=True))
    chosen = torch.randint(len(labels), (count, 2), generator=torch.Generator().manual_seed(0))
    tags = nn.functional.one_hot(labels[chosen]).amax(dim=1)
    return images[chosen].flatten(1).float() / 16, tags.float()


def train(filtered: bool, epochs: int) -> float:
    (x, tags), (test_x, test_tags) = pairs(3000, slice(1400)), pairs(1000, slice(1400, None))
    model = digits.network(128)
    tags = (tags - (torch.rand(tags.shape) < 0.05).float()).abs()  # One entry in twenty is wrong.
    loader = DataLoader(nf.FilteredDataset(TensorDataset(x, tags)), batch_size=64, shuffle=True)
    cleaner = nf.NoiseFilter(loader, model)  # Multi-hot rows mean task="multilabel".
    optimizer = digits.optimizer_for(model)
    for epoch in range(epochs):
        if filtered:
            cleaner.step(epoch)
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(inputs), targets).backward()
            optimizer.step()
    return ((model(test_x) > 0) == test_tags).all(dim=1).float().mean().item()


if __name__ == "__main__":
    digits.compare(train)
