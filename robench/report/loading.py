"""Finding the runs in output folders, and settling which of them are the same."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from robench.report.corruptions import Corruptions, is_corruption, tally
from robench.report.curves import grouped, model_key, subject
from robench.spec.errors import RobenchError
from robench.store import Manifest, Run, Store
from robench.store.identity import comparable, same_model, superseded
from robench.store.privacy import public
from robench.store.schema import as_table, breaks_in, records_of

AGREEMENT = 0.99  # of clean predictions; another device may move one or two


@dataclass
class _Found:
    store: Store
    stored: Manifest
    shown: Manifest  # with one name and one hash for each model
    retired: bool = False  # its images were made on a model that has been superseded


def load_runs(folders: Iterable[str | Path]) -> list[Run]:
    """The runs of these folders and of the stores below them, each once, without the superseded."""
    return load(folders)[0]


def load(folders: Iterable[str | Path]) -> tuple[list[Run], Corruptions]:
    """The attacks' runs, and apart from them what the runs on corrupted images add up to."""
    if not (found := [one for store in stores_in(folders) for one in _current(store)]):
        raise RobenchError("There are no runs to report. Give the folder that an evaluation wrote.")
    _unify_hashes(found)
    corruptions = tally(
        (one.shown, partial(one.store.run, one.stored)) for one in found if is_corruption(one.shown)
    )
    found = [one for one in found if not is_corruption(one.shown)]
    tests = grouped((one for one in found if not one.retired), lambda one: repeat_key(one.shown))
    runs = [run for same in tests for run in _opened(same)]
    for old in (one for one in found if one.retired):
        for heir in [run for run in runs if subject(run.manifest) == subject(old.shown)][:1]:
            heir.other_breaks.append(breaks_in(old.store.run(old.stored).records))
    return runs, corruptions


def repeat_key(manifest: Manifest) -> tuple[object, ...]:
    """Equal for runs that differ at most in their folder, radii, format or attack's revision."""
    source = manifest.source and (manifest.source["name"], manifest.source["hash"])
    threat = (manifest.norm, manifest.target, manifest.seed, manifest.precision, manifest.export)
    return model_key(manifest.model), source, manifest.data["hash"], manifest.settings_hash, threat


def stores_in(folders: Iterable[str | Path]) -> list[Store]:
    stores: dict[Path, Store] = {}
    for folder in folders:
        if not (below := {path.resolve(): Store(path) for path in _walk(Store(folder).folder)}):
            raise RobenchError(
                f"There are no runs in {folder}. Give the folder that an evaluation wrote "
                "(its out=), or one above it."
            )
        stores |= below
    return list(stores.values())


def _walk(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, children, _ in os.walk(folder, followlinks=True):
        if (place := Path(parent).resolve()) in visited:  # links may form a loop
            children.clear()
        elif any(place.glob("runs/*/manifest.json")):
            children[:] = set(children) - {"runs", "records", "export"}
            yield Path(parent)
        visited.add(place)
        children.sort()


def _current(store: Store) -> list[_Found]:
    found = [_Found(store, one, one) for one in store.manifests()]
    newest_first = [one.stored for one in found[::-1] if one.stored.model.get("origin")]
    for old in (one for one in found if one.stored.format_version == 1):
        shown = public(old.stored)
        alike = (one for one in newest_first if _same_files(shown.model, one.model))
        again = (one for one in alike if _same_predictions(store, old.stored, one))
        old.shown = replace(shown, model=next(again, shown).model)
    gone = set(map(id, superseded([one.shown for one in found])))
    kept = [one for one in found if id(one.shown) not in gone]
    stale = {one.stored.model["hash"] for one in found} - {one.stored.model["hash"] for one in kept}
    latest = {one.model["origin"]: one.model for one in newest_first[::-1]}
    for one in kept:
        model = latest.get(one.shown.model.get("origin"), {})
        renamed = one.shown.model | {key: model[key] for key in ("name", "tags") if key in model}
        one.shown = replace(one.shown, model=renamed)
        one.retired = bool(one.shown.source and one.shown.source["hash"] in stale)
    return kept


def _same_files(old: dict[str, Any], new: dict[str, Any]) -> bool:
    alike = all(old.get(key) == new.get(key) for key in ("name", "weights_hash"))
    return alike and all(new["card"].get(key) == one for key, one in old.get("card", {}).items())


def _same_predictions(store: Store, old: Manifest, new: Manifest) -> bool:
    """Format 1 has no probe, so the predictions on the images that both met stand in for it."""
    seen = (store.run(run).records.groupby("image_hash")["clean_prediction"] for run in (old, new))
    before, after = next(seen).first().align(next(seen).first(), join="inner")
    return bool((before == after).sum() >= AGREEMENT * len(before))


def _unify_hashes(found: list[_Found]) -> None:
    """Give each model the hash of its latest run, also where it is the source of a transfer."""
    models: list[dict[str, Any]] = []
    hashes: dict[str, str] = {}
    for one in sorted(found, key=lambda one: one.shown.created, reverse=True):
        model = one.shown.model
        if model["hash"] not in hashes:
            hashes[model["hash"]] = next((m for m in models if _one(m, model)), model)["hash"]
            models += [model] if hashes[model["hash"]] == model["hash"] else []
        hashes.setdefault(one.stored.model["hash"], hashes[model["hash"]])
    for one in found:
        model, source = one.shown.model, one.shown.source
        source = source and source | {"hash": hashes.get(source["hash"], source["hash"])}
        one.shown = replace(one.shown, model=model | {"hash": hashes[model["hash"]]}, source=source)


def _one(a: dict[str, Any], b: dict[str, Any]) -> bool:
    """Probes of two shapes prove nothing, but then neither do the runs share an image."""
    unchanged = all(a.get(key) and a[key] == b.get(key) for key in ("origin", "content_hash"))
    return same_model(a, b) or (unchanged and not comparable(a, b))


def _opened(repeats: list[_Found]) -> list[Run]:
    """Each radius once, from the latest revision that has it. Of the rest, the breaks count."""
    repeats = sorted(repeats, key=lambda one: one.shown.created, reverse=True)
    images = repeats[0].store.images(repeats[0].stored)
    checklist = [check for one in repeats for check in one.store.checklist(one.stored)]
    runs: list[Run] = []
    for same in grouped(repeats, lambda one: one.shown.revision):
        parts = [one.store.records(one.stored, images) for one in same]
        records = parts[0] if len(parts) == 1 else records_of(images, map(as_table, parts))
        failed = [check for one in same for check in one.shown.checks if check.status == "fail"]
        checks = list(dict.fromkeys(same[0].shown.checks + failed))
        examples = same[0].store.examples(same[0].stored, images)
        counts = records["eps"].value_counts()
        complete = set(counts.index[counts == len(images)])
        # Apart, so that an unfinished radius takes no image away from the finished ones.
        unfinished = {eps for one in same for eps in one.shown.eps} - complete
        taken = {eps for run in runs for eps in run.manifest.eps}
        for radii in filter(None, (complete - taken, unfinished - taken)):
            manifest = replace(same[0].shown, eps=sorted(radii), checks=checks)
            own = records if radii >= {*counts.index} else records[records["eps"].isin(radii)]
            run = Run.assemble(manifest, own, examples)
            runs.append(replace(run, checklist=checklist))
        if taken or len(records) > len(runs[0].records):
            runs[0].other_breaks.append(breaks_in(records))
    return runs
