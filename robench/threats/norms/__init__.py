"""All that differs between norms. Each is one file here, which ends in its `NORM`."""

from importlib import import_module

from robench.spec.norms import NORM_NAMES
from robench.threats.norms.base import Norm, as_float, peak, total, within

NORMS: dict[str, Norm] = {name: import_module(f"{__name__}.{name}").NORM for name in NORM_NAMES}
LINF, EUCLIDEAN = NORMS["linf"], NORMS["l2"]

__all__ = ["EUCLIDEAN", "LINF", "NORMS", "Norm", "as_float", "peak", "total", "within"]
