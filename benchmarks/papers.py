"""Our figures beside those of Li and Wu, and of Yang and Whinston."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale

import noisyfilter as nf
from data import arguments, corrupt, load, table
from li_wu_tables import LEVELS, PUBLISHED
from noisyfilter.data.pixels import PixelRange
from noisyfilter.data.tensors import channels_first
from noisyfilter.embed import autoencoder

SAMPLES, SEEDS = 400, 5
# The significance level and the fat-location margin of Tables 1 and 2.
SETTINGS = {"cnae9": (0.1, 0.25), "mnist": (0.05, 0.2)}
RATES = [f"{rate} {part}" for rate in ("IDR", "DR", "RR", "MCR") for part in ("whole", "polluted")]

# Yang and Whinston: Table 1's three baselines, then Table 2's PSNR and purity by epoch.
EPOCHS = (1, 4, 7, 10)
YANG_WHINSTON = {
    "mnist": (
        (0.8437, 0.8963, 0.9194),
        (43.15, 55.82, 63.29, 69.03),
        (0.9137, 0.9492, 0.9568, 0.9591),
    ),
    "fashion": (
        (0.7465, 0.7710, 0.8308),
        (39.83, 54.83, 61.23, 68.78),
        (0.8829, 0.9374, 0.9512, 0.9582),
    ),
    "cifar10": (
        (0.1047, 0.2597, 0.4125),
        (10.25, 13.93, 16.13, 18.77),
        (0.8202, 0.8593, 0.8712, 0.8805),
    ),
}


def rates(result: nf.Result, truth: np.ndarray) -> list[float]:
    """The paper's rates in the order of RATES, then Table 4's, then the share of clean flagged."""
    polluted = result.given != truth
    relabeled = result.flagged & result.keep
    corrected = relabeled & (result.labels == truth)

    def share(part: np.ndarray, whole: np.ndarray) -> float:
        return (part & whole).sum() / whole.sum() if whole.any() else np.nan

    steps = [(result.flagged, True), (~result.keep, result.flagged), (relabeled, result.flagged)]
    everyone = np.ones_like(polluted)
    figures = [
        share(part, whole & rows)
        for part, whole in [*steps, (corrected & polluted, relabeled)]
        for rows in (everyone, polluted)
    ]
    return [*figures, share(corrected, polluted), share(result.flagged, ~polluted)]


def li_wu(root: Path) -> None:
    summary = []
    for (name, variant), published in PUBLISHED.items():
        x, truth = (array[:SAMPLES] for array in load(root, name))
        features = PCA(0.974).fit_transform(x.reshape(SAMPLES, -1).astype(float))
        graph = nf.SRNG(degree=published["degree"])
        graph = nf.KRNG(int(variant[2:])) if variant.startswith("k") else graph
        method = nf.CutEdge(graph, SETTINGS[name][0], nf.FatLocation(SETTINGS[name][1]))
        runs = [
            [
                rates(
                    nf.detect(x, corrupt(truth, "sym", level, seed), embed=nf.PCA(), method=method),
                    truth,
                )
                for seed in range(SEEDS)
            ]
            for level in LEVELS
        ]
        ours = np.nanmean(runs, axis=1).T
        print(f"\n{name}, {variant}: ours / paper")
        rows = [
            [rate, *(f"{a:.3f} / {b:.3f}" for a, b in zip(mine, published[rate], strict=True))]
            for rate, mine in zip([*RATES, "corrected"], ours, strict=False)
        ]
        table(["Noise", *(f"{level:.0%}" for level in LEVELS)], rows)
        summary.append(
            [
                f"{name}, {variant}",
                f"{graph.build(features).nnz / SAMPLES:.1f} / {published['degree']}",
                f"{ours[1].mean():.3f} / {np.mean(published['IDR polluted']):.3f}",
                f"{ours[8].mean():.3f} / {np.nan_to_num(published['corrected']).mean():.3f}",
                ours[9].mean(),
            ]
        )
    print("\nMeans over the noise levels: ours / paper")
    table(["", "Mean degree", "Noise found", "Noise corrected", "Clean flagged"], summary)
    srng_scalings(root)


def srng_scalings(root: Path) -> None:
    """The paper does not say how it scales MNIST, so try the usual ways."""
    x, truth = (array[:SAMPLES] for array in load(root, "mnist"))
    x = x.reshape(SAMPLES, -1).astype(float)
    scalings = {
        "none": x,
        "columns": scale(x),
        "unit rows": normalize(x),
        "black and white": x > 127,
    }

    def row(name: str) -> list[object]:
        noisy = [corrupt(truth, "sym", level, seed) for level in LEVELS for seed in range(SEEDS)]
        results = (nf.detect(scalings[name], y, embed=nf.PCA(), method="srng") for y in noisy)
        return [name, *np.nanmean([rates(result, truth) for result in results], axis=0)[[1, 8]]]

    print("\nMNIST, SRNG of degree 58")
    table(["Scaling", "Noise found", "Noise corrected"], map(row, scalings))


def yang_whinston(root: Path) -> None:
    first, second = [], []
    for name, (baselines, psnrs, purities) in YANG_WHINSTON.items():
        x, truth = load(root, name)
        given = corrupt(truth, "sym", 0.15)

        def filtered(features: np.ndarray, method: nf.DBSCAN, given=given, truth=truth) -> str:
            keep = nf.detect(features, given, embed=None, method=method).keep
            return f"{(given == truth)[keep].mean():.4f} ({keep[given == truth].mean():.0%})"

        # One run serves all four epochs; these are the steps of CAE.embed.
        torch.manual_seed(0)
        images = channels_first(torch.from_numpy(x))
        pixels, network = PixelRange.of(images), autoencoder.Autoencoder(images.shape[1:], 24)
        for epoch in autoencoder.train(network, images, pixels, EPOCHS[-1]):
            if epoch in EPOCHS:
                with torch.no_grad():
                    means = torch.cat([network.encode(pixels(b))[0] for b in images.split(512)])
                latent = autoencoder.directions(means).numpy()
                column = EPOCHS.index(epoch)
                psnr = f"{autoencoder.psnr(network, images, pixels):.1f} / {psnrs[column]}"
                told = filtered(latent, nf.DBSCAN(noise_rate=0.15))
                second.append(
                    [name, epoch, psnr, filtered(latent, nf.DBSCAN()), told, str(purities[column])]
                )

        flat = x.reshape(len(x), -1).astype(np.float32)
        chosen = np.random.default_rng(1).choice(len(x), 1000, replace=False)
        views = (flat, PCA(24, random_state=0).fit(flat[chosen]).transform(flat), latent)
        for title, view, paper in zip(("pixels", "PCA", "CAE"), views, baselines, strict=True):
            predicted = KNeighborsClassifier().fit(view[chosen], given[chosen]).predict(view)
            first.append(
                [name, f"kNN on {title}", f"{(predicted == truth).mean():.4f}", str(paper)]
            )
        for options in ({"eps": "knee"}, {"eps": "auto"}, {"noise_rate": 0.15}):
            purity = filtered(latent, nf.DBSCAN(**options))
            first.append([name, f"CAE, DBSCAN {options}", purity, str(purities[-1])])
        told = filtered(means.numpy(), nf.DBSCAN(noise_rate=0.15))
        first.append([name, "The same on unnormalised means", told, ""])
        clean = nf.detect(latent, truth, embed=None, method="dbscan")
        first.append(
            [name, "CAE, DBSCAN() on clean labels: masked", f"{clean.flagged.mean():.4f}", ""]
        )
    print("\nYang and Whinston, Table 1: purity (clean samples kept)")
    table(["Data", "Method", "Ours", "Paper"], first)
    print("\nTable 2")
    table(
        ["Data", "Epochs", "PSNR: ours / paper", "eps='auto'", "noise_rate=0.15", "Paper"], second
    )


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--paper", choices=["li-wu", "yang-whinston"], help="default: both")
    options = parser.parse_args()
    logging.getLogger("noisyfilter").setLevel(logging.WARNING)
    warnings.simplefilter("ignore")
    for paper, run in {"li-wu": li_wu, "yang-whinston": yang_whinston}.items():
        if options.paper in (None, paper):
            run(options.data)
