"""Signs of false robustness that a handful of images reveal. They run in every evaluation."""

from dataclasses import replace
from typing import Any

import torch

from robench.engine.prepared import PreparedModel
from robench.search.model import gradients_fail
from robench.store import Check
from robench.threats.goal import gives_probabilities, goal_gap

USE_AUTO = "attack=auto"
UNTRAINED = "untrained or collapsed model"
SATURATED_MARGIN = 104  # from here on, float32's softmax gives the other classes exactly 0


def verdict(name: str, failed: object, evidence: str, remedy: str) -> Check:
    return Check(name, "fail" if failed else "pass", evidence, remedy if failed else "")


def model_checks(prepared: PreparedModel) -> list[Check]:
    """From the model's logits on some images, and the gradients that attacks get there."""
    judge, logits, answer = prepared.judge, prepared.logits, prepared.probe.truth
    if prepared.untrained:  # its gradients are beside the point
        return [Check(UNTRAINED, "fail", prepared.untrained, this_run_only=True)]
    total, broken = len(logits), int((~answer["finite"]).sum())
    flat = int((answer["finite"] & ~answer["steep"]).sum())
    margins = goal_gap(logits, {"label": logits.argmax(1)})
    saturated = int((margins > SATURATED_MARGIN).sum())
    probabilities, randomised = gives_probabilities(logits), judge.draws > 1
    return [
        verdict(
            "zero or NaN gradients",
            gradients_fail(answer),
            f"Of {total} images, {flat} have a zero gradient and {broken} one that is not finite.",
            f"{USE_AUTO}, or give the model's card a surrogate",
        ),
        verdict(
            "saturated softmax",
            2 * saturated > total,
            f"On {saturated} of {total} images the top logit leads by over {SATURATED_MARGIN}, "
            "where the usual cross-entropy has no gradient.",
            f"{USE_AUTO}, and look for a scale on the logits or a mistake in mean and std",
        ),
        verdict(
            "softmax output",
            probabilities,
            "The outputs are probabilities, not logits." if probabilities else "They are logits.",
            f"remove the model's final softmax, or use {USE_AUTO}",
        ),
        verdict(
            "randomness",
            randomised,
            "The logits change between passes, so each verdict is a vote of fresh draws."
            if randomised
            else "Repeated passes gave the same logits.",
            f"{USE_AUTO} attack.eot=20",
        ),
    ]


def schedule_checks(attack: dict[str, Any], largest_radius: float) -> list[Check]:
    if not attack.get("step_size"):
        return []
    share = attack["steps"] * attack["step_size"] / (largest_radius or torch.inf)
    return [
        replace(
            verdict(
                "steps reach eps",
                0 < share < 0.999,
                f"{attack['steps']} steps cover {share:.0%} of the largest radius.",
                "more attack.steps, or attack.step_size=null",
            ),
            this_run_only=True,
        )
    ]
