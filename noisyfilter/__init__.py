"""Find mislabeled training samples, and mask or relabel them inside a PyTorch training loop."""

from noisyfilter.embed import CAE, PCA, ModelFeatures, Pretrained
from noisyfilter.graphs import KRNG, SRNG
from noisyfilter.methods import DBSCAN, CutEdge, FatLocation, NoiseModel, Verdict
from noisyfilter.pipeline import detect
from noisyfilter.results.result import Result
from noisyfilter.training.dataset import FilteredDataset
from noisyfilter.training.noise_filter import NoiseFilter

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
