"""The full checklist for gradient masking (Athalye et al., 2018; Carlini et al., 2019)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from robench.attacks.plans import plan_for
from robench.diagnostics.masking import GIVE_SURROGATE, GRADIENT_TEST, SURVIVORS, MaskingWatch
from robench.diagnostics.preflight import spread_sample
from robench.diagnostics.quick import USE_AUTO, model_checks, schedule_checks, verdict
from robench.engine.chunk import Chunk
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.engine.verdicts import VerdictGrid
from robench.report import rising_accuracy
from robench.report.flags import TOLERANCE
from robench.spec.attack import attack_settings, attack_specs
from robench.spec.settings import Settings
from robench.store import Check
from robench.threats.norms import NORMS

DEFAULT_IMAGES = 256
MOST_IMAGES = 2000
SIGNIFICANCE = 0.02
BLACK_BOX_QUERIES = 1000
UNBOUNDED_STEPS = 100
ONE_STEP, RISING, UNBOUNDED, DOUBLED, BLACK_BOX = ATTACK_CHECKS = (
    "iterative against one step",
    "accuracy rises with eps",
    "unbounded attack",
    "doubled steps",
    "black-box against white-box",
)


def checklist(pair: ModelOnData, prepared: PreparedModel, settings: Settings) -> list[Check]:
    size = min(pair.images.description["limit"] or DEFAULT_IMAGES, MOST_IMAGES)
    trials = _Trials(prepared, spread_sample(pair, size).to(prepared.device), settings)
    return [_with_command(one, settings) for one in trials.checks()]


def _with_command(found: Check, settings: Settings) -> Check:
    """Where the remedy is another attack, spell out the whole command."""
    if not (settings.command and found.next.startswith(USE_AUTO)):
        return found
    return replace(found, next=f"{settings.command} {found.next}")


def _some(chunk: Chunk, chosen: np.ndarray) -> Chunk:
    at = np.flatnonzero(chosen)[: SURVIVORS[1]].tolist()
    columns = chunk.pixels[at], chunk.labels[at], chunk.keys[at]
    return Chunk([chunk.ids[one] for one in at], *columns, dtype=chunk.dtype)


class _Trials:
    def __init__(self, prepared: PreparedModel, chunk: Chunk, settings: Settings) -> None:
        self.prepared, self.chunk, self.settings = prepared, chunk, settings
        self.norm, self.eps = NORMS[settings.norm], settings.radii[-1]
        tested = [attack for attack in settings.attacks if self._climbs(attack)]
        usual = attack_settings("bim" if self._suits("bim") else "auto")
        self.attack = tested[0] if tested else usual
        self.watch = self._watch(self.attack)
        self.title = self.attack["name"]
        self.title += f" with {self.attack['steps']} steps" if "steps" in self.attack else ""
        self.remedy = GIVE_SURROGATE if self.watch.adaptive else USE_AUTO

    def checks(self) -> list[Check]:
        found, prepared = model_checks(self.prepared), self.prepared
        if not self.eps or (prepared.obstacle and not self.watch.adaptive):
            reason = f"No gradient flows ({prepared.obstacle})." if self.eps else "eps is 0."
            names = (GRADIENT_TEST, *ATTACK_CHECKS)
            return [*found, *(Check(name, "not run", reason, USE_AUTO) for name in names)]
        grid = self._attacked(self.attack, self.eps)
        if self.watch.adaptive:
            records = grid.records(self.chunk.ids, np.arange(len(self.chunk.ids)))
            found = self.watch.of_adaptive_attack(records, found)["checks"]
            found = [replace(one, attack=self.attack["name"]) for one in found]
        else:
            found.append(self.watch.tested(_some(self.chunk, grid.correct[:, -1]), self.eps)[0])
        tested = {"eps": self.eps, "images": len(self.chunk.ids), "attack": self.attack["name"]}
        return found + [replace(one, **tested) for one in self._compared(grid.correct.sum())]

    def _compared(self, left: int) -> Iterator[Check]:
        attack, total = self.attack, len(self.chunk.ids)
        yield from self._against_one_step(left)

        endless, name = attack_settings({"name": "pgd", "steps": UNBOUNDED_STEPS}), "PGD"
        if self.watch.adaptive or not self._suits("pgd"):
            endless, name = attack, self.title
        unbroken = self._survivors(endless, self.norm.diameter(self.prepared.images))[-1]
        evidence = f"{name} with no bound on the perturbation leaves {unbroken} of {total} images."
        yield verdict(UNBOUNDED, unbroken > 0, evidence, self.remedy)

        if "steps" in attack:
            longer = self._survivors(attack | {"steps": 2 * attack["steps"]}, self.eps)[-1]
            yield self._compare(DOUBLED, left, longer, "twice as many")
        else:
            yield Check(DOUBLED, "not run", f"{self.title} sets its own steps for each image.")
        if self._suits("square"):
            square = attack_settings({"name": "square", "steps": BLACK_BOX_QUERIES})
            black = self._survivors(square, self.eps)[-1]
            yield self._compare(BLACK_BOX, left, black, f"Square with {BLACK_BOX_QUERIES} queries")
        else:
            yield Check(BLACK_BOX, "not run", f"Square does not suit norm={self.norm.name}.")
        yield from schedule_checks(attack, self.eps)

    def _against_one_step(self, left: int) -> Iterator[Check]:
        if self.prepared.obstacle or not self._suits("fgsm"):
            reason = "FGSM needs a gradient, and a norm that it suits."
            yield from (Check(name, "not run", reason) for name in (ONE_STEP, RISING))
            return
        radii = sorted({*self.settings.radii, *(self.eps / share for share in (8, 4, 2))})
        fgsm, total = self._survivors(attack_settings("fgsm"), *radii), len(self.chunk.ids)
        yield self._compare(ONE_STEP, left, fgsm[-1], "FGSM")
        curve = rising_accuracy(radii, list(fgsm / total), self.settings.norm, total)
        if not (curve.status == "fail" and self._gross(fgsm - np.minimum.accumulate(fgsm))):
            counts = ", ".join(map(str, fgsm))
            yield Check(RISING, "pass", f"FGSM leaves {counts} of {total} as eps grows.")
        elif self.watch.adaptive and left <= fgsm.min():
            yield Check(RISING, "bypassed", f"Under FGSM: {curve.evidence}")
        else:
            yield Check(RISING, "fail", f"Under FGSM: {curve.evidence}", self.remedy)

    def _climbs(self, attack: dict[str, Any]) -> bool:
        """Whether it takes several steps along gradients inside the ball, or finds its own way."""
        plan = plan_for(attack, self.norm, self.prepared.model)
        guides = [stage.guide for stage in plan.stages]
        return plan.adaptive or ("steps" in attack and all(guides))

    def _suits(self, name: str) -> bool:
        return self.norm.name in (attack_specs()[name].norms or ())

    def _watch(self, attack: dict[str, Any]) -> MaskingWatch:
        plan = plan_for(attack, self.norm, self.prepared.model)
        return MaskingWatch(self.prepared, plan, self.settings)

    def _attacked(self, attack: dict[str, Any], *radii: float) -> VerdictGrid:
        plan = plan_for(attack, self.norm, self.prepared.model)
        precision = self.prepared.precision(self.settings.precision, plan, self.norm, radii)
        engine = self.prepared.engine(plan, attack, precision)
        watch = self.watch if attack is self.attack else self._watch(attack)
        sweep = watch.sweep_class(engine, self.chunk, radii, early_stop=attack["early_stop"])
        return sweep.complete(plan)

    def _survivors(self, attack: dict[str, Any], *radii: float) -> np.ndarray:
        return self._attacked(attack, *radii).correct.sum(0)

    def _compare(self, name: str, own: int, other: int, rival: str) -> Check:
        evidence = (
            f"Of {len(self.chunk.ids)} images, {self.title} leaves {own}, and {rival} {other}."
        )
        return verdict(name, self._gross(np.array(own - other)), evidence, self.remedy)

    def _gross(self, excess: np.ndarray) -> bool:
        """More than the tolerance allows, by more than the subset's chance explains."""
        most = int(excess.max())
        return most > 0 and bdtrc(most - 1, len(self.chunk.ids), TOLERANCE) < SIGNIFICANCE
