"""Stages that run one attack several times: restarts and rival classes."""

from typing import Any

import torch

from robench.attacks.base import Attack, OpenSweep, Plan, Stage
from robench.runtime.rows import Rows, count, take
from robench.threats.losses import others

# Shorter attacks overshoot, as FGSM does: failing at one radius says little about smaller ones.
FEWEST_MONOTONE_STEPS = 4


def with_rivals(sweep: OpenSweep, jobs: Rows, most: int) -> Rows:
    """Each job once for each of the wrong classes with the highest clean logits, in order."""
    wrong = others(sweep.logits[jobs["image"]], sweep.labels[jobs["image"]])
    rivals = wrong.topk(min(most, wrong.shape[1] - 1), dim=1).indices
    repeats = torch.arange(count(jobs)).repeat_interleave(rivals.shape[1])
    return take(jobs, repeats) | {"rival": rivals.flatten()}


def repeated(attack: Attack, name: str, restarts: int = 1, rivals: int = 0) -> Stage:
    """Restarts, and in untargeted runs one run toward each rival, on survivors only."""

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        rounds = [jobs]
        if rivals and sweep.targets is None:
            # The likeliest rival takes most of the breaks. The rest together fill a batch.
            pairs = with_rivals(sweep, jobs, rivals)
            first = torch.arange(count(pairs)) % (count(pairs) // count(jobs)) == 0
            rounds = [take(pairs, first), take(pairs, ~first)]
        for restart in range(restarts):
            for round_ in rounds:
                sweep.run(attack, take(round_, sweep.standing(round_)), name, restart)

    guide = attack if attack.needs_gradient and not attack.minimal else None
    return Stage(run, minimal=attack.minimal, guide=guide)


def looped(attack: Attack, settings: dict[str, Any], overshoots: bool = False) -> Plan:
    """The plan for one attack, with the settings' `restarts` and `targets` if they have any."""
    restarts, rivals = settings.get("restarts", 1), settings.get("targets", 0)
    return Plan(
        (repeated(attack, settings["name"], restarts, rivals),),
        passes=2 * attack.steps * restarts * max(rivals, 1),
        single=None if attack.minimal or rivals else attack,
        monotone=attack.steps >= FEWEST_MONOTONE_STEPS and not overshoots,
        requires_gradient=attack.needs_gradient,
        exact=attack.steps <= 1,  # one step has no chance to correct a rounded gradient
    )
