"""Reading inputs in batches, from an array or from a dataset."""

from noisyfilter.samples.arrays import ArraySamples
from noisyfilter.samples.base import Samples
from noisyfilter.samples.stream import DatasetSamples

__all__ = ["ArraySamples", "DatasetSamples", "Samples"]
