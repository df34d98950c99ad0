"""The report page, driven in a real browser."""

import json
import os

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import noisyfilter as nf
from browsers import chromium
from helpers import blobs, digits

NAMES = ["<img src=x onerror=alert(1)>", "=1+1", 'crème "brûlée" <!--<script>']


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def show(browser, tmp_path):
    page, incidents = browser.new_page(), []
    page.on("pageerror", incidents.append)
    page.on("dialog", lambda dialog: (incidents.append(dialog.message), dialog.accept()))
    page.on(
        "request",
        lambda r: r.url.startswith(("file:", "data:", "blob:")) or incidents.append(r.url),
    )

    def show(result):
        result.to_html(tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert not incidents


def download(page, path):
    with page.expect_download() as started:
        page.click("#download")
    started.value.save_as(path)


def test_filter_review_download_and_the_next_pass_obeys(show, tmp_path):
    data, path = digits(), tmp_path / "review.json"
    data = data._replace(x=data.x.reshape(-1, 8, 8))
    loader = data.loader(batch_size=2000)
    cleaner = nf.NoiseFilter(loader, review=path)
    cleaner.step(0)
    before = cleaner.result
    page = show(before)
    assert page.inner_text("h1").startswith(f"{before.flagged.sum()} of 1,797 labels look wrong")

    page.select_option("#class-filter", label="3")
    page.select_option("#action-filter", "relabeled")
    cards = page.locator("#gallery .card")
    rows = [int(card.get_attribute("data-row")) for card in cards.all()]
    assert (data.given[rows] == 3).all()
    assert (before.labels[rows] != 3).all()
    assert (np.diff(before.score[rows]) <= 0).all()
    assert cards.first.locator("img").count() == 5

    other = next(label for label in (0, 1) if label != before.suggested[rows[3]])
    cards.nth(0).get_by_role("button", name="Keep").click()
    page.keyboard.press("ArrowRight")
    for key in ("d", "a", "o", str(other), "Enter", "d", "ArrowLeft", "u"):
        page.keyboard.press(key)
    assert page.inner_text("#tally") == "4 reviewed"
    download(page, path)

    cleaner.step(1)
    _, labels, sources = next(iter(loader))
    assert rows[1] not in sources
    assert labels[[rows[0], rows[2], rows[3]]].tolist() == [3, before.suggested[rows[2]], other]

    first = json.loads(path.read_text())
    page = show(cleaner.result)
    assert page.locator(f'#gallery [data-row="{rows[2]}"]').count() == 0
    download(page, path)
    assert json.loads(path.read_text()) == first


def test_class_and_file_names_stay_text(show, tmp_path):
    data = blobs(sizes=(40, 40, 40))
    for row, (given, truth) in enumerate(zip(data.given, data.truth, strict=True)):
        pixels = np.random.randint(0, 50, (12, 12), np.uint8)
        pixels[4 * truth : 4 * truth + 4] += 200
        (tmp_path / "private" / NAMES[given]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / "private" / NAMES[given] / f"<b>'é{row}.png")
    cleaner = nf.NoiseFilter(DataLoader(nf.FilteredDataset(ImageFolder(tmp_path / "private"))))
    cleaner.step(0)
    os.remove(cleaner.result.to_pandas().query("flagged")["path"].iloc[0])
    page = show(cleaner.result)
    assert set(page.locator("#gallery .given").all_inner_texts()) == set(NAMES)
    assert "<b>'é" in page.inner_text("#gallery")
    assert "can no longer be read" in page.inner_text("#gallery")
    assert page.locator("main b, main script").count() == 0
    assert "private" not in (tmp_path / "page.html").read_text()


def test_text_samples_show_as_text_and_fit_a_phone(show):
    data = blobs()
    texts = [
        f"</script> topic{c} theme{c} subject{c} {'x' * 90}{row}"
        for row, c in enumerate(data.truth)
    ]
    page = show(nf.detect(texts, data.given))
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.locator("#gallery .text").first.inner_text().startswith("</script> topic")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_page_with_nothing_flagged_says_why(show):
    with pytest.warns(UserWarning):
        result = nf.detect(np.random.rand(200, 4), np.arange(200) % 2)
    assert "no better than chance" in show(result).inner_text("#notes")
