"""An hour's work in the page, in Chromium and in Firefox."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import noisyfilter as nf
from browsers import Chromium, chromium, firefox
from helpers import blobs, measured, tagged
from noisyfilter.results.page import figures

NAMES = np.array(["cat", "catfish", "<img src=x onerror=alert(1)>", "dog"])
ESSAY = "</script><b>long</b> " * 200 + "the end"
CARD = "#gallery .card"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    if request.param == "firefox":
        with firefox(tmp_path_factory.mktemp("downloads")) as tab:
            yield tab
    else:
        with chromium() as launched:
            yield Chromium(launched.new_page())


@pytest.fixture
def tab(browser, monkeypatch):
    monkeypatch.setattr(figures, "layout", lambda features: np.zeros((len(features), 2)))  # Slow.
    yield browser
    assert not browser.errors


@pytest.fixture
def show(tab, tmp_path):
    def show(result):
        result.to_html(tmp_path / "page.html")
        tab.open(tmp_path / "page.html")
        return tab

    return show


@pytest.fixture(scope="module")
def scan():
    """Rows 0 to 2 leak into the test split, row 4 repeats row 3, and row 5 is an outlier."""
    data = blobs(0.2, (100,) * 4)
    data.given[:6] = data.truth[:6]
    for copy, source in ((397, 0), (398, 1), (399, 2), (4, 3)):
        data.x[copy], data.given[copy] = data.x[source] + 1e-3, data.given[source]
    data.x[5] *= 8
    frame = pd.DataFrame(data.x).add_prefix("<i>size").assign(label=NAMES[data.given])
    split = np.where(np.arange(400) < 300, "train", "test")
    return lambda **options: nf.detect(frame, "label", split=split, **options)


@pytest.fixture(scope="module")
def first(scan):
    return scan()


def verdicts(tab, tmp_path):
    entries = tab.download(tmp_path / "review.json")["verdicts"]
    return {int(entry["key"]): entry.get("label", entry["verdict"]) for entry in entries}


def test_verdicts_survive_a_reload_and_a_later_round_shows_what_is_left(
    show, scan, first, tmp_path
):
    tab = show(first)
    rows, total = tab.rows("#gallery"), first.flagged.sum()
    tab.click(f"{CARD} .actions button")
    tab.press("ArrowRight", "a", "d")
    tab.reload()
    expected = {rows[0]: "keep", rows[1]: first.suggested[rows[1]], rows[2]: "drop"}
    assert tab.each(f"{CARD}.reviewed", "Number(element.dataset.row)") == rows[:3]
    assert verdicts(tab, tmp_path) == expected

    tab.click(f"{CARD} .actions button:last-child")  # Changed after the download.
    second = scan(review=tmp_path / "review.json")
    show(second)
    assert tab.text("h1").startswith(f"{total - 3} of 400 labels still look wrong")
    assert not set(tab.rows("#gallery")) & set(expected)
    assert sorted(tab.rows("#rulings")) == sorted(expected)
    assert sum(map(int, tab.texts("#class-table td:nth-child(3)"))) == total - 3
    assert verdicts(tab, tmp_path) == expected | {rows[0]: "drop"}

    # A file that someone else has edited since is newer than what this browser holds.
    review = json.loads((tmp_path / "review.json").read_text())
    review["verdicts"] = [entry | {"verdict": "keep"} for entry in review["verdicts"]]
    for entry in review["verdicts"]:
        entry.pop("label", None)
    (tmp_path / "review.json").write_text(json.dumps(review))
    show(scan(review=tmp_path / "review.json"))
    assert verdicts(tab, tmp_path)[rows[1]] == "keep"


def test_u_undoes_the_last_verdict_wherever_the_focus_is(show, first, tmp_path):
    tab = show(first)
    rows = tab.rows("#gallery")
    tab.click(f"{CARD}:nth-child(2) .actions button")
    tab.press("ArrowLeft", "d", "u")
    assert verdicts(tab, tmp_path) == {rows[1]: "keep"}
    tab.click("#suspects .forward")
    tab.press("u")
    assert tab.text("#tally") == "0 reviewed"
    assert tab.evaluate("Number(document.activeElement.dataset.row)") == rows[1]


def test_the_picker_saves_only_a_class_that_was_chosen(show, first, tmp_path):
    tab = show(first)
    rows = tab.rows("#gallery")
    tab.click(f"{CARD} .other")
    tab.press("Enter", "c", "Enter", "ArrowDown", "ArrowDown", "Escape")
    assert tab.text("#tally") == "0 reviewed"
    tab.click(f"{CARD} .other")
    tab.press(*"cat", "Enter", "ArrowRight", "o", *"fish", "Enter", "o")
    tab.click("#choices button:first-child")
    chosen = zip(rows, NAMES[:3], strict=False)
    expected = {row: "keep" if first.given[row] == name else name for row, name in chosen}
    assert verdicts(tab, tmp_path) == expected
    assert not tab.texts("main img, dialog img, th i")


def test_a_filtered_set_is_accepted_or_dropped_in_bulk_with_undo(show, first, tmp_path):
    tab = show(first)
    tab.choose("#class-filter", "dog")
    tab.choose("#split-filter", "train")
    rows = np.flatnonzero((first.flagged & (first.given == "dog"))[:300]).tolist()
    assert sorted(tab.rows("#gallery")) == rows
    kept = tab.rows("#gallery")[0]
    tab.click(f"{CARD} .actions button")
    tab.click("#drop-all")
    assert verdicts(tab, tmp_path) == dict.fromkeys(rows, "drop") | {kept: "keep"}
    tab.click("#undo")
    tab.click("#accept-all")
    assert verdicts(tab, tmp_path) == {row: first.suggested[row] for row in rows} | {kept: "keep"}


def test_leaks_duplicates_and_outliers_take_verdicts(show, scan, first, tmp_path):
    tab = show(first)
    assert tab.rows("#leak-pairs") == [0, 397, 1, 398, 2, 399]
    assert tab.texts("#split-table td:last-child") == ["3", "3"]
    tab.click("#leak-pairs .card:nth-child(2) .actions button:last-child")
    for button in ("#drop-leaks", "#drop-copies", "#strays .actions button:last-child"):
        tab.click(button)
    assert verdicts(tab, tmp_path) == dict.fromkeys([1, 2, 4, 5, 397], "drop")
    second = scan(review=tmp_path / "review.json")
    assert not second.keep[[1, 2, 4, 5, 397]].any()
    # They say nothing about the labels.
    assert (second.noise_rate, second.noise_interval) == (first.noise_rate, first.noise_interval)
    assert show(second).rows("#leak-pairs") == tab.rows("#pairs") == []


def test_a_sample_is_seen_whole(show, first, tmp_path):
    tab = show(first)
    tab.click(f"{CARD} .cells")
    assert tab.texts("dialog[open] th") == [f"<i>size{place}" for place in range(8)]

    data = blobs(0.05, (30, 30))
    show(nf.detect(data.x, data.given, show=[ESSAY] * 60))
    tab.click(f"{CARD} .actions button")
    tab.press("v")
    assert tab.text("dialog[open] .text") == ESSAY
    assert not tab.texts("body b")

    paths = [tmp_path / f"{row}.png" for row in range(60)]
    Image.new("RGB", (600, 400), "teal").save(paths[0])
    for path in paths[1:]:
        shutil.copy(paths[0], path)
    show(nf.detect(data.x, data.given, show=paths))
    tab.click(f"{CARD} img")
    assert tab.each("dialog[open] img", "element.naturalWidth") == [600]


def test_many_classes_are_listed_as_confused_pairs(show):
    data = blobs(0, (12,) * 200, gap=0)
    data.x[:] = 0.01 * data.x + np.random.normal(size=(200, 8))[data.truth]
    rows = np.flatnonzero(data.truth == 150)[:2]
    data.given[rows], data.given[data.truth.tolist().index(3)] = 7, 9
    tab = show(nf.detect(data.x, data.given))
    assert tab.texts("#matrix td")[:6] == ["7", "150", "2", "9", "3", "1"]
    tab.click("#matrix button")
    assert sorted(tab.rows("#gallery")) == rows.tolist()


def test_a_wide_interval_offers_a_spot_check_that_narrows_it(show, first, tmp_path):
    assert show(first).each("#spot-check", "element.hidden") == [True]
    data = blobs(0.25, (1000, 1000), gap=1.2)
    before = nf.detect(data.x, data.given)
    tab, checked = show(before), []
    assert "interval of {:.1%} to {:.1%}".format(*before.noise_interval) in tab.text("#rate")
    tab.click("#spots .caption")
    while len(checked) < 100:
        checked += (rows := tab.rows("#spots"))
        tab.press(*np.where(data.wrong[rows], "a", "k"))
    assert tab.text("#spot-result").startswith(f"{data.wrong[checked].sum()} of 100 wrong")
    assert abs(before.score[checked].mean() - before.score.mean()) < 0.07
    tab.download(tmp_path / "review.json")
    after = nf.detect(data.x, data.given, review=tmp_path / "review.json")
    assert np.ptp(after.noise_interval) < 0.75 * np.ptp(before.noise_interval)


class Half:
    def judge(self, space, labels):
        score = space.features[:, 0].argsort().argsort() / len(labels)
        return nf.Verdict(score >= 0.5, score, 1 - labels)


def test_each_of_20_000_suspects_is_reached_and_the_document_stays_small(show, tmp_path):
    data = blobs(0, (20_000, 20_000), width=3)
    result = nf.detect(data.x, data.given, embed=None, method=Half())
    tab, order = show(result), np.argsort(-result.score)[:20_000]
    tab.click("#suspects .pager input")
    tab.press("End", "Backspace", *"834", "Enter")
    assert tab.rows("#gallery") == order[833 * 24 :].tolist()
    assert tab.evaluate("document.querySelectorAll('.card').length") < 200
    tab.click("#accept-all")
    tab.reload()
    assert sorted(verdicts(tab, tmp_path)) == sorted(order)


def test_tags_are_toggled_on_the_card_and_in_the_picker(show, tmp_path):
    data, tags = tagged(), ["<b>a</b>", "bee", 'c"d', "dög", "eel", "fox"]
    lists = [[tags[tag] for tag in np.flatnonzero(row)] for row in data.given]
    result = nf.detect(data.x, lists)
    tab = show(result)
    first, second, third = tab.rows("#gallery")[:3]
    assert tab.texts("#class-table th") == ["Tag", "Samples", "Missing", "Extra"]
    chip = tab.text(f"{CARD} .chips button")
    tab.click(f"{CARD} .chips button")
    tab.press("ArrowRight", "a", "o", "f", "o", "x", "Enter")
    tab.click("#done")
    expected = {
        first: sorted({*lists[first]} ^ {chip}),
        second: sorted(result.suggested[second]),
        third: sorted({*lists[third]} ^ {"fox"}),
    }
    assert verdicts(tab, tmp_path) == expected
    again = nf.detect(data.x, lists, review=tmp_path / "review.json")
    assert {row: sorted(again.labels[row]) for row in expected} == expected
    assert verdicts(show(again), tmp_path) == expected
    tab.choose("#class-filter", "eel")
    assert all("eel" in lists[row] for row in tab.rows("#gallery"))


def test_a_number_is_typed_and_the_plot_shows_the_suspects(show, tmp_path):
    data = measured()
    result = nf.detect(data.x, data.given)
    tab = show(result)
    assert len(tab.texts("#plots .suspect")) == result.flagged.sum()
    first, second, third = tab.rows("#gallery")[:3]
    tab.click(f"{CARD} .other")
    tab.press("1", "2", ".", "5", "Enter")
    tab.press("ArrowRight", "a", "k")
    assert verdicts(tab, tmp_path)[first] == "12.5"
    again = nf.detect(data.x, data.given, review=tmp_path / "review.json")
    rows = [first, second, third]
    assert again.labels[rows].tolist() == [12.5, result.suggested[second], data.given[third]]
    assert again.keep[rows].all()
