"""Reading inputs in batches, from an array or from a dataset."""

lazy from noisyfilter.data.arrays import ArraySamples
lazy from noisyfilter.data.datasets import DatasetSamples
lazy from noisyfilter.data.samples import Samples

__all__ = ["ArraySamples", "DatasetSamples", "Samples"]
