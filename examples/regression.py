"""Regression, with and without the filter. A tenth of the targets belong to other rows."""

import torch
from sklearn.datasets import make_friedman1
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import noisyfilter as nf

TRAINING_SAMPLES, EPOCHS = 2000, 60


def train(filtered: bool) -> float:
    torch.manual_seed(0)
    x, y = (torch.tensor(part).float() for part in make_friedman1(3000, noise=0.5, random_state=0))
    (x, test_x), (y, test_y) = (part.split(TRAINING_SAMPLES) for part in (2 * x - 1, y))
    y = torch.where(torch.rand(len(y)) < 0.1, y[torch.randperm(len(y))], y)
    model = nn.Sequential(
        nn.Linear(10, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1)
    )
    loader = DataLoader(nf.FilteredDataset(TensorDataset(x, y)), batch_size=64, shuffle=True)
    cleaner = nf.NoiseFilter(loader, model)  # Fractional numbers mean task="regression".
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(EPOCHS):
        if filtered:
            cleaner.step(epoch)
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs)[:, 0], targets).backward()
            optimizer.step()
    return nn.functional.mse_loss(model(test_x)[:, 0], test_y).sqrt().item()


if __name__ == "__main__":
    without, with_filter = train(False), train(True)
    print(f"Test RMSE without the filter: {without:.2f}")
    print(f"Test RMSE with the filter:    {with_filter:.2f}")
