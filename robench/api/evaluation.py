"""Accuracy under attack, or under images that were made elsewhere."""

import sys
from pathlib import Path
from typing import Any

from robench.api.result import Result
from robench.report import refresh_report
from robench.run.adoption import adopted
from robench.run.execution import Execution, run_evaluation
from robench.run.scoring import run_scoring
from robench.spec.settings import checked_settings


def evaluate(
    model: Any,
    data: Any = "sample",
    attack: Any = "bim",
    eps: Any = None,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Accuracy under attack at each radius in `eps`, which is on the [0,1] scale.

    `model` is a name, a card, an `nn.Module` on [0,1] input, or a list or dict of those. `data` is
    a name, a mapping of settings, (images, labels), a `Dataset` or a `DataLoader`. `attack` is a
    name, a mapping such as `{"name": "pgd", "steps": 40}`, a function, or a list of those.

    The other settings are the command line's: `norm`, `target`, `device`, `precision`,
    `batch_size`, `seed`, `preflight`, `escalate`, `transfer`, `export` and `gallery`. `tags` label
    the models, and `sharded` splits the work over the ranks of a torchrun job, which must all
    call. Nothing is written without `out`.
    """
    checked = checked_settings(**adopted(attack, eps, settings))
    return _reported(run_evaluation(model, data, checked, out, progress), out)


def score(
    model: Any,
    data: Any,
    adversarial: Any,
    eps: Any = 8 / 255,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """As `evaluate`, with given images in place of an attack.

    `adversarial` is a tensor or array file in the data's order, a folder of files named by image
    id, or an export's folder, which brings its own radii, norm, target and seed.
    """
    checked = checked_settings(attack="bim", eps=eps, **settings)
    return _reported(run_scoring(model, data, adversarial, checked, out, progress), out)


def result_of(execution: Execution) -> Result:
    result = Result([one for job in execution.jobs for one in job.stored_runs], execution.leader)
    result.notes += dict.fromkeys(execution.notes)
    return result


def _reported(execution: Execution, out: str | Path | None) -> Result:
    if execution.leader and out is not None:
        refresh_report([out], out)
        for note in dict.fromkeys(execution.notes) if execution.progress else []:
            print(note, file=sys.stderr)
    return result_of(execution)
