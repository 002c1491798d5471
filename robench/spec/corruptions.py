"""The common corruptions of Hendrycks and Dietterich, and which of them a command asks for."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from robench.spec.errors import RobenchError
from robench.spec.settings import one_of

NORM = "corruption"  # in the manifest of a run on corrupted images
SEVERITIES = (1, 2, 3, 4, 5)
# The benchmark's 15, each with AlexNet's error on all of ImageNet-C, averaged over severities.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886428,
    "shot_noise": 0.894468,
    "impulse_noise": 0.922640,
    "defocus_blur": 0.819880,
    "glass_blur": 0.826268,
    "motion_blur": 0.785948,
    "zoom_blur": 0.798360,
    "snow": 0.866816,
    "frost": 0.826572,
    "fog": 0.819324,
    "brightness": 0.564592,
    "contrast": 0.853204,
    "elastic_transform": 0.646056,
    "pixelate": 0.717840,
    "jpeg_compression": 0.606500,
}
COMMON = tuple(ALEXNET_ERRORS)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")  # for validation; in no mean


class Corruption(NamedTuple):
    name: str
    severity: int


CLEAN = Corruption("clean", 0)


def checked_corruptions(names: Any = None, severities: Any = None) -> list[Corruption]:
    """Each is one value, a list, or None for the benchmark's."""
    chosen = [one_of("corruption", name, COMMON + EXTRA) for name in _listed(names, COMMON)]
    known = list(map(str, SEVERITIES))
    levels = {int(one_of("severity", one, known)) for one in _listed(severities, SEVERITIES)}
    if not (chosen and levels):
        raise RobenchError("The list of corruptions or severities is empty. Leave it out for all.")
    return [Corruption(name, level) for name in dict.fromkeys(chosen) for level in sorted(levels)]


def missing_text(wanted: Iterable[Corruption], present: Iterable[Corruption]) -> str:
    """Such as `fog, snow (severity 4, 5)`; empty if nothing is missing."""
    found, lacking = set(present), dict[str, list[str]]()
    for one in (one for one in wanted if one not in found):
        lacking.setdefault(one.name, []).append(str(one.severity))
    return ", ".join(
        name if len(levels) == len(SEVERITIES) else f"{name} (severity {', '.join(levels)})"
        for name, levels in lacking.items()
    )


def _listed(given: Any, usual: Iterable[Any]) -> list[Any]:
    if given is None:
        return list(usual)
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
