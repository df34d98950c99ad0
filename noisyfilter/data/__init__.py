"""Reading inputs in batches, from an array or from a dataset."""

from noisyfilter.data.arrays import ArraySamples
from noisyfilter.data.datasets import DatasetSamples
from noisyfilter.data.samples import Samples

__all__ = ["ArraySamples", "DatasetSamples", "Samples"]
