"""Stages that run one attack several times: restarts, rival classes, and AutoAttack's order."""

import torch
from torch import Tensor

from robench.attacks.apgd import Apgd
from robench.attacks.base import Attack, OpenSweep, Plan, Seen, Stage
from robench.attacks.minimal import Fab, Fmn, move_to_plane
from robench.attacks.square import SQUARES
from robench.runtime.rows import Rows, count, take
from robench.threats.losses import cross_entropy, dlr, others
from robench.threats.norms import Norm

ITERATIONS, TARGETS, QUERIES = 100, 9, 5000  # AutoAttack's budgets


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


def autoattack(norm: Norm) -> Plan:
    """The standard protocol of Croce and Hein (2020), with its full budgets."""
    stages = (
        repeated(Apgd(norm=norm, steps=ITERATIONS, loss=cross_entropy), "apgd-ce"),
        repeated(Apgd(norm=norm, steps=ITERATIONS, loss=dlr), "apgd-t", rivals=TARGETS),
        repeated(Fab(norm=norm, steps=ITERATIONS), "fab-t", rivals=TARGETS),
        repeated(SQUARES[norm.name](norm=norm, steps=QUERIES), "square"),
    )
    return Plan(stages, passes=10_000)


def minimum_norm(attack: Fmn, rivals: int) -> Plan:
    """FMN follows the class that leads, so run again where another's boundary looks nearer."""

    def distance_to_boundary(rows: Rows, seen: Seen) -> Tensor:
        return attack.norm.size(move_to_plane(attack.norm, rows["clean"], seen.loss, seen.gradient))

    def run(sweep: OpenSweep, jobs: Rows) -> None:
        jobs = jobs | {"eps": torch.zeros_like(jobs["eps"])}  # no radius is close enough to stop
        sweep.run(attack, jobs, "fmn")
        if rivals and sweep.targets is None:
            pairs = with_rivals(sweep, jobs, rivals)
            distances = sweep.measure(attack, pairs, distance_to_boundary).view(count(jobs), -1)
            nearest = pairs["rival"].view_as(distances).gather(1, distances.argmin(1, True))[:, 0]
            missed = nearest != sweep.closest_class(jobs)
            sweep.run(attack, take(jobs | {"rival": nearest}, missed), "fmn")

    return Plan((Stage(run, minimal=True),), passes=3 * attack.steps, whole_curve=True, exact=True)
