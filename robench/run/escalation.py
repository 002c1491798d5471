"""A failed check runs its own remedy: which models meet the adaptive attack unasked, and why."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robench.diagnostics.preparation import OVERSHOOTS
from robench.diagnostics.quick import UNTRAINED
from robench.report.curves import per_radius
from robench.report.flags import bearing_checks, rising_accuracy
from robench.run.job import Job
from robench.spec.attack import attack_settings, attack_specs, spec_of
from robench.store import Run

# One long step overshoots a little on any standard network. That earns a mark, but no more.
GROSS_RISE = 0.15
RISING = rising_accuracy([], [], "").name


def remedy_for(attack: dict[str, Any]) -> dict[str, Any]:
    return attack_settings({"name": _adaptive_attack(), "eot": attack.get("eot")})


def reasons_to_escalate(jobs: Sequence[Job]) -> list[tuple[int, str]]:
    """For each model that needs it, the place of the job that shows that, and why."""
    norms = attack_specs()[_adaptive_attack()].norms or ()
    reasons, served = [], {job.pair for job in jobs if spec_of(job.attack).adaptive}
    for at, job in enumerate(jobs):
        if job.pair in served or job.own.manifest.norm not in norms:
            continue
        if failed := _masking_checks(job.own.store.run(job.own.manifest).as_asked()):
            served.add(job.pair)
            names = " and ".join(f"“{name}”" for name in failed)
            attack = job.own.manifest.attack["name"]
            reasons.append((at, f"it failed {names} under {attack}."))
    return reasons


def _masking_checks(run: Run) -> list[str]:
    """The names of those that failed, if the run has a figure that could be too high."""
    failed = [check for check in bearing_checks([run])[id(run)] if check.status == "fail"]
    attacked = run.records[run.records["eps"] > 0]
    if not attacked["correct"].any() or any(check.name == UNTRAINED for check in failed):
        return []
    shares = np.array([row.mean() for _, row in sorted(per_radius(run, "correct").items())])
    gross = (shares - np.minimum.accumulate(shares)).max() > GROSS_RISE
    names = (one.name for one in failed if one.name == OVERSHOOTS or not one.this_run_only)
    return [name for name in dict.fromkeys(names) if name != RISING or gross]


def _adaptive_attack() -> str:
    return next(name for name, spec in attack_specs().items() if spec.adaptive)
