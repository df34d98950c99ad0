"""Find mislabeled training samples, and mask or relabel them inside a PyTorch training loop."""

# Lazy, so that `noisyfilter --help` does not wait for torch.
lazy from noisyfilter.embed import CAE, PCA, ModelFeatures, Pretrained
lazy from noisyfilter.graphs import KRNG, SRNG
lazy from noisyfilter.methods import DBSCAN, CutEdge, FatLocation, NoiseModel, Verdict
lazy from noisyfilter.pipeline import detect
lazy from noisyfilter.results.result import Result
lazy from noisyfilter.training.dataset import FilteredDataset
lazy from noisyfilter.training.noise_filter import NoiseFilter

__version__ = "0.1.0"

__all__ = [
    "CAE",
    "DBSCAN",
    "KRNG",
    "PCA",
    "SRNG",
    "CutEdge",
    "FatLocation",
    "FilteredDataset",
    "ModelFeatures",
    "NoiseFilter",
    "NoiseModel",
    "Pretrained",
    "Result",
    "Verdict",
    "detect",
]
