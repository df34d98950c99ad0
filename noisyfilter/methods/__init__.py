"""Methods: from embedded samples and their labels to a verdict on each label."""

from noisyfilter.graphs import SRNG
from noisyfilter.methods.contract import Method, Verdict
from noisyfilter.methods.cut_edge import CutEdge
from noisyfilter.methods.dbscan import DBSCAN
from noisyfilter.methods.fat_location import FatLocation
from noisyfilter.methods.noise_model import NoiseModel

__all__ = ["DBSCAN", "CutEdge", "FatLocation", "Method", "NoiseModel", "Verdict", "choose_method"]

NAMED: dict[str, Method] = {
    "auto": NoiseModel(),
    "krng": CutEdge(),
    "srng": CutEdge(SRNG()),
    "dbscan": DBSCAN(),
}


def choose_method(method: str | Method) -> Method:
    if isinstance(method, str) and method in NAMED:
        return NAMED[method]
    if isinstance(method, Method) and not isinstance(method, type):
        return method
    raise ValueError(
        f"method must be one of {tuple(NAMED)}, or an object with judge(space, labels) such as "
        f"CutEdge(); got {method!r}."
    )
