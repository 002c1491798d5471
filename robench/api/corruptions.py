"""Accuracy under common corruptions."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from robench.report import refresh_report
from robench.report.corruptions import FILES, Corruptions, tally
from robench.report.terminal import as_text
from robench.run.corruptions import run_corruptions
from robench.spec.corruptions import checked_corruptions
from robench.spec.settings import Settings, checked_settings
from robench.store import refuse_foreign


@dataclass(frozen=True, eq=False, repr=False)
class CorruptionResult(Corruptions):
    """`summary` and `means` are DataFrames, and `plot()` gives the figure."""

    notes: list[str]
    leader: bool

    def __repr__(self) -> str:
        return as_text(self.tables(), self.notes)


def corruptions(
    model: Any,
    data: Any = "sample",
    corruption: Any = None,
    severity: Any = None,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> CorruptionResult:
    """Accuracy under the 15 common corruptions at five severities, or under those named.

    `model` and `data` are as for `evaluate`. `cifar10c`, `cifar100c` and `imagenetc` are read from
    the published files; the corruptions of any other data are generated. The other settings are
    `device`, `batch_size`, `seed`, `preflight`, `tags` and `sharded`.
    """
    checked = checked_settings(attack="fgsm", eps=0, **settings)
    result = corruptions_with(model, data, checked, out, corruption, severity, progress)
    if result.leader and out is not None:
        refresh_report([out], out)
    return result


def corruptions_with(
    model: Any,
    data: Any,
    settings: Settings,
    out: str | Path | None,
    corruption: Any = None,
    severity: Any = None,
    progress: bool = True,
) -> CorruptionResult:
    """Stores the records, and leaves the report to the caller."""
    wanted = checked_corruptions(corruption, severity)
    if out is not None:
        refuse_foreign(out, FILES)
    execution, manifests = run_corruptions(model, data, wanted, settings, out, progress)
    counts = tally((one, partial(execution.store.run, one)) for one in manifests).counts
    notes = [*execution.notes, *(pair.images.note for pair in execution.models)]
    return CorruptionResult(counts, list(dict.fromkeys(filter(None, notes))), execution.leader)
