"""What the other samples say about each sample's label."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.optimize
import torch
from torch.nn.functional import pad

from noisyfilter.embed.probe import MAX_LANDMARKS
from noisyfilter.methods.noise_model import screening
from noisyfilter.methods.noise_model.bands import Bands
from noisyfilter.methods.noise_model.discriminant import Discriminant, narrowed
from noisyfilter.methods.noise_model.sources import Opinions, Sources
from noisyfilter.methods.outliers import REMOTE, usual_reach
from noisyfilter.runtime.isolation import shuffled_rows
from noisyfilter.search import Space

# Enough rows to fit a few numbers on. More would only magnify what the model leaves out.
FIT_ROWS = 4096
# A prior on the sources' weights: equal, and together making unanimous evidence near certain.
TOTAL_WEIGHT, WEIGHT_PENALTY = 6.0, 0.3


@dataclass(frozen=True)
class Evidence:
    """``support`` estimates how often samples like this one are labelled as each of ``candidates``.

    Both are (n, candidates), and neither depends on the sample's own label, unless screening has
    settled it. ``linear`` is what the discriminant alone says, on the columns ``features``.
    A label that is no candidate has its ``place`` among the other classes, counted from 0.
    ``sample`` holds the rows to fit on, ``lead`` how far the nearest neighbours share the label,
    and ``remote`` whether they are too far away to trust a new one. ``alike`` has a row for each
    class: itself, and then the classes most like it.
    """

    labels: torch.Tensor
    candidates: torch.Tensor
    support: torch.Tensor
    linear: torch.Tensor
    place: torch.Tensor
    features: torch.Tensor
    sample: torch.Tensor
    lead: torch.Tensor
    remote: torch.Tensor
    alike: torch.Tensor

    @cached_property
    def shares(self) -> torch.Tensor:
        return torch.bincount(self.labels) / len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.shares)

    @cached_property
    def bands(self) -> Bands:
        return Bands.beyond(self.candidates.shape[1], self.classes, self.labels.device)

    @cached_property
    def column_sizes(self) -> torch.Tensor:
        """(columns, 1): how many classes each candidate and each band stands for."""
        return pad(self.bands.sizes, (self.candidates.shape[1], 0), value=1)[:, None]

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
    is_screened = len(labels) > screening.SCREEN_ABOVE
    if is_screened:
        landmarks = min(landmarks, screening.LANDMARKS)
    sources = Sources(space, labels, Discriminant(features, labels, order), pred_probs, landmarks)

    def weigh(opinions: Opinions) -> torch.Tensor:
        return _source_weights(opinions.sources, opinions.candidates, labels, sample)

    if is_screened:
        mixed = screening.screened(sources, order, len(sample), weigh)
    else:
        sources.grow_forest(order)
        opinions = sources.on()
        mixed = opinions.mixed(weigh(opinions.take(sample)))
    candidates, support, linear, place, lead, reach = mixed
    remote = reach > REMOTE * usual_reach(reach[sample] if is_screened else reach)
    return Evidence(
        labels, candidates, support, linear, place, features, sample, lead, remote, sources.alike
    )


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
        return float(total), np.array([*slope.tolist(), float(((own - luck) / chance).sum()) / 10])

    bounds = [(1e-3, None)] * count + [(None, None), (0.01, 9)]
    start = np.array([*centre.tolist(), 1])
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6})
    return torch.from_numpy(best.x[:count] / best.x[:count].sum()).to(sources)
