"""Lightning: wrap the dataset, and add one callback."""

import lightning as pl
from torch import nn
from torch.utils.data import DataLoader

import digits
import noisyfilter as nf
from noisyfilter.lightning import NoiseFilterCallback


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = digits.network()

    def training_step(self, batch, index):
        images, labels = batch
        return nn.functional.cross_entropy(self.network(images), labels)

    def configure_optimizers(self):
        return digits.optimizer_for(self)


def train(filtered: bool, epochs: int) -> float:
    (train_set, test_set), module = digits.datasets(), Classifier()
    trainer = pl.Trainer(
        devices=1,
        max_epochs=epochs,
        callbacks=[NoiseFilterCallback()] if filtered else [],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, DataLoader(nf.FilteredDataset(train_set), 64, shuffle=True))
    return digits.accuracy(module.network, test_set)


if __name__ == "__main__":
    digits.compare(train)
