"""Finding the runs in output folders."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from robench.report.curves import radii_of
from robench.spec.errors import RobenchError
from robench.store import Run, Store


def load_runs(folders: Iterable[str | Path]) -> list[Run]:
    """The current runs of these folders and of the stores below them, each run once."""
    runs = []
    for folder in [Store(folder).folder for folder in folders]:
        stores = sorted({path.parents[2] for path in folder.glob("**/runs/*/manifest.json")})
        if not stores:
            raise RobenchError(
                f"There are no runs in {folder}. Give the folder that an evaluation wrote "
                "(its out=), or one above it."
            )
        runs += [
            store.run(one) for store in map(Store, stores) for one in store.current_manifests()
        ]
    if not runs:
        raise RobenchError("There are no runs to report. Give the folder that an evaluation wrote.")
    return _without_repeats(runs)


def _without_repeats(runs: list[Run]) -> list[Run]:
    copies: dict[tuple[object, ...], list[Run]] = {}
    for run in runs:
        key = (run.manifest.records_key, run.manifest.data["hash"], run.manifest.slot)
        copies.setdefault(key, []).append(run)
    return [run for same in copies.values() for run in _fullest(same)]


def _fullest(copies: list[Run]) -> list[Run]:
    """Drop each copy that another contains. Its failed checks stay, as do the fewest survivors."""
    copies = sorted(
        copies, key=lambda run: (run.missing, -len(radii_of(run)), run.records["correct"].sum())
    )
    kept: list[Run] = []
    for run in copies:
        if not any(set(radii_of(run)) <= set(radii_of(other)) for other in kept):
            kept.append(run)
    failed = [check for run in copies for check in run.manifest.checks if check.status == "fail"]
    checks = list(dict.fromkeys([*kept[0].manifest.checks, *failed]))
    return [replace(kept[0], manifest=replace(kept[0].manifest, checks=checks)), *kept[1:]]
