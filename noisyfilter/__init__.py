"""Find mislabeled training samples, and mask or relabel them inside a PyTorch training loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

# Each is imported on first use, so that `noisyfilter --help` does not wait for torch.
_HOMES = {
    **dict.fromkeys(("CAE", "PCA", "ModelFeatures", "Pretrained"), "embed"),
    **dict.fromkeys(("KRNG", "SRNG"), "graphs"),
    **dict.fromkeys(("DBSCAN", "CutEdge", "FatLocation", "NoiseModel", "Verdict"), "methods"),
    "detect": "pipeline",
    "Result": "results.result",
    "FilteredDataset": "training.dataset",
    "NoiseFilter": "training.noise_filter",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
