"""What the other samples say about each sample's label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.optimize
import torch

from noisyfilter.embed.probe import MAX_LANDMARKS
from noisyfilter.methods.noise_model import forest, screening
from noisyfilter.methods.noise_model.discriminant import Discriminant, narrowed
from noisyfilter.methods.noise_model.sources import CANDIDATES, Opinions, Sources
from noisyfilter.methods.outliers import REMOTE, usual_reach
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space

# Enough rows to fit a few numbers on. More would only magnify what the model leaves out.
FIT_ROWS = 4096
# A prior on the sources' weights: equal, and together making unanimous evidence near certain.
TOTAL_WEIGHT, WEIGHT_PENALTY = 6.0, 0.3
# On large data, no forest is grown where the other sources agree this far beyond chance.
UNANIMOUS = 0.95


@dataclass(frozen=True)
class Evidence:
    """``support`` estimates how often samples like this one are labelled as each of ``candidates``.

    Both are (n, candidates), and neither depends on the sample's own label. ``linear`` is what the
    discriminant alone says, on the columns ``features``. ``sample`` holds the rows to fit on,
    ``lead`` how far the nearest neighbours share the label, and ``remote`` whether they are too far
    away to trust a new one.
    """

    labels: torch.Tensor
    candidates: torch.Tensor
    support: torch.Tensor
    linear: torch.Tensor
    features: torch.Tensor
    sample: torch.Tensor
    lead: torch.Tensor
    remote: torch.Tensor

    @cached_property
    def shares(self) -> torch.Tensor:
        return torch.bincount(self.labels) / len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.shares)

    @cached_property
    def predicted(self) -> torch.Tensor:
        return self.candidates.gather(1, self.support.argmax(dim=1, keepdim=True))[:, 0]

    @cached_property
    def hardness(self) -> torch.Tensor:
        """Each sample's place, from 0 (clearest) to 1, among those predicted into its class."""
        order = margin(self.support).argsort(descending=True, stable=True)
        classes, by_class = self.predicted[order].sort(stable=True)
        places = torch.arange(len(order), device=order.device) + 0.5
        places = (places - torch.searchsorted(classes, classes)) / torch.bincount(classes)[classes]
        return torch.empty_like(places).index_put_((order[by_class],), places)


def margin(support: torch.Tensor) -> torch.Tensor:
    best_two = support.topk(2).values
    return best_two[:, 0] - best_two[:, 1]


def gather_evidence(
    space: Space,
    labels: torch.Tensor,
    pred_probs: torch.Tensor | None = None,
    landmarks: int = MAX_LANDMARKS,
) -> Evidence:
    order = shuffled_rows(len(labels), space.seed, labels.device)
    sample, features = order[:FIT_ROWS], narrowed(space.features, order[:FIT_ROWS])
    discriminant = Discriminant(features, labels, order)
    sources = Sources(space, labels, discriminant, pred_probs, landmarks)
    if len(labels) > screening.SCREEN_ABOVE:
        return _screened(space, labels, features, order, discriminant, sources)
    opinions = sources.on()
    if trees := _forest(space, labels, order):
        opinions = _with_forest(opinions, trees, torch.arange(len(labels), device=labels.device))
    candidates, stacked, lead, reach = opinions
    support = _source_weights(stacked[sample], candidates[sample], labels, sample) @ stacked
    remote = reach > REMOTE * usual_reach(reach)
    return Evidence(labels, candidates, support, stacked[:, 2], features, sample, lead, remote)


def _screened(
    space: Space,
    labels: torch.Tensor,
    features: torch.Tensor,
    order: torch.Tensor,
    discriminant: Discriminant,
    sources: Sources,
) -> Evidence:
    sample, team = order[:FIT_ROWS], space.team
    candidates, odds = discriminant.nearest(min(int(labels.max()) + 1, CANDIDATES))
    odds = team.lead(odds.cpu).to(odds)
    rows = torch.cat([sample, order[FIT_ROWS:][odds[order[FIT_ROWS:]] <= 0]])
    opinions, trees = sources.on(rows), None
    # The first rows are the sample.
    votes, *others = (
        opinions.candidates[:FIT_ROWS].gather(1, opinions.sources[:FIT_ROWS].argmax(dim=2)).T
    )
    if min(screening.agreement_beyond_chance(votes, other) for other in others) < UNANIMOUS:
        trees = _forest(space, labels, order)
    opinions = _with_forest(opinions, trees, rows) if trees else opinions
    known = Opinions(*(part[:FIT_ROWS] for part in opinions))
    weights = _source_weights(known.sources, known.candidates, labels, sample)
    favoured = known.candidates.gather(1, (weights @ known.sources).argmax(dim=1, keepdim=True))[
        :, 0
    ]
    least = team.lead(lambda: screening.least_lead(odds[sample], favoured != labels[sample]))
    is_plain = odds[sample] > least
    least = least if is_plain.any() else torch.inf

    support, linear = odds.new_zeros(2, *candidates.shape)
    if is_plain.any():
        donors = screening.stand_ins(odds, labels, sample[is_plain])
        for table, values in ((support, weights @ known.sources), (linear, known.sources[:, 2])):
            table[:] = values[is_plain].sort(descending=True).values[donors]
    lead, reach = odds.new_zeros(2, len(odds))
    asked = [(rows, opinions)]
    if len(rest := order[FIT_ROWS:][((odds > 0) & (odds <= least))[order[FIT_ROWS:]]]):
        asked.append(
            (rest, _with_forest(sources.on(rest), trees, rest) if trees else sources.on(rest))
        )
    for rows, opinions in asked:
        candidates[rows], stacked, lead[rows], reach[rows] = opinions
        support[rows], linear[rows] = weights @ stacked, stacked[:, 2]
    remote = reach > REMOTE * usual_reach(known.reach)
    return Evidence(labels, candidates, support, linear, features, sample, lead, remote)


def _forest(space: Space, labels: torch.Tensor, order: torch.Tensor) -> forest.Forest | None:
    suits = space.tabular and labels.max() < forest.MAX_CLASSES
    return forest.Forest(space.features, labels, order) if suits else None


def _with_forest(opinions: Opinions, trees: forest.Forest, rows: torch.Tensor) -> Opinions:
    votes = trees.held_out(rows, opinions.candidates)
    return opinions._replace(sources=torch.cat([opinions.sources, votes[:, None]], dim=1))


def _source_weights(
    sources: torch.Tensor, candidates: torch.Tensor, labels: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    """The mix that makes the labels likeliest, allowing that some share of them is random.

    No weight is negative: leaving a sample out lowers its own class's support a little, and a
    negative weight would read its label back from that.
    """
    log_shares = (torch.bincount(labels) / len(labels)).log()
    terms = torch.cat([sources, log_shares[candidates][:, None]], dim=1).permute(1, 2, 0)
    terms, count = terms.cpu().contiguous(), sources.shape[1]
    is_given = (candidates == labels[rows, None]).T.cpu().float().contiguous()
    flat, luck = terms.flatten(1), 1 / len(log_shares)
    centre = torch.tensor([TOTAL_WEIGHT / count] * count + [0.0])

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        # The random share is in tenths, so that all values move on one scale.
        weights, random = torch.from_numpy(values[:-1]).float(), values[-1] / 10
        belief = (weights @ flat).view(is_given.shape).softmax(dim=0)
        own = (belief * is_given).sum(dim=0)
        chance = (1 - random) * own + random * luck
        slope = flat @ ((belief - is_given) * ((1 - random) * own / chance)).flatten()
        slope += 2 * WEIGHT_PENALTY * (weights - centre)
        total = WEIGHT_PENALTY * (weights - centre).square().sum() - chance.double().log().sum()
        return float(total), np.append(slope.numpy(), float(((own - luck) / chance).sum()) / 10)

    bounds = [(1e-3, None)] * count + [(None, None), (0.01, 9)]
    start = np.append(centre.numpy(), 1)
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return torch.from_numpy(best.x[:count] / best.x[:count].sum()).to(sources)
