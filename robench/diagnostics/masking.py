"""Tests the gradients that a job's survivors have withstood, and says what was found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from robench.attacks.auto import descent
from robench.attacks.base import Plan
from robench.diagnostics import findings
from robench.diagnostics.gradients import QUICK, Diagnosis, diagnose, scale_of
from robench.diagnostics.quick import USE_AUTO, verdict
from robench.diagnostics.routed import VIA, Diagnoses, RoutedSweep, sweep_class
from robench.engine.chunk import Chunk
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.runtime.generators import seeded
from robench.runtime.rows import take
from robench.spec.settings import Settings
from robench.store import Check
from robench.threats.norms import NORMS

GRADIENT_TEST = "gradients at the scale of eps"
SURVIVORS = (4, 16)  # enough to test a radius by, and the most that are read
CONTEST_STEPS = 10
GIVE_SURROGATE = "give the model's card a surrogate, or write an attack for this defence"


def concluded(checks: Sequence[Check]) -> bool:
    """Whether these are the checks of a run that has come to its end."""
    return any(check.name == GRADIENT_TEST for check in checks)


class MaskingWatch:
    def __init__(self, prepared: PreparedModel, plan: Plan, settings: Settings) -> None:
        self.prepared, self.adaptive, self.norm = prepared, plan.adaptive, NORMS[settings.norm]
        self.diagnoses = Diagnoses(prepared, self.norm)
        self.sweep_class = sweep_class(self.diagnoses, plan)

    def findings(
        self, pair: ModelOnData, records: pd.DataFrame, checks: list[Check]
    ) -> dict[str, Any]:
        """The manifest's `checks` and `masking`, from the records, as those outlast a kill."""
        if self.prepared.untrained:
            return {"checks": [*checks, replace(_NOT_NEEDED, evidence="The model is untrained.")]}
        if self.adaptive:
            return self.of_adaptive_attack(records, checks)
        standing = _standing(records)
        if standing.empty:
            return {"checks": [*checks, _NOT_NEEDED], "masking": []}
        counts = standing["eps"].value_counts()
        eps = float(counts.index[counts >= min(SURVIVORS[0], counts.max())].max())
        hashes = standing.loc[standing["eps"] == eps, "image_hash"]
        positions = np.flatnonzero(pair.identities["image_hash"].isin(hashes))
        # By hash, which spreads them over data that is sorted by class.
        order = pair.identities["image_hash"].to_numpy()[positions].argsort()
        chunk, _ = pair.read(positions[order[: SURVIVORS[1]]].tolist())
        check, said = self.tested(chunk.to(self.prepared.device), eps)
        return {"checks": [*checks, check], "masking": said}

    def tested(self, survivors: Chunk, eps: float) -> tuple[Check, list[str]]:
        """The check, and the sentences on where the gradient fails."""
        if not survivors.ids:
            return _NOT_NEEDED, []
        scale = scale_of(eps, self.norm, self.prepared.images)
        found = diagnose(self.prepared, survivors, scale, QUICK)
        evidence, failed = findings.evidence(found), not found.sound
        if found.routes and not failed and (fallen := self._fall_to_routes(found, survivors, eps)):
            failed = True
            evidence += (
                f" But {fallen} of {len(survivors.ids)} images that withstand it fall to the same "
                "attack along another route."
            )
        check = verdict(GRADIENT_TEST, failed, evidence, USE_AUTO)
        return replace(check, eps=eps, images=found.images), findings.where(found) * failed

    def _fall_to_routes(self, found: Diagnosis, survivors: Chunk, eps: float) -> int:
        """A route counts against the model's own gradient only by what the judge confirms."""
        prepared = self.prepared
        attack = descent(self.norm, CONTEST_STEPS)
        with seeded(0, prepared.device):
            engine = prepared.plain_engine(prepared.batch_size)
            sweep = RoutedSweep(self.diagnoses, engine, survivors, (eps,))
            radius = torch.full((len(survivors.ids),), eps, dtype=torch.float64)
            jobs = {"image": sweep.everyone, "eps": radius}
            for way in (found.own, *found.routes):
                with sweep.along(way, jobs):
                    sweep.run(attack, take(jobs, sweep.standing(jobs)), "contest")
        fallen = sum(VIA in stage for stage in sweep.grid.stage[:, 0])
        # One among many falls to any second try.
        return fallen * (fallen > 1 or not sweep.grid.correct.any())

    def of_adaptive_attack(self, records: pd.DataFrame, checks: list[Check]) -> dict[str, Any]:
        """As `findings`. A check stays failed only if the attack's own figure may be too high."""
        standing, routed = _standing(records), records[records["stage"].str.contains(VIA)]
        radii = sorted({*standing["eps"], *routed.groupby("image_hash")["eps"].min()})
        if not radii:
            return {"checks": [*_bypassed(checks), _NOT_NEEDED], "masking": []}
        largest = self.diagnoses.at(radii[-1])
        if largest.is_plain and routed.empty:
            radii = radii[-1:]
        found = {eps: self.diagnoses.at(eps) for eps in radii}
        left = {eps: found.get(eps, largest) for eps in standing["eps"].unique()}
        doubted = [eps for eps, one in left.items() if not (one.trusted or one.sound)]
        masked = [eps for eps, one in found.items() if not one.is_plain]
        eps = float(max(doubted or masked or radii))
        shown = found[eps]
        failed = bool(doubted or len(routed) or not shown.sound)
        evidence = findings.evidence(shown)
        if fallen := routed["image_hash"].nunique():
            evidence += f" Of the images that withstood it, {fallen:,} fell along another route."
        check = verdict(GRADIENT_TEST, failed, evidence, GIVE_SURROGATE)
        checks = [*checks, replace(check, eps=eps, images=shown.images)]
        said = findings.where(shown) * failed + findings.broken_by(routed)
        if doubted:
            return {"checks": checks, "masking": [*said, findings.FELL_BACK]}
        return {"checks": _bypassed(checks), "masking": said}


_NOT_NEEDED = Check(GRADIENT_TEST, "not run", "No image was left standing.", this_run_only=True)


def _standing(records: pd.DataFrame) -> pd.DataFrame:
    return records[records["correct"] & (records["eps"] > 0)]


def _bypassed(checks: list[Check]) -> list[Check]:
    return [
        replace(one, status="bypassed", next="")
        if one.status == "fail" and not one.this_run_only
        else one
        for one in checks
    ]
