"""Two real gloo processes on loopback."""

from pathlib import Path

import pytest
import torch

import noisyfilter as nf
from helpers import torchrun
from noisyfilter.search import space
from ranks import LARGE, OTHER_TARGETS, SMALL, Encoder, decisions


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run = torchrun(Path(__file__).parents[1] / "ranks.py", folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)], run.stderr


@pytest.mark.parametrize(
    ("case", "data"), [("small", SMALL), ("large", LARGE), ("lightning", SMALL)]
)
def test_two_ranks_decide_as_one_does_and_each_embeds_half(ranks, case, data, monkeypatch):
    monkeypatch.setattr(space, "EXACT_ROWS", {"cpu": 1000})
    model = Encoder()
    alone = nf.NoiseFilter(data.loader(), model, embed=nf.ModelFeatures())
    alone.step(0)
    for seen in ranks[0]:
        torch.testing.assert_close(seen[case][0], decisions(alone.result))
        assert seen[case][1] == pytest.approx(model.embedded / 2, rel=0.03)
    assert sum(seen[case][1] for seen in ranks[0]) == model.embedded


@pytest.mark.parametrize("name", OTHER_TARGETS)
def test_two_ranks_decide_tags_and_numbers_as_one_does(ranks, name):
    alone = nf.NoiseFilter(OTHER_TARGETS[name].loader())
    alone.step(0)
    for seen in ranks[0]:
        torch.testing.assert_close(seen[name], decisions(alone.result))


def test_accelerate_shards_decide_alike(ranks):
    for seen in ranks[0]:
        torch.testing.assert_close(seen["accelerate"], seen["small"][0])


def test_an_error_on_one_rank_reaches_both_and_the_run_can_go_on(ranks):
    first, second = (seen["failure"] for seen in ranks[0])
    assert first[0].startswith("Rank 1 failed")
    assert all("sample 590" in message and passes == 2 for message, passes in (first, second))


def test_ranks_with_data_of_their_own_work_alone(ranks):
    assert all(seen["shards"] for seen in ranks[0])


def test_only_rank_0_prints(ranks):
    assert ranks[1].count("of 3001, relabeled") == 1


def test_ranks_whose_splits_differ_are_all_refused_and_shards_of_one_split_are_not(ranks):
    for seen in ranks[0]:
        for case in ("wrapped first", "split first", "no sampler"):
            assert "different training splits" in str(seen["splits"][case])
        assert seen["splits"]["shards"] == 500


def test_a_dataset_that_changes_on_one_rank_leaves_no_rank_waiting(ranks):
    assert [seen["changed"] for seen in ranks[0]] == [SMALL.given.tolist(), SMALL.truth.tolist()]


def test_any_type_can_be_gathered(ranks):
    for seen in ranks[0]:
        for joined in seen["gathered"]:
            assert torch.equal(joined, torch.tensor([0, 1, 2, 0, 1, 2, 3]).to(joined.dtype))


def test_fsdp_trains_as_without_the_filter_or_is_refused_before_the_first_step(ranks):
    for seen in ranks[0]:
        weights, flagged = seen["fsdp, filtered"]
        assert torch.equal(weights, seen["fsdp"][0])
        assert flagged == pytest.approx(SMALL.wrong.sum(), rel=0.1)
        message, steps = seen["fsdp, features"]
        assert "sharded" in message
        assert steps == 0
