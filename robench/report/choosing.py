"""What `report model=... attack=... eps=... x=...` chooses, and in which order."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product
from math import isclose
from pathlib import PurePath

from robench.report.curves import Curve
from robench.report.naming import as_number
from robench.report.study import RunGroup
from robench.spec.errors import RobenchError, unknown
from robench.spec.presets import preset, preset_names
from robench.spec.radii import exact, radius_labels, typed_length, unit_of


@dataclass(frozen=True)
class View:
    """An empty choice is everything."""

    models: Sequence[str] = ()
    attacks: Sequence[str] = ()
    eps: Sequence[object] = ()  # as on the command line
    tags: Mapping[str, Sequence[object]] = field(default_factory=dict)
    x: str | None = None  # a numeric tag or attack setting, in place of eps
    gallery: bool = True


def listed(text: str) -> list[str]:
    """`a,b` or `[a,b]`. A comma within parentheses is part of a name."""
    words = re.split(r",(?![^()]*\))", re.sub(r"^\[(.*)\]$", r"\1", text))
    return [word.strip() for word in words if word.strip()]


def choose(groups: list[RunGroup], view: View) -> list[RunGroup]:
    curves = [curve for group in groups for curve in group.curves]
    model = _ranks("model", view.models, curves, _model_names)
    attack = _ranks("attack", view.attacks, curves, _attack_names)
    tags = [
        _ranks(f"model.{key}", [str(as_number(one)) for one in values], curves, _tag(key))
        for key, values in view.tags.items()
    ]
    for value in view.eps:
        if not any(_radius(group, value) is not None for group in groups):
            known = {one for group in groups for one in radius_labels(group.radii, group.norm)}
            raise RobenchError(f"No run has eps={value}. Choose from: {', '.join(sorted(known))}.")
    chosen = []
    for group in groups:
        radii = [r for one in view.eps if (r := _radius(group, one)) is not None]
        group = (
            group.only(
                lambda curve: all(curve in ranks for ranks in (model, attack, *tags)),
                radii if view.eps else group.radii,
            )
            if view.eps or view.models or view.attacks or view.tags
            else group
        )
        if group.curves:
            by_model = {curve.model: rank for curve, rank in model.items()}
            by_attack = {curve.attack: rank for curve, rank in attack.items()}
            ordered = sorted(group.curves, key=lambda c: (by_attack[c.attack], by_model[c.model]))
            worst = sorted(group.worst, key=lambda curve: by_model[curve.model])
            chosen.append(replace(group, curves=ordered, worst=worst))
    if not chosen:
        raise RobenchError("No run has that model, attack and eps together. Choose more widely.")
    return chosen


def _ranks(
    setting: str, words: Sequence[str], curves: list[Curve], names: Callable[[Curve], list[str]]
) -> dict[Curve, int]:
    """For each curve that is chosen, the place of the first word that names it."""
    if not words:
        return dict.fromkeys(curves, 0)
    known = {curve: names(curve) for curve in curves}
    ranks: dict[Curve, int] = {}
    for rank, word in enumerate(words):
        stem = re.sub(r"\.(ya?ml|json)$", "", PurePath(word).name)
        for fits, kinds in product((str.__eq__, fnmatchcase), (slice(-1), slice(None))):
            # The last name is the most general, and counts only if no other fits.
            if found := [
                c for c in curves if any(fits(one, word) or one == stem for one in known[c][kinds])
            ]:
                break
        if not found:
            raise unknown(setting, word, {one[0] for one in known.values() if one})
        ranks = dict.fromkeys(found, rank) | ranks
    return ranks


def _model_names(curve: Curve) -> list[str]:
    model = curve.model
    words = [value for value in model.tags.values() if isinstance(value, str)]
    return [model.row, model.label, *words, model.name]


def _attack_names(curve: Curve) -> list[str]:
    """A preset's name stands for runs with exactly its settings."""
    attack = curve.manifest.attack
    presets = [
        name
        for name in preset_names("attack")
        if all(
            attack.get(k) == v
            for k, v in preset("attack", name).items()
            if k not in ("spec", "title")
        )
    ]
    return [curve.title, curve.attack, *presets, attack["name"]]


def _tag(key: str) -> Callable[[Curve], list[str]]:
    return lambda curve: [str(curve.model.tags[key])] if key in curve.model.tags else []


def _radius(group: RunGroup, value: object) -> float | None:
    """In the norm's usual unit or, failing that, on the [0,1] scale."""
    readings = typed_length(value, unit_of(group.norm)), float(exact(value))
    return next((r for one in readings for r in group.radii if isclose(r, one, rel_tol=1e-5)), None)
