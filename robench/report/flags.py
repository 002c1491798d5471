"""The checks that follow from records alone, and which checks bear on which run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from robench.report.curves import adaptive, grouped, outdated, per_radius
from robench.spec.radii import radius_labels
from robench.store import Check, Run

TOLERANCE = 0.005
ROUNDING = 1e-9
NEXT_STEP = "attack=auto, and put this model through python -m robench check"


def rising_accuracy(
    radii: Sequence[float], accuracies: Sequence[float], norm: str, images: int | None = None
) -> Check:
    """A larger ball holds the smaller one. Given `images`, a rise of one image is let pass."""
    name = "accuracy rises with eps"
    if len(radii) < 2:
        return Check(name, "not run", "It needs two radii or more.", "Give several radii in eps.")
    order = np.argsort(radii)
    values, labels = np.asarray(accuracies)[order], radius_labels(sorted(radii), norm)
    rises = values - np.minimum.accumulate(values)
    high = int(rises.argmax())
    if rises[high] <= max(TOLERANCE, 1 / images if images else 0) + ROUNDING:
        evidence = f"The largest rise over {len(radii)} radii is {100 * rises[high]:.1f} points."
        return Check(name, "pass", evidence)
    low = int(values[:high].argmin())
    evidence = (
        f"Accuracy rises from {values[low]:.1%} at eps {labels[low]} to {values[high]:.1%} at "
        f"eps {labels[high]}, so the attack misses breaks that exist."
    )
    return Check(name, "fail", evidence, NEXT_STEP)


def flagged_survivors(survivors: int, images: int) -> Check:
    name = "survivors that the attack could not test"
    evidence = (
        f"{survivors:,} of {images:,} images count as correct although the attack met values "
        "that were not finite, or no gradient."
    )
    if survivors > TOLERANCE * images + ROUNDING:
        return Check(name, "fail", evidence, NEXT_STEP)
    return Check(name, "pass", evidence)


def bearing_checks(runs: Sequence[Run]) -> dict[int, list[Check]]:
    """By `id(run)`. An adaptive attack answers only for itself; any other for its model too."""
    bearing = {}
    for same in grouped(runs, lambda run: run.manifest.model["hash"]):
        found = [(run, check) for run in same for check in _own_checks(run)]
        listed = [(run, check) for run in same for check in run.checklist]
        tried = [run.manifest.attack for run in same if not outdated(run.manifest)]
        for run in same:
            name, norm = run.manifest.attack["name"], run.manifest.norm
            own = [one for by, one in found if by is run]
            own += [one for by, one in listed if (one.attack, by.manifest.norm) == (name, norm)]
            others = [one for by, one in found + listed if not one.eps or by.manifest.norm == norm]
            if adaptive(run.manifest):
                checks = [one for one in own if one.status != "bypassed"]
            else:
                checks = own + [one for one in others if not one.this_run_only]
            bearing[id(run)] = [
                _advised(one, tried) if one.next else one for one in dict.fromkeys(checks)
            ]
    return bearing


def _advised(check: Check, tried: list[dict[str, Any]]) -> Check:
    """Without the advice to run an attack that has been run."""
    left = parts = re.split(r", (?:or|and) ", check.next)
    for attack in tried:
        done = "|".join(re.escape(f" attack.{key}={value}") for key, value in attack.items())
        pattern = rf".*\battack={re.escape(attack['name'])}\b(?!.*attack=)(?:{done})*\.? ?"
        left = [re.sub(pattern, "", part) if "attack=" in part else part for part in left]
    return check if left == parts else replace(check, next=", or ".join(filter(None, left)))


def _own_checks(run: Run) -> list[Check]:
    """The run's stored checks and those that its records give."""
    manifest = run.manifest
    # Images made on another model say nothing about this one's gradients.
    foreign = manifest.source and manifest.source["hash"] != manifest.model["hash"]
    if foreign or run.records.empty:
        return manifest.checks
    correct, flagged = per_radius(run, "correct"), per_radius(run, "flagged")
    untested = np.any([correct[radius] & flagged[radius] for radius in correct], axis=0)
    derived = [flagged_survivors(int(untested.sum()), len(untested))]
    if manifest.target == "none":
        accuracies = [row.mean() for row in correct.values()]
        rising = rising_accuracy(list(correct), accuracies, manifest.norm, len(untested))
        # Early stopping carries breaks upwards, so passing would prove nothing.
        if rising.status == "fail" or not manifest.attack.get("early_stop"):
            derived.append(rising)
    name = manifest.attack["name"]
    return manifest.checks + [replace(one, evidence=f"{name}: {one.evidence}") for one in derived]
