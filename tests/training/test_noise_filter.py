import copy
import io
import logging
import os
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, default_collate
from torchvision.transforms import v2

import noisyfilter as nf
from helpers import assert_obeys, assert_same, blobs, mlp, served, train, untouched


class Jittered(Dataset):
    """Draws from all three global generators, and can be made to fail."""

    def __init__(self, data, scale=0.3):
        self.items, self.scale, self.failure = data.dataset(), scale, None

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        if self.failure and index == 321:
            raise self.failure
        x, label, row = self.items[index]
        return x + self.scale * (torch.randn(8) + random.random() + np.random.rand()), label, row


def random_state():
    return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist()


def seed_all(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


@pytest.mark.parametrize("workers", [0, 2])
def test_report_trains_bit_identically_to_no_filter(workers):
    def weights(with_filter):
        seed_all(0)
        dataset, model = Jittered(blobs()), mlp()
        dataset = nf.FilteredDataset(dataset) if with_filter else dataset
        loader = DataLoader(dataset, 50, shuffle=True, num_workers=workers)
        cleaner = nf.NoiseFilter(loader, model, action="report", every=1) if with_filter else None
        train(model, loader, 3, cleaner)
        assert not with_filter or cleaner.result.flagged.sum() > 50
        return model.state_dict()

    torch.testing.assert_close(weights(True), weights(False), atol=0, rtol=0)


def test_a_pass_leaves_no_trace(device):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            return x

    model = nn.Sequential(Counting(), mlp()).to(device)
    model(torch.randn(4, 8, device=device)).sum().backward()
    model[1][1].eval()
    loader = DataLoader(nf.FilteredDataset(Jittered(blobs())), 50)

    def snapshot():
        modes = [(part.training, len(part._forward_pre_hooks)) for part in model.modules()]
        gradients = [parameter.grad.tolist() for parameter in model.parameters()]
        return modes, gradients, repr(model.state_dict()), random_state()

    before = snapshot()
    nf.NoiseFilter(loader, model).step(0)
    assert snapshot() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError("bad sector")])
def test_a_failed_pass_leaves_decisions_modes_and_random_state(failure):
    dataset, model = Jittered(blobs(), 0), mlp()
    loader = DataLoader(nf.FilteredDataset(dataset), 50)
    cleaner = nf.NoiseFilter(loader, model, embed=nf.ModelFeatures())
    train(model, loader, 1, cleaner)
    result, epoch = cleaner.result, served(loader)
    dataset.failure, state = failure, random_state()
    with pytest.raises(BaseException, match=r"^$|sample 321.*bad sector"):
        cleaner.step(1)
    assert model.training
    assert random_state() == state
    dataset.failure = None
    assert_same(cleaner.result, result)
    np.testing.assert_array_equal(served(loader), epoch)
    cleaner.step(1)
    assert [row["epoch"] for row in cleaner.history] == [0, 1]


def test_after_a_model_diverges_the_earlier_decisions_stand():
    loader, model = blobs().loader(), mlp()
    cleaner = nf.NoiseFilter(loader, model)
    cleaner.step(0)
    result = cleaner.result
    nn.init.constant_(model[0].weight, torch.nan)
    with pytest.warns(UserWarning, match="NaN.*earlier decisions stand"):
        cleaner.step(1)
    assert_same(cleaner.result, result)
    assert_obeys(result, *served(loader))


def test_the_same_seed_gives_the_same_decisions_under_augmentation():
    def result(global_seed, workers=0, seed=0):
        seed_all(global_seed)
        dataset = nf.FilteredDataset(Jittered(blobs(sizes=(400,) * 3, gap=5), 1))
        cleaner = nf.NoiseFilter(DataLoader(dataset, 50, num_workers=workers), seed=seed)
        cleaner.step(0)
        return cleaner.result

    assert_same(result(1), result(2, workers=2))
    assert (result(1).score != result(1, seed=1).score).any()


def test_a_view_is_embedded_in_place_of_the_augmented_data():
    data = blobs()
    loader = DataLoader(nf.FilteredDataset(Jittered(data, 100)), 50)
    cleaner = nf.NoiseFilter(loader, view=data._replace(given=data.truth).dataset())
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)
    with pytest.raises(ValueError, match="10 samples against 600"):
        nf.NoiseFilter(loader, view=Subset(data.dataset(), range(10)))


@pytest.mark.parametrize(
    ("every", "changing", "expected"),
    [
        (None, True, [0, 1, 3, 7]),
        (4, True, [0, 4, 8]),
        (None, False, [0]),
        (6, False, [0, 6]),
    ],
)
def test_schedule(every, changing, expected):
    model = mlp()
    cleaner = nf.NoiseFilter(blobs().loader(), model, every=every)
    for epoch in range(12):
        cleaner.step(epoch)
        cleaner.step(epoch)
        model[0 if changing else -1].weight.data *= 2  # The head does not shape the features.
    assert [row["epoch"] for row in cleaner.history] == expected


def test_each_pass_starts_from_the_given_labels():
    data = blobs()
    features = torch.tensor(data.x)
    victim = np.flatnonzero(~data.wrong)[0]
    features[victim] = features[data.truth != data.truth[victim]][0] + 0.1
    loader = DataLoader(nf.FilteredDataset(list(enumerate(data.given))), 600)
    cleaner = nf.NoiseFilter(loader, embed=lambda rows: features[rows])
    cleaner.step(0)
    assert next(iter(loader))[1][victim] != data.given[victim]
    features = torch.tensor(data.x) * 2
    cleaner.step(1)
    np.testing.assert_array_equal(next(iter(loader))[1], data.truth)


def test_one_log_line_a_pass(caplog):
    cleaner = nf.NoiseFilter(blobs().loader())
    with caplog.at_level(logging.INFO, "noisyfilter"):
        for epoch in range(3):
            cleaner.step(epoch)
    [line] = caplog.messages
    assert line.startswith("epoch 0: flagged 60 of 600, relabeled 60, masked 0, ")
    assert cleaner.history[0].keys() == {
        "epoch",
        "flagged",
        "relabeled",
        "masked",
        "noise_rate",
        "seconds",
    }


def test_random_labels_never_wear_the_data_down(method):
    data = blobs()
    loader, model = data._replace(given=np.random.permutation(data.truth)).loader(), mlp()
    cleaner = nf.NoiseFilter(loader, model, method=method, every=1)
    with pytest.warns(UserWarning, match="no better than chance") as caught:
        train(model, loader, 20, cleaner)
    assert len(caught) <= 2
    assert max(row["masked"] + row["relabeled"] for row in cleaner.history) <= 30


def test_a_collapsed_encoder_changes_nothing(method):
    cleaner = nf.NoiseFilter(blobs().loader(), embed=torch.zeros_like, method=method)
    with pytest.warns(UserWarning, match="no better than chance"):
        cleaner.step(0)
    assert untouched(cleaner.result)


def test_a_mixup_collate_function_does_not_blur_the_features():
    data, mixup = blobs(), v2.MixUp(num_classes=3)
    items = [
        (torch.tensor(x).view(1, 2, 4), int(y)) for x, y in zip(data.x, data.given, strict=True)
    ]
    loader = DataLoader(
        nf.FilteredDataset(items), 50, collate_fn=lambda b: mixup(*default_collate(b))
    )
    cleaner = nf.NoiseFilter(loader, nn.Sequential(nn.Flatten(), mlp()), embed=nf.ModelFeatures())
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)
    assert next(iter(loader))[1].shape == (50, 3)


@pytest.mark.parametrize("embed", ["auto", nf.PCA()])
def test_a_resumed_run_decides_as_an_unbroken_one(embed):
    def start(model):
        loader = blobs(0.2, gap=4).loader()
        return loader, nf.NoiseFilter(loader, model, embed=embed, action="mask")

    model = mlp()
    loader, unbroken = start(model)
    train(model, loader, 3, unbroken)
    twin = copy.deepcopy(model)
    resumed_loader, resumed = start(twin)
    resumed.load_state_dict(through_a_file(unbroken.state_dict()))
    np.testing.assert_array_equal(served(resumed_loader), served(loader))
    for run in (
        (model, loader, range(3, 8), unbroken),
        (twin, resumed_loader, range(3, 8), resumed),
    ):
        seed_all(1)
        train(*run)
    assert_same(resumed.result, unbroken.result)
    assert [row["epoch"] for row in resumed.history] == [row["epoch"] for row in unbroken.history]
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_state_that_does_not_belong_is_refused_with_the_cause():
    data = blobs()
    cleaner = nf.NoiseFilter(data.loader())
    cleaner.load_state_dict(through_a_file(cleaner.state_dict()))
    cleaner.step(0)
    state, result = cleaner.state_dict(), cleaner.result
    for loader, cause in [
        (blobs(sizes=(50, 50)).loader(), "600 samples, and this one has 100"),
        (blobs(seed=5).loader(), "labels"),
        (data.loader(sampler=range(500)), "other rows"),
    ]:
        with pytest.raises(ValueError, match=f"another dataset.*{cause}"):
            nf.NoiseFilter(loader).load_state_dict(state)
    for broken, cause in [
        ({**state, "version": 99}, "version 99"),
        ({**state, "findings": state["findings"][:-99]}, "cut off"),
        ({key: value for key, value in state.items() if key != "history"}, "incomplete"),
        (mlp().state_dict(), "not in the noisyfilter-state format"),
    ]:
        with pytest.raises(ValueError, match=cause):
            cleaner.load_state_dict(broken)
        assert_same(cleaner.result, result)


def test_a_stateful_loader_finds_no_state_on_the_dataset():
    dataset = Jittered(blobs())
    dataset.state_dict, dataset.classes = dict, ["a", "b", "c"]
    wrapped = nf.FilteredDataset(dataset)
    assert wrapped.classes == ["a", "b", "c"]
    assert not hasattr(wrapped, "state_dict")


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="reads /proc")
def test_a_long_run_grows_in_neither_memory_nor_file_descriptors():
    def usage():
        with open("/proc/self/statm") as file:
            resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident, len(os.listdir("/proc/self/fd"))

    loader = blobs(sizes=(350,) * 3).loader(batch_size=525, num_workers=2, persistent_workers=True)
    model = mlp()
    cleaner = nf.NoiseFilter(loader, model, every=10)
    train(model, loader, 40, cleaner)
    memory, descriptors = usage()
    train(model, loader, range(40, 200), cleaner)
    assert usage()[0] < memory + (30 << 20)
    assert usage()[1] <= descriptors


def test_a_resume_with_other_settings_decides_afresh():
    data = blobs()
    first = nf.NoiseFilter(data.loader(), embed=nf.PCA(components=1))
    first.step(0)
    second = nf.NoiseFilter(data.loader(), embed=nf.PCA(components=3), action="mask")
    second.load_state_dict(first.state_dict())
    second.step(1)
    assert second.result.embedding == "3 principal components"
    np.testing.assert_array_equal(second.result.keep, ~data.wrong)


def test_the_callers_default_dtype_is_no_obstacle_and_is_kept():
    data = blobs()
    torch.set_default_dtype(torch.float64)
    try:
        cleaner = nf.NoiseFilter(data.loader(), mlp())
        cleaner.step(0)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)


def test_setting_an_attribute_reaches_the_wrapped_dataset():
    wrapped = nf.FilteredDataset(Jittered(blobs()))
    wrapped.scale = 0
    torch.testing.assert_close(wrapped[0][0], wrapped.items[0][0])
