"""The full checklist for gradient masking (Athalye et al., 2018; Carlini et al., 2019)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from robench.attacks.plans import plan_for
from robench.diagnostics.preflight import spread_sample
from robench.diagnostics.quick import USE_AUTO, model_checks, schedule_checks, verdict
from robench.engine.chunk import Chunk
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Sweep
from robench.report import rising_accuracy
from robench.report.flags import TOLERANCE
from robench.spec.attack import attack_settings
from robench.spec.settings import Settings
from robench.store import Check
from robench.threats.norms import NORMS

DEFAULT_IMAGES = 256
MOST_IMAGES = 2000
SIGNIFICANCE = 0.02
BLACK_BOX_QUERIES = 1000
UNBOUNDED_STEPS = 100
ITERATIVE = ("bim", "pgd", "mifgsm", "apgd")
ATTACK_CHECKS = (
    "iterative against one step",
    "accuracy rises with eps",
    "unbounded attack",
    "doubled steps",
    "black-box against white-box",
)


def checklist(pair: ModelOnData, prepared: PreparedModel, settings: Settings) -> list[Check]:
    size = min(pair.images.description["limit"] or DEFAULT_IMAGES, MOST_IMAGES)
    trials = _Trials(prepared, spread_sample(pair, size).to(prepared.device), settings)
    tested = {"eps": trials.eps, "images": len(trials.chunk.ids), "attack": trials.attack["name"]}
    found = [*model_checks(prepared), *(replace(one, **tested) for one in trials.checks())]
    return [_with_command(one, settings) for one in found]


def _with_command(found: Check, settings: Settings) -> Check:
    """Where the remedy is another attack, spell out the whole command."""
    if not (settings.command and found.next.startswith(USE_AUTO)):
        return found
    return replace(found, next=f"{settings.command} {found.next}")


class _Trials:
    def __init__(self, prepared: PreparedModel, chunk: Chunk, settings: Settings) -> None:
        self.prepared, self.chunk, self.settings = prepared, chunk, settings
        self.norm, self.eps = NORMS[settings.norm], settings.radii[-1]
        iterative = [attack for attack in settings.attacks if attack["name"] in ITERATIVE]
        self.attack = iterative[0] if iterative else attack_settings("bim")
        self.title = f"{self.attack['name']} with {self.attack['steps']} steps"

    def checks(self) -> Iterator[Check]:
        prepared, attack, total = self.prepared, self.attack, len(self.chunk.ids)
        if prepared.obstacle or not self.eps:
            reason = (
                f"No gradient flows ({prepared.obstacle})." if prepared.obstacle else "eps is 0."
            )
            yield from (Check(name, "not run", reason, USE_AUTO) for name in ATTACK_CHECKS)
            return
        one_step, rising, unbounded, doubled, black_box = ATTACK_CHECKS
        radii = sorted({*self.settings.radii, *(self.eps / share for share in (8, 4, 2))})
        fgsm = self._survivors(attack_settings("fgsm"), *radii)
        white = self._survivors(attack, self.eps)[-1]
        yield self._compare(one_step, white, fgsm[-1], "FGSM")

        curve = rising_accuracy(radii, list(fgsm / total), self.settings.norm, total)
        failed = curve.status == "fail" and self._gross(fgsm - np.minimum.accumulate(fgsm))
        yield verdict(
            rising,
            failed,
            f"Under FGSM: {curve.evidence}"
            if failed
            else f"FGSM leaves {', '.join(map(str, fgsm))} of {total} as eps grows.",
            USE_AUTO,
        )

        diameter = self.norm.diameter(prepared.images)
        endless = attack_settings({"name": "pgd", "steps": UNBOUNDED_STEPS})
        left = self._survivors(endless, diameter)[-1]
        evidence = f"PGD with no bound on the perturbation leaves {left} of {total} images."
        yield verdict(unbounded, left > 0, evidence, USE_AUTO)

        longer = self._survivors(attack | {"steps": 2 * attack["steps"]}, self.eps)[-1]
        yield self._compare(doubled, white, longer, "twice as many")
        square = attack_settings({"name": "square", "steps": BLACK_BOX_QUERIES})
        black = self._survivors(square, self.eps)[-1]
        yield self._compare(black_box, white, black, f"Square with {BLACK_BOX_QUERIES} queries")
        yield from schedule_checks(attack, self.eps)

    def _survivors(self, attack: dict[str, Any], *radii: float) -> np.ndarray:
        plan = plan_for(attack, self.norm, self.prepared.model)
        precision = self.prepared.precision(self.settings.precision, plan, self.norm, radii)
        engine = self.prepared.engine(plan, attack, precision)
        sweep = Sweep(engine, self.chunk, radii, early_stop=attack["early_stop"])
        return sweep.complete(plan).correct.sum(0)

    def _compare(self, name: str, own: int, other: int, rival: str) -> Check:
        evidence = (
            f"Of {len(self.chunk.ids)} images, {self.title} leaves {own}, and {rival} {other}."
        )
        return verdict(name, self._gross(np.array(own - other)), evidence, USE_AUTO)

    def _gross(self, excess: np.ndarray) -> bool:
        """More than the tolerance allows, by more than the subset's chance explains."""
        most = int(excess.max())
        return most > 0 and bdtrc(most - 1, len(self.chunk.ids), TOLERANCE) < SIGNIFICANCE
