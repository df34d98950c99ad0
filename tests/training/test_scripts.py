"""Training scripts as people write them."""

import copy
import io
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from torch import nn
from torch.utils import data as torch_data
from torch.utils.data import BatchSampler, DataLoader, Dataset, Subset

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, mlp, served, train

DATA = blobs(0.2, (100, 100, 100))
ROWS = np.arange(300)


class Table(Dataset):
    def __init__(self, data=DATA, transform=None):
        self.x, self.y, self.transform = torch.tensor(data.x), data.given.copy(), transform
        self.rows = np.arange(len(data.x))

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        x = self.x[index] if self.transform is None else self.transform(self.x[index])
        return x, self.y[index], self.rows[index]


def stepped(dataset, *arguments, loader=None, **options):
    loader = DataLoader(nf.FilteredDataset(dataset), 50, **(loader or {}))
    cleaner = nf.NoiseFilter(loader, *arguments, **options)
    cleaner.step(0)
    return loader, cleaner


def assert_as_given(dataset, rows, data=DATA):
    items = [dataset[row] for row in rows]
    assert [int(item[2]) for item in items] == list(rows)
    assert [int(item[1]) for item in items] == data.given[rows].tolist()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("clone", [lambda same: same, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("action", ["auto", "mask"])
def test_no_fold_is_validated_on_an_earlier_folds_decisions(action, clone):
    dataset = nf.FilteredDataset(Table())
    for validation in np.array_split(ROWS, 3):
        held_out = clone(dataset)
        loader = DataLoader(Subset(dataset, np.setdiff1d(ROWS, validation)), 50)
        cleaner = nf.NoiseFilter(loader, action=action)
        assert_as_given(held_out, validation)
        cleaner.step(0)
        assert_as_given(held_out, validation)
        assert_obeys(cleaner.result, *served(loader))


def test_filters_that_take_turns_each_serve_their_own_decisions_and_say_so():
    dataset = nf.FilteredDataset(Table())
    loaders = [DataLoader(Subset(dataset, rows), 50) for rows in (ROWS[:200], ROWS[100:])]
    first, second = map(nf.NoiseFilter, loaders)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first.step(0)
        second.step(0)
    assert_as_given(dataset, ROWS[:100])
    with pytest.warns(UserWarning, match="Another filter"):
        first.step(1)
    assert_as_given(dataset, ROWS[200:])
    assert_obeys(first.result, *served(loaders[0]))


def test_a_shallow_copy_takes_its_own_transform_and_rows():
    loader, cleaner = stepped(Table(transform=torch.neg))
    validation = copy.copy(loader.dataset)
    validation.transform, validation.y = None, validation.y[:100]
    assert loader.dataset.transform is torch.neg
    assert (len(validation), len(loader.dataset)) == (100, 300)
    assert torch.equal(validation[0][0], torch.tensor(DATA.x[0]))
    assert_as_given(validation, ROWS[:100])
    assert_obeys(cleaner.result, *served(loader))


def shuffle(table):
    order = np.random.permutation(300)
    table.x, table.y = table.x[order], table.y[order]


def shuffle_within_classes(table):
    for code in range(3):
        rows = np.flatnonzero(table.y == code)
        table.x[rows] = table.x[np.random.permutation(rows)]


def rename_classes(table):
    table.y = (table.y + 1) % 3


def change_one_label(table):
    table.y[0] = (table.y[0] + 1) % 3


@pytest.mark.parametrize(
    "change", [shuffle, shuffle_within_classes, rename_classes, change_one_label]
)
def test_a_dataset_that_changes_after_a_pass_is_judged_again(change):
    table = Table()
    loader, cleaner = stepped(table)
    change(table)
    with pytest.warns(UserWarning, match="changed after the last pass"):
        cleaner.step(1)
    fresh_loader, fresh = stepped(table)
    fresh.step(1)
    assert_same(cleaner.result, fresh.result)
    np.testing.assert_array_equal(served(loader), served(fresh_loader))


@pytest.mark.parametrize("wrap", [list, lambda items: Subset(items, ROWS[::-1])])
def test_one_label_edited_in_a_list_of_items_is_noticed(wrap):
    items = [{"x": x, "label": int(y)} for x, y in zip(DATA.x, DATA.given, strict=True)]
    _, cleaner = stepped(wrap(items))
    row = np.flatnonzero(DATA.wrong)[0]
    items[row]["label"] = int(DATA.truth[row])
    cleaner.step(1)
    assert cleaner.result.flagged.sum() == DATA.wrong.sum() - 1


def test_a_change_that_cannot_be_followed_is_refused_and_the_decisions_are_withdrawn():
    workers = {"num_workers": 1, "persistent_workers": True}
    for options, cause in (({"loader": workers}, "persistent"), ({"view": Table()}, "view=")):
        table = Table()
        loader, cleaner = stepped(table, **options)
        shuffle(table)
        with pytest.raises(ValueError, match=f"inputs changed.*{cause}"):
            cleaner.step(1)
        assert_as_given(loader.dataset, ROWS, DATA._replace(given=table.y))
    table.y = table.y[:200]
    with pytest.raises(ValueError, match=r"had 300 samples.*has 200"):
        cleaner.step(1)


def test_labels_that_are_drawn_at_each_read_are_refused():
    class Injecting(Table):
        def __getitem__(self, index):
            return self.x[index], np.random.randint(3) if np.random.rand() < 0.3 else self.y[index]

    with pytest.raises(ValueError, match="another label each time"):
        stepped(Injecting())


def test_inputs_that_only_a_function_can_read_and_missing_labels_are_no_change():
    labels = [np.nan if row == 7 else int(label) for row, label in enumerate(DATA.given)]
    items = [([[row], [], "x"], label) for row, label in enumerate(labels)]
    loader = {"collate_fn": lambda batch: ([parts[0][0] for parts, _ in batch], None)}
    _, cleaner = stepped(items, loader=loader, embed=lambda rows: DATA.x[rows])
    for epoch in range(1, 4):
        cleaner.step(epoch)
    assert len(cleaner.history) == 1


def jitter(scale):
    rng = np.random.default_rng(0)  # As in augmentation libraries that no global seed reaches.
    return lambda x: x + scale * torch.tensor(rng.normal(size=8)).float()


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, lambda x: 3 * x + 1), (jitter(0.2),) * 2, (jitter(2),) * 2, (None, jitter(4))],
)
def test_the_same_samples_under_other_augmentation_are_no_change(before, after):
    table = Table(transform=before)
    _, cleaner = stepped(table)
    table.transform = after
    cleaner.step(1)
    assert len(cleaner.history) == 1
    resumed = nf.NoiseFilter(DataLoader(nf.FilteredDataset(table)))
    resumed.load_state_dict(cleaner.state_dict())
    assert_same(resumed.result, cleaner.result)


@pytest.mark.parametrize("transform", [None, lambda x: x + 0.2 * torch.randn(8)])
def test_a_checkpoint_from_other_inputs_with_the_same_labels_is_refused(transform):
    state = through_a_file(stepped(Table(transform=transform))[1].state_dict())
    redrawn = np.random.default_rng(9).normal(size=(300, 8)) + 10 * np.eye(3, 8)[DATA.truth]
    other = nf.FilteredDataset(Table(DATA._replace(x=redrawn.astype("f")), transform))
    with pytest.raises(ValueError, match="same labels, but other inputs"):
        nf.NoiseFilter(DataLoader(other)).load_state_dict(state)
    assert_as_given(other, ROWS)


@pytest.mark.parametrize("epoch", [0, 2])
@pytest.mark.parametrize("options", [{"action": "mask"}, {"seed": 1}, {"method": "krng"}])
def test_other_settings_apply_at_the_first_step_after_a_resume(options, epoch):
    _, first = stepped(Table())
    first.step(epoch)
    loader = DataLoader(nf.FilteredDataset(Table()), 50)
    resumed = nf.NoiseFilter(loader, **options)
    resumed.load_state_dict(through_a_file(first.state_dict()))
    resumed.step(epoch)
    assert len(resumed.history) == 2
    assert_same(resumed.result, stepped(Table(), **options)[1].result)
    assert_obeys(resumed.result, *served(loader))


def test_wide_inputs_resume_as_an_unbroken_run():
    data = blobs(0.2, (350,) * 3, gap=6, width=1030)
    model = nn.Sequential(nn.Linear(1030, 1100), nn.Linear(1100, 3))
    model[0].weight.data[:3, :3] += torch.eye(3)
    _, unbroken = stepped(data.dataset(), model, every=1)
    resumed = nf.NoiseFilter(data.loader(), model, every=1)
    resumed.load_state_dict(through_a_file(unbroken.state_dict()))
    model[0].weight.data[:3] *= 2
    unbroken.step(1)
    resumed.step(1)
    assert_same(resumed.result, unbroken.result)


class Batches(Table):
    """Answers only lists of rows."""

    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def __getitem__(self, rows):
        return self.shape(*super().__getitem__(list(rows)))


BATCHES = {
    "tensors": (DATA.dataset, lambda batch: batch[1:]),
    "columns": (
        lambda: Batches(lambda x, y, rows: {"x": x, "label": y.tolist(), "row": rows}),
        lambda batch: (batch["label"], batch["row"]),
    ),
    "items": (
        lambda: Batches(lambda *columns: list(zip(*columns, strict=True))),
        lambda batch: list(zip(*batch, strict=True))[1:],
    ),
}


@pytest.mark.parametrize("action", ["auto", "mask"])
@pytest.mark.parametrize("kind", BATCHES)
def test_a_loader_that_indexes_with_whole_batches(kind, action):
    make, read = BATCHES[kind]
    dataset = Subset(nf.FilteredDataset(make()), range(250))
    sampler = BatchSampler(torch_data.RandomSampler(dataset), 64, drop_last=False)
    loader = DataLoader(dataset, batch_size=None, sampler=sampler)
    cleaner = nf.NoiseFilter(loader, mlp(), action=action)
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, DATA.wrong & (ROWS < 250))
    labels, rows = map(np.concatenate, zip(*map(read, loader), strict=True))
    assert len(rows) == 250
    assert_obeys(cleaner.result, rows, labels)


@pytest.mark.parametrize(
    ("base", "arguments", "keeps", "expected"),
    [
        (torch_data.WeightedRandomSampler, (ROWS < 200, 50), 300, 200),
        (torch_data.RandomSampler, (ROWS, True, 50), 300, 300),
        (torch_data.DistributedSampler, (ROWS, 4, 0), 300, 300),
        (torch_data.RandomSampler, (ROWS,), 200, 200),
    ],
)
def test_a_subclass_of_a_known_sampler_runs_for_one_epoch_at_most(base, arguments, keeps, expected):
    epochs = []

    class Own(base):
        def __iter__(self):
            epochs.append(None)
            return (row for row in super().__iter__() if row < keeps)

    _, cleaner = stepped(Table(), loader={"sampler": Own(*arguments)})
    assert len(epochs) <= 1
    np.testing.assert_array_equal(cleaner.result.judged, expected > ROWS)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_pickled_filter_goes_on_as_the_original(workers):
    model = mlp()
    loader, cleaner = stepped(Table(), model, loader=workers, embed=nf.ModelFeatures(), every=1)
    train(model, loader, 1)
    twin = pickle.loads(pickle.dumps(cleaner))
    for each in (cleaner, twin):
        each.step(1)
    assert_same(twin.result, cleaner.result)
    assert_same(pickle.loads(pickle.dumps(stepped(Table())[1])).result, stepped(Table())[1].result)


def test_three_epochs_without_a_step_bring_one_warning():
    dataset = nf.FilteredDataset(Table())
    loader = DataLoader(Subset(dataset, range(100)), 32, drop_last=True)
    validation = DataLoader(Subset(dataset, range(100, 300)), 32)
    cleaner = nf.NoiseFilter(loader)

    def reminders(*loaders):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for each in loaders:
                served(each)
        return sum("without a call to step" in str(warning.message) for warning in caught)

    assert [reminders(loader, validation) for _ in range(7)] == [0, 0, 1, 0, 0, 0, 0]
    for epoch in range(3):
        cleaner.step(epoch)
        assert reminders(loader, loader, validation) == 0
    assert reminders(loader) == 1


def test_ids_are_one_unique_key_a_sample():
    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(Table(), ids=torch.arange(300) + 7)))
    assert cleaner._samples.ids == [str(row + 7) for row in ROWS]
    for ids, cause in ((range(5), "5 for 300"), (ROWS % 299, "'0' names 2"), ("id", "sequence")):
        with pytest.raises((TypeError, ValueError), match=cause):
            nf.FilteredDataset(Table(), ids=ids)


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_of_the_state_opens_and_training_goes_on(version):
    """Never regenerate these fixtures: they stand for the files that users hold."""
    labels = ["cat"] * 3 + ["dog"] + ["cat"] * 16 + ["dog"] * 20
    x = np.linspace([0, 0], [1, 3], 40) + 50 * (np.arange(40) >= 20)[:, None]
    path = Path(__file__).parents[1] / f"fixtures/state-v{version}.pt"
    dataset = nf.FilteredDataset(list(zip(x, labels, strict=True)))
    cleaner = nf.NoiseFilter(DataLoader(dataset))
    cleaner.load_state_dict(torch.load(path, weights_only=True))
    assert dataset[3][1] == "cat"
    state = through_a_file(cleaner.state_dict())
    assert state["version"] == 2
    assert {name: part.tolist() for name, part in state["memory"].items()} == (
        {"example": [1.0, 2.0]} if version == 2 else {}
    )
    cleaner.load_state_dict(state)
    cleaner.step(1)
    assert dataset[3][1] == "cat"
    assert cleaner.history[0]["epoch"] == 0


SMALL = blobs(0.2, (30, 30), gap=5)
EVERY_ROW = np.arange(60)


class Script(RuleBasedStateMachine):
    """Beside the run under test goes an unbroken one, which only ever steps."""

    @initialize()
    def begin(self):
        self.wrap()
        self.new_filter(0, "auto")
        self.step()

    @rule()
    def wrap(self):
        self.dataset, self.copies = nf.FilteredDataset(Table(SMALL)), []
        self.cleaner, self.training = None, EVERY_ROW[:0]

    @rule(fold=st.integers(0, 3), action=st.sampled_from(["auto", "mask"]))
    def new_filter(self, fold, action):
        self.training, self.action = EVERY_ROW[fold != EVERY_ROW % 4], action
        self.reference = nf.FilteredDataset(Table(SMALL))
        self.cleaner, self.unbroken = map(self.filter_on, (self.dataset, self.reference))
        self.epoch, self.saved = 0, None

    def filter_on(self, dataset):
        return nf.NoiseFilter(DataLoader(Subset(dataset, self.training)), action=self.action)

    @precondition(lambda self: self.cleaner)
    @rule()
    def step(self):
        self.cleaner.step(self.epoch)
        self.unbroken.step(self.epoch)
        self.epoch += 1
        assert_same(self.cleaner.result, self.unbroken.result)

    @rule(
        clone=st.sampled_from([copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))])
    )
    def copy(self, clone):
        self.copies.append(clone(self.dataset))

    @precondition(lambda self: self.cleaner)
    @rule()
    def pickle(self):
        self.dataset, self.cleaner = pickle.loads(pickle.dumps((self.dataset, self.cleaner)))
        self.copies = []

    @precondition(lambda self: self.cleaner)
    @rule(same_wrapper=st.booleans(), steps_lost=st.integers(0, 2))
    def save_and_load(self, same_wrapper, steps_lost):
        state = through_a_file(self.cleaner.state_dict())
        for lost in range(steps_lost):
            self.cleaner.step(self.epoch + lost)
        if not same_wrapper:
            self.dataset, self.copies = nf.FilteredDataset(Table(SMALL)), []
        self.cleaner = self.filter_on(self.dataset)
        self.cleaner.load_state_dict(state)

    @invariant()
    def other_rows_are_as_given(self):
        for dataset in (self.dataset, *self.copies):
            assert_as_given(dataset, np.setdiff1d(EVERY_ROW, self.training), SMALL)

    @precondition(lambda self: self.cleaner)
    @invariant()
    def it_serves_what_the_unbroken_run_does(self):
        assert [item[1:] for item in self.dataset] == [item[1:] for item in self.reference]


TestAnyScript = Script.TestCase
TestAnyScript.settings = settings(max_examples=10, stateful_step_count=12)
