import sys
from itertools import pairwise
from math import prod
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import timm
import torch
import transformers
from PIL import Image
from scipy.spatial.distance import pdist
from sklearn import decomposition
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import noisyfilter as nf
from helpers import assert_same, blobs, digits, f1, mlp
from noisyfilter.data import ArraySamples, DatasetSamples
from noisyfilter.data.datasets import Reading
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.tensors import as_tensor
from noisyfilter.embed import Pass, autoencoder, pca


def job_for(x, device="cpu"):
    samples = ArraySamples(x, np.arange(x.shape[0]) % 2)
    return Pass(samples, np.arange(len(samples)), torch.device(device))


def taps(model, items, layer=None, **options):
    samples = DatasetSamples(items, None, Reading.of(DataLoader(items, 16, **options)))
    job = Pass(samples, np.arange(len(items)), torch.device("cpu"), model=model)
    with torch.no_grad():
        return nf.ModelFeatures(layer).read(job, job.rows)


def model_features(*arguments, **options):
    return taps(*arguments, **options)[-1]


def shapes(noise=0.1, count=300, size=(20, 20), channels=3):
    """Bright squares whose place gives the class, as uint8 images with channels last."""
    data = blobs(noise, (count // 3,) * 3)
    images = np.random.default_rng(0).integers(0, 60, (count, *size, channels), np.uint8)
    for image, place in zip(images, data.truth, strict=True):
        image[place * size[0] // 3 : (place + 1) * size[0] // 3, : size[1] // 2] += 190
    return data._replace(x=images)


@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
@pytest.mark.parametrize("keep", [{"variance": 0.9}, {"components": 7}])
@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_matrix])
def test_pca_equals_scikit_learns(shape, keep, convert, device):
    x = np.random.default_rng(0).normal(size=shape) * np.geomspace(10, 0.5, shape[1]) + 100
    expected = decomposition.PCA(*keep.values(), svd_solver="full").fit_transform(x)
    features = nf.PCA(**keep).embed(job_for(convert(x), device)).features
    assert features.device.type == device
    features = features.cpu().numpy()
    assert features.shape == expected.shape
    np.testing.assert_allclose(np.abs(features), np.abs(expected), atol=5e-3)


def test_pca_of_wide_sparse_counts():
    rng = np.random.default_rng(0)
    x = scipy.sparse.csr_array(rng.poisson(rng.gamma(0.01, 20, (5, 9000))[np.arange(200) % 5]))
    features = nf.PCA(components=4).embed(job_for(x)).features.numpy()
    expected = decomposition.PCA(4, svd_solver="full").fit_transform(x.toarray())
    np.testing.assert_allclose(pdist(features), pdist(expected), atol=0.05)


def test_pca_holds_only_a_sample_in_memory(monkeypatch):
    monkeypatch.setattr(pca, "MAX_FIT_ROWS", 100)
    data = blobs()
    cleaner = nf.NoiseFilter(data.loader(), embed=nf.PCA(components=3))
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 31), (5, 4, 6)])
def test_the_autoencoder_mirrors_any_size(shape):
    network = autoencoder.Autoencoder(shape, 24)
    mean, _ = network.encode(torch.rand(2, *shape))
    assert mean.shape == (2, 24)
    assert network.decoder(mean).shape == (2, *shape)
    assert sum(isinstance(layer, nn.Conv2d) for layer in network.encoder) == 5


def test_the_autoencoder_learns_and_is_trained_once(device, monkeypatch):
    data = shapes(size=(12, 15))
    items = list(zip(data.x, data.given, strict=True))

    def cleaner():
        loader = DataLoader(nf.FilteredDataset(items), 50)
        return nf.NoiseFilter(loader, embed=nf.CAE(4, 25), method="dbscan", every=1, device=device)

    first, second = cleaner(), cleaner()
    first.step(0)
    assert float(first.result.embedding.split("PSNR ")[1].split()[0]) > 14
    assert data.wrong[first.result.keep].mean() < data.wrong.mean()
    monkeypatch.setattr(autoencoder, "train", None)
    first.step(1)
    second.load_state_dict({**first.state_dict(), "features": ""})
    second.step(2)
    assert_same(first.result, second.result)


def test_the_autoencoder_refuses_a_table():
    with pytest.raises(ValueError, match="CAE embeds images"):
        nf.detect(*blobs()[:2], embed=nf.CAE())


def test_the_deepest_tap_is_the_input_of_the_last_linear_layer_that_runs():
    class HeadFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.body, self.unused = nn.Linear(32, 3), mlp()[:-1], nn.Linear(3, 3)

        def forward(self, x):
            return self.head(self.body(x))

    model, dataset = HeadFirst(), blobs().dataset()
    features = model_features(model, dataset)
    torch.testing.assert_close(features, model.eval().body(dataset.tensors[0]))
    torch.testing.assert_close(
        model_features(model, dataset, "body.0"), model.body[0](dataset.tensors[0])
    )
    with pytest.raises(ValueError, match=r"no layer 'neck'.*unused"):
        model_features(model, dataset, "neck")


@pytest.mark.parametrize("size", [(8, 8), (7, 1)])
def test_taps_lie_in_the_second_half_and_keep_where_features_are(size):
    blocks = [(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(inplace=True)) for _ in range(7)]
    model = nn.Sequential(*sum(blocks, ()), nn.Flatten(), nn.Linear(4 * prod(size), 2))
    x, pool = torch.randn(20, 4, *size), nn.AdaptiveAvgPool2d(2)
    expected = [pool(model[: 2 * depth](x)).flatten(1) for depth in (4, 5, 6)]
    torch.testing.assert_close(taps(model, [(image, 0) for image in x]), [*expected, model[:-1](x)])


@pytest.mark.parametrize("steps", [2, 3, 16])
def test_layers_without_a_row_for_each_sample_are_not_tapped(steps):
    class StepsFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, 8), 3, None, False)
            self.positions, self.head = nn.Linear(1, 4), nn.Linear(4, 2)

        def hidden(self, x):
            return self.body(x.transpose(0, 1))[0] + self.positions(torch.ones(1))

        def forward(self, x):
            return self.head(self.hidden(x))

    model, x = StepsFirst().eval(), torch.randn(20, steps, 4)
    torch.testing.assert_close(taps(model, [(row, 0) for row in x]), [model.hidden(x)])


def test_a_branch_that_a_batch_skips_is_silent_for_it():
    class Branching(nn.Sequential):
        def forward(self, x):
            return self[2](self[1](self[0](x)) if len(x) < 10 else x)

    model, x = Branching(*(nn.Linear(4, 4) for _ in range(3))), torch.randn(32, 4)
    torch.testing.assert_close(taps(model, [(row, 0) for row in x]), [0 * x, x])


def test_earlier_layers_show_what_the_last_has_lost():
    data, model = blobs(), nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(5)))
    for layer in model:
        nn.init.eye_(layer.weight)
    model[3].weight.data[:3] = 0  # The classes differ in these columns.
    found = []
    for layer in (None, "3"):
        cleaner = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures(layer))
        cleaner.step(0)
        found.append(f1(cleaner.result.flagged, data.wrong))
    assert found[0] > 0.98 and found[1] < 0.3


def test_taps_count_as_far_as_they_knew_the_labels_at_first():
    data, model = blobs(), nn.Sequential(*(nn.Linear(8, 8, bias=False) for _ in range(5)))
    for layer in model:
        nn.init.eye_(layer.weight)
    model[3].weight.data[:3] = 0
    cleaner = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures(), every=1)
    cleaner.step(0)
    says = cleaner.state_dict()["learnt"]["model.says"]
    assert says[0] > 20 * says[-1]
    nn.init.eye_(model[3].weight)
    cleaner.step(1)
    assert len(cleaner.history) == 2
    torch.testing.assert_close(cleaner.state_dict()["learnt"]["model.says"], says)


def test_a_wide_or_dead_layer_does_no_harm():
    data, model = blobs(), nn.Sequential(*(nn.Linear(*s) for s in pairwise((8, 8, 8, 5000, 8, 3))))
    nn.init.zeros_(model[3].weight)
    assert [tap.shape[1] for tap in taps(model, data.dataset())] == [8, 1000, 8]
    cleaner = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures())
    cleaner.step(0)
    assert f1(cleaner.result.flagged, data.wrong) > 0.95


def test_a_named_convolution_is_averaged_over_positions():
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(144, 2)
    )
    x = torch.randn(20, 1, 8, 8)
    features = model_features(model, [{"image": image, "label": 0} for image in x], "0")
    torch.testing.assert_close(features, model[0](x).mean(dim=(2, 3)))


@pytest.mark.parametrize("layer", ["0", "1", "3"])
@pytest.mark.parametrize("steps", [30, 6])
def test_a_convolution_along_time_is_averaged_over_time(layer, steps):
    class TimeFirst(nn.Linear):
        def forward(self, x):
            return super().forward(x.mT)

    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Dropout(), TimeFirst(4, 4)).eval()
    x = torch.randn(20, 2, steps)
    expected = model[: int(layer) + 1](x).mean(dim=1 if layer == "3" else 2)
    torch.testing.assert_close(model_features(model, [(row, 0) for row in x], layer), expected)


def test_a_function_runs_the_modules_that_it_names_in_evaluation_mode():
    data, encoder = blobs(), nn.Dropout(0.9)
    result = nf.detect(data.x, data.given, embed=lambda batch: encoder(batch))
    np.testing.assert_array_equal(result.flagged, data.wrong)
    assert encoder.training


@pytest.mark.parametrize("ink", [(0, 0, 0), (255, 255, 255), (128, 128, 128)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_images_drawn_in_the_alpha_channel_are_as_good_as_grey_ones(mode, ink):
    data = shapes(count=150, channels=1)
    greys = [Image.fromarray(image[..., 0]) for image in data.x]
    drawn = [Image.new("RGB", grey.size, ink).convert(mode) for grey in greys]
    for image, grey in zip(drawn, greys, strict=True):
        image.putalpha(grey)
    np.testing.assert_array_equal(nf.detect(drawn, data.given).flagged, data.wrong)
    pixels = PixelRange(torch.tensor(0.0), torch.tensor(255.0))
    for image in (drawn[0], np.asarray(drawn[0])):  # As backbones and the page see it.
        np.testing.assert_array_equal(pixels.picture(image).convert("L"), greys[0])


def test_transparent_pixels_hide_their_colour():
    image = Image.fromarray(np.array([[[255, 0, 0, 255], [0, 0, 255, 0]]], np.uint8))
    assert as_tensor(image).tolist() == [[[255, 0, 0], [128, 128, 128]]]


def test_a_transformers_features_ignore_padding():
    config = transformers.DistilBertConfig(
        vocab_size=50, n_layers=1, n_heads=2, dim=16, hidden_dim=16
    )
    model = transformers.DistilBertForSequenceClassification(config)
    items = [{"input_ids": torch.randint(1, 50, (3 + row % 9,)), "label": 0} for row in range(20)]

    def pad(batch):
        ids = nn.utils.rnn.pad_sequence([item["input_ids"] for item in batch], batch_first=True)
        return {"input_ids": ids, "attention_mask": ids != 0, "labels": torch.zeros(len(batch))}

    for layer in (None, "distilbert"):
        alone = zip(*(taps(model, [item], layer, collate_fn=pad) for item in items), strict=True)
        together = taps(model, items, layer, collate_fn=pad)
        torch.testing.assert_close(together, list(map(torch.cat, alone)))


def test_a_compiled_model_is_read_without_compiling_again():
    graphs, model, dataset = [], mlp(), blobs().dataset()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    compiled(dataset.tensors[0])
    before = len(graphs)
    torch.testing.assert_close(model_features(compiled, dataset), model_features(model, dataset))
    assert len(graphs) == before


def test_a_pass_under_autocast_leaves_training_its_gradients():
    data, model = blobs(), mlp()
    cleaner = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures())
    with torch.autocast("cpu"):
        cleaner.step(0)
        model(torch.tensor(data.x)).float().sum().backward()
    assert model[0].weight.grad.abs().sum() > 0
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)


def test_auto_takes_the_model_when_it_knows_better_and_the_inputs_when_not():
    data = blobs(gap=6, width=3)
    static = np.random.default_rng(0).normal(size=(600, 300)).astype(np.float32)
    data = data._replace(x=np.hstack([data.x, 3 * static]))
    model = nn.Sequential(nn.Linear(303, 3, bias=False), nn.Linear(3, 3))
    for columns, expected in ((slice(0, 3), "the model's features"), (slice(3, 6), "the inputs")):
        model[0].weight.data = torch.eye(303)[columns]
        cleaner = nf.NoiseFilter(data.loader(), model)
        cleaner.step(0)
        assert cleaner.result.embedding.startswith(expected)


@pytest.mark.parametrize(("skill", "joins"), [(0.108, False), (0.15, True)])
def test_a_model_that_trails_the_inputs_joins_them_only_for_a_large_gain(skill, joins):
    class Model(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(10, 10))

        def forward(self, images):
            return super().forward(1000 * images[:, 0, 0])

    data, rng = digits(0), np.random.default_rng(0)
    images = 16 * data.x.reshape(-1, 1, 8, 8) + rng.normal(0, 10, (1797, 1, 8, 8))
    images = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    images[:, 0, 0] = 1e-3 * (skill * np.eye(10)[data.truth] + rng.normal(0, 0.1, (1797, 10)))
    items = list(zip(torch.tensor(images).float(), data.given, strict=True))
    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(items), 64), Model())
    cleaner.step(0)
    assert "the inputs" in cleaner.result.embedding
    assert ("the model" in cleaner.result.embedding) == joins


def test_auto_falls_back_on_the_inputs_when_the_model_takes_other_batches():
    data = blobs()
    cleaner = nf.NoiseFilter(data.loader(), mlp(inputs=99))
    with pytest.warns(UserWarning, match="Could not run the model"):
        cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)


def test_model_features_without_a_model():
    with pytest.raises(ValueError, match="needs the model"):
        nf.detect(*blobs()[:2], embed=nf.ModelFeatures())


def test_auto_reads_edges_in_images_and_words_in_text():
    data = digits()
    assert f1(nf.detect(data.x.reshape(-1, 8, 8), data.given).flagged, data.wrong) > 0.97
    data, rng = blobs(), np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(0, 30, 12) + 20 * c) for c in data.truth]
    assert f1(nf.detect(texts, data.given).flagged, data.wrong) > 0.97


@pytest.mark.parametrize("embed", ["auto", nf.PCA()])
def test_images_of_any_size_and_mode(embed):
    data, rng = shapes(), np.random.default_rng(0)
    images = [
        Image.fromarray(x)
        .resize(rng.integers(15, 300, 2))
        .convert(rng.choice(["L", "RGB", "RGBA", "P"]))
        for x in data.x
    ]
    cleaner = nf.NoiseFilter(
        DataLoader(nf.FilteredDataset(list(zip(images, data.given, strict=True)))), embed=embed
    )
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)


@pytest.fixture(scope="module", params=["timm", "transformers"])
def backbone(request, tmp_path_factory):
    """A tiny untrained network, saved as each library saves its pretrained ones."""
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    if request.param == "timm":
        model = timm.create_model("test_resnet")
        timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    else:
        config = transformers.ViTConfig(
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=32,
            image_size=48,
            patch_size=48,
        )
        transformers.ViTForImageClassification(config).save_pretrained(folder)
        transformers.ViTImageProcessor(size=48).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("size", [None, 96])
def test_pretrained_sees_the_same_pictures_however_they_were_normalised(backbone, size):
    data = shapes(count=60)
    data.x[:, 0, -1], data.x[:, 1, -1] = 0, 255
    normalised = (torch.tensor(data.x).permute(0, 3, 1, 2) / 255 - 0.45) / 0.22
    embed = nf.Pretrained(backbone, size)
    assert_same(*(nf.detect(x, data.given, embed=embed) for x in (data.x, normalised)))


def test_a_backbone_from_the_hub_finds_errors_and_runs_once(monkeypatch):
    data = shapes(count=150)
    loader = DataLoader(nf.FilteredDataset(list(zip(data.x, data.given, strict=True))), 50)
    cleaner = nf.NoiseFilter(loader, embed=nf.Pretrained("timm/resnet18.a1_in1k", 64), every=1)
    cleaner.step(0)
    np.testing.assert_array_equal(cleaner.result.flagged, data.wrong)
    monkeypatch.setitem(sys.modules, "transformers", None)
    cleaner.step(1)
    with pytest.raises(ImportError, match=r"noisyfilter\[pretrained\]"):
        nf.detect(data.x, data.given, embed=nf.Pretrained("timm/resnet18.a1_in1k"))


def test_an_image_folder_with_random_crops_of_either_api(tmp_path):
    data = shapes(size=(90, 120), count=150)
    for row, (image, label) in enumerate(zip(data.x, data.given, strict=True)):
        (tmp_path / "abc"[label]).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / "abc"[label] / f"{row}.png")
    old = transforms.Compose([transforms.RandomCrop(85), transforms.ToTensor()])
    new = v2.Compose([v2.ToImage(), v2.RandomCrop(85), v2.ToDtype(torch.float32, scale=True)])
    model = nn.Sequential(nn.Conv2d(3, 4, 9, 9), nn.Flatten(), nn.Linear(324, 3))
    for transform in (old, new):
        dataset = nf.FilteredDataset(ImageFolder(tmp_path, transform))
        cleaner = nf.NoiseFilter(DataLoader(dataset, 50), model)
        cleaner.step(0)
        table = cleaner.result.to_pandas()
        rows = [int(Path(path).stem) for path in table["path"]]
        assert table["suggested_name"].tolist() == [dataset.classes[c] for c in data.truth[rows]]

    Path(table["path"][7]).write_bytes(b"broken")
    with pytest.raises(RuntimeError, match=f"sample 7 .*{rows[7]}.png"):
        nf.NoiseFilter(DataLoader(dataset, 50)).step(0)


def test_a_pretrained_text_model_reads_raw_text():
    data = blobs(sizes=(40, 40, 40))
    topics = ["football match tonight", "interest rates and banks", "a recipe for soup"]
    texts = [f"Note {row}: {topics[c]}" for row, c in enumerate(data.truth)]
    result = nf.detect(
        texts, data.given, embed=nf.Pretrained("sentence-transformers/all-MiniLM-L6-v2")
    )
    np.testing.assert_array_equal(result.flagged, data.wrong)


def test_missing_values_and_ragged_fields_are_left_to_the_model():
    class Imputing(nn.Linear):
        def forward(self, x):
            return super().forward(x.nan_to_num())

    data = blobs()
    data.x[::3, 7] = np.nan
    items = [
        {"x": x, "label": y, "outline": [[1], [2, 3]]}
        for x, y in zip(data.x, data.given, strict=True)
    ]
    loader = DataLoader(nf.FilteredDataset(items), 50)
    cleaner = nf.NoiseFilter(loader, Imputing(8, 8), embed=nf.ModelFeatures(layer=""))
    cleaner.step(0)
    assert f1(cleaner.result.flagged, data.wrong) > 0.95
    with pytest.raises(ValueError, match="NaN"):
        nf.NoiseFilter(loader).step(0)


def test_a_lazy_model_is_left_for_training_to_set_up():
    model = nn.LazyLinear(3)
    cleaner = nf.NoiseFilter(blobs().loader(), model)
    cleaner.step(0)
    assert model.has_uninitialized_params()
    assert cleaner.result.flagged.sum() == 60
    assert not cleaner.result.notes
