import copy
import pickle
import subprocess
import sys
from collections import namedtuple

import datasets
import numpy as np
import pytest
import torch
from torch.utils import data as torch_data
from torch.utils.data import DataLoader, Subset, TensorDataset
from transformers import BatchEncoding

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, mlp, served

Item = namedtuple("Item", "x y row")
SHAPES = {
    "tuple": (lambda x, y, row: (x, y, row), None, 1, 2),
    "list": (lambda x, y, row: [x, y, row], None, 1, 2),
    "named tuple": (Item, "y", 1, 2),
    "label first": (lambda x, y, row: (y, x, row), 0, 0, 2),
    "dict": (lambda x, y, row: {"row": row, "x": x, "label": y}, None, "label", "row"),
    "own key": (lambda x, y, row: {"x": x, "kind": y, "row": row}, "kind", "kind", "row"),
    "encoding": (
        lambda x, y, row: BatchEncoding({"x": x, "labels": y, "row": row}),
        None,
        "labels",
        "row",
    ),
}


def filtered(items, action="auto", **options):
    dataset = nf.FilteredDataset(items, **options)
    cleaner = nf.NoiseFilter(DataLoader(dataset, 50), action=action)
    cleaner.step(0)
    return dataset, cleaner.result


@pytest.mark.parametrize("action", ["auto", "mask"])
@pytest.mark.parametrize("shape", SHAPES)
def test_items_keep_their_structure_and_the_users_are_never_written(shape, action):
    build, label, label_at, row_at = SHAPES[shape]
    data = blobs()
    items = [
        build(x, int(y), row) for row, (x, y) in enumerate(zip(data.x, data.given, strict=True))
    ]
    dataset, result = filtered(items, action, label=label)
    np.testing.assert_array_equal(result.flagged, data.wrong)
    assert {type(item) for item in dataset} == {type(items[0])}
    assert_obeys(result, [item[row_at] for item in dataset], [item[label_at] for item in dataset])
    assert [item[label_at] for item in items] == data.given.tolist()


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("indices", [None, list, np.array, torch.tensor])
@pytest.mark.parametrize("embed", ["auto", nf.ModelFeatures()], ids=["inputs", "model"])
def test_tensors_read_in_batches_give_what_their_items_give(label, indices, embed):
    data, model = blobs(0.2, gap=4), mlp()
    fields = [torch.tensor(data.x).T.contiguous().T.requires_grad_()]
    fields.insert(label, torch.tensor(data.given))
    tensors = TensorDataset(*fields)
    tensors = Subset(tensors, indices(range(599, 50, -1))) if indices else tensors

    def result(items):
        loader = DataLoader(nf.FilteredDataset(items, label=label), 50)
        cleaner = nf.NoiseFilter(loader, model, embed=embed)
        cleaner.step(0)
        return cleaner.result

    assert_same(result(tensors), result([tensors[row] for row in range(len(tensors))]))


@pytest.mark.parametrize(
    "convert",
    [
        int,
        float,
        np.int16,
        lambda y: "abc"[y],
        lambda y: torch.tensor(y, dtype=torch.int32),
        lambda y: torch.tensor([y], dtype=torch.float32),
        lambda y: torch.eye(3)[y],
        lambda y: np.eye(3, dtype=np.uint8)[y].tolist(),
    ],
)
def test_labels_keep_their_type_dtype_and_shape(convert):
    data = blobs()
    dataset, _ = filtered([(x, convert(y)) for x, y in zip(data.x, data.given, strict=True)])
    for (_, label), truth in zip(dataset, data.truth, strict=True):
        assert repr(label) == repr(convert(truth))


@pytest.mark.parametrize("context", ["fork", "spawn", "forkserver"])
def test_persistent_workers_see_new_decisions(context):
    data = blobs(sizes=(400, 400, 400))
    loader = data.loader(num_workers=2, persistent_workers=True, multiprocessing_context=context)
    np.testing.assert_array_equal(served(loader)[1], data.given)
    cleaner, plain = nf.NoiseFilter(loader), nf.NoiseFilter(data.loader())
    cleaner.step(0)
    plain.step(0)
    assert_same(cleaner.result, plain.result)
    assert_obeys(cleaner.result, *served(loader))


def test_masked_slots_are_refilled_afresh_from_the_same_class():
    data = blobs()
    loader = data.loader()
    cleaner = nf.NoiseFilter(loader, action="mask")
    epochs = []
    for epoch in (0, 0, 1):
        cleaner.step(epoch)
        rows, labels = served(loader)
        assert_obeys(cleaner.result, rows, labels)
        np.testing.assert_array_equal(labels, data.given)
        np.testing.assert_array_equal(rows == np.arange(600), ~data.wrong)
        assert np.bincount(rows).max() == 2
        epochs.append(rows)
    assert (epochs[0] == epochs[1]).all()
    assert (epochs[1] != epochs[2]).any()


class OwnSampler(torch_data.Sampler):
    def __init__(self, rows):
        self.pool, self.epochs = rows, 0

    def __iter__(self):
        self.epochs += 1
        return iter(np.random.permutation(self.pool).tolist())

    def __len__(self):
        return len(self.pool)


LOADERS = {
    "subset": lambda d, rows: DataLoader(Subset(d, rows), 50, shuffle=True),
    "nested": lambda d, rows: DataLoader(Subset(Subset(d, rows[::-1]), range(len(rows))), 50),
    "sampler": lambda d, rows: DataLoader(d, 50, sampler=torch_data.SubsetRandomSampler(rows)),
    "list": lambda d, rows: DataLoader(d, 50, sampler=rows),
    "batches": lambda d, rows: DataLoader(d, batch_sampler=[rows[:7], rows[7:]]),
    "own sampler": lambda d, rows: DataLoader(d, 50, sampler=OwnSampler(rows)),
    "zero weights": lambda d, rows: DataLoader(
        d, 50, sampler=torch_data.WeightedRandomSampler(np.isin(np.arange(600), rows), 400)
    ),
}


@pytest.mark.parametrize("action", ["auto", "mask"])
@pytest.mark.parametrize("kind", LOADERS)
def test_splitting_after_wrapping_leaks_and_alters_nothing(kind, action):
    data = blobs()
    dataset = nf.FilteredDataset(data.dataset())
    training, validation = torch_data.random_split(dataset, [400, 200])
    loader = LOADERS[kind](dataset, training.indices)
    cleaner = nf.NoiseFilter(loader, action=action)
    cleaner.step(0)
    assert getattr(loader.sampler, "epochs", 0) == 0
    rows, labels = served(loader)
    assert set(rows) <= set(training.indices)
    assert_obeys(cleaner.result, rows, labels)
    rows, labels = served(DataLoader(validation, 50))
    assert rows.tolist() == validation.indices
    np.testing.assert_array_equal(labels, data.given[rows])
    np.testing.assert_array_equal(np.flatnonzero(~cleaner.result.judged), np.sort(rows))
    alone = nf.detect(data.x[training.indices], data.given[training.indices], action=action)
    np.testing.assert_allclose(cleaner.result.score[training.indices], alone.score, atol=0.01)


def test_wraps_subsets_concatenations_and_hugging_face_datasets():
    data = blobs()
    halves = Subset(data.dataset(), range(300)), Subset(data.dataset(), range(300, 600))
    dataset, result = filtered(torch_data.ConcatDataset(halves))
    assert_obeys(result, *served(DataLoader(dataset, 50)))

    table = datasets.Dataset.from_dict({"x": data.x, "label": data.given, "row": range(600)})
    dataset, result = filtered(table.with_format("torch"))
    batch = next(iter(DataLoader(dataset, 600)))
    assert_obeys(result, batch["row"], batch["label"])
    assert dataset.column_names == ["x", "label", "row"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))])
def test_a_copy_keeps_the_decisions_in_memory_of_its_own(clone):
    dataset, result = filtered(blobs().dataset())
    twin = clone(dataset)
    assert_obeys(result, *served(DataLoader(twin, 50)))
    assert twin._plan.is_shared()
    assert twin._plan.data_ptr() != dataset._plan.data_ptr()


def test_a_wrapper_made_in_inference_mode_can_be_written():
    with torch.inference_mode():
        loader = blobs().loader()
    cleaner = nf.NoiseFilter(loader)
    cleaner.step(0)
    assert_obeys(cleaner.result, *served(loader))


def test_refusals_say_what_to_do():
    class Stream(torch_data.IterableDataset):
        def __iter__(self):
            yield 0, 0

    with pytest.raises(TypeError, match="map-style"):
        nf.FilteredDataset(Stream())
    with pytest.raises(TypeError, match="IterableDataset"):
        nf.NoiseFilter(DataLoader(Stream()))
    with pytest.raises(TypeError, match=r"FilteredDataset\(dataset\)"):
        nf.NoiseFilter(DataLoader(blobs().dataset()))
    with pytest.raises(TypeError, match="DataLoader"):
        nf.NoiseFilter([1, 2])
    with pytest.raises(ValueError, match=r"keys are \['x', 'target'\].*label="):
        filtered([{"x": 0, "target": 1}] * 20)


def test_a_fresh_worker_serves_items_without_importing_scipy():
    script = """
import pickle, sys
dataset = pickle.loads(sys.stdin.buffer.read())
print(len(dataset.__getitems__(range(600))), "scipy" in sys.modules)
"""
    data = blobs()
    dataset, result = filtered(list(zip(data.x, data.given, strict=True)))
    assert (result.labels != result.given).any()
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, input=pickle.dumps(dataset), capture_output=True, check=True)
    assert run.stdout == b"600 False\n"
