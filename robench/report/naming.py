"""Short names, with whatever tells namesakes apart."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from robench.report.curves import attack_key, grouped, model_key, outdated, radii_of
from robench.spec.radii import radius_labels
from robench.store import Manifest, Run

DERIVED = ("relative_step", "state")  # as are the hashes: the user never typed them


def model_labels(manifests: Sequence[Manifest]) -> dict[tuple[str, str, str], str]:
    """By `model_key`."""
    models = {model_key(one.model): (one.model, one.variant) for one in manifests}
    scored = {key[:2] for key in models}
    for source in filter(None, (one.source for one in manifests)):
        models |= {} if model_key(source)[:2] in scored else {model_key(source): (source, "")}
    labels = {}
    for keys in grouped(models, lambda key: key[0]):
        same = [models[key] for key in keys]
        places = _endings([PurePath(model.get("place") or "") for model, _ in same])
        details = _first_that_differ(
            [", ".join(f"{k}={v}" for k, v in model.get("tags", {}).items()) for model, _ in same],
            [place.removesuffix(PurePath(place).suffix) for place in places],
            [variant for _, variant in same],
            [model["hash"][:8] for model, _ in same],
        )
        for key, detail in zip(keys, details, strict=True):
            labels[key] = detail if detail.endswith(f"/{key[0]}") else _detailed(key[0], [detail])
    return labels


def data_labels(manifests: Sequence[Manifest]) -> dict[str, str]:
    """By the hash of the images."""
    sets = {one.data["hash"]: one.data for one in sorted(manifests, key=lambda one: one.created)}
    labels = {}
    for same in grouped(sets.values(), lambda data: data.get("title") or data["name"]):
        name = same[0].get("title") or same[0]["name"]
        places = _endings([PurePath(data.get("place") or data.get("path") or "") for data in same])
        facts = [{"split": data.get("split"), "n": data["n"]} for data in same]
        settings = [
            {k: v for k, v in data.items() if k not in ("hash", "path", "place")} for data in same
        ]
        details = _first_that_differ(
            places,
            [", ".join(_differences(one, facts)) for one in facts],
            [", ".join(_differences(one, settings)) for one in settings],
            [data["hash"][:8] for data in same],
        )
        for data, detail in zip(same, details, strict=True):
            repeats_name = f"/{name}" in detail
            labels[data["hash"]] = detail if repeats_name else _detailed(name, [detail])
    return labels


def attack_labels(runs: Sequence[Run]) -> list[str]:
    """For runs on the same images in one norm."""
    labels = {}
    for same in grouped(runs, lambda run: (run.manifest.attack["name"], not run.manifest.source)):
        settings = {attack_key(run.manifest): _settings(run.manifest) for run in same}
        for key, own in settings.items():
            tests = [run for run in same if attack_key(run.manifest) == key]
            details = _differences(own, list(settings.values()))
            for repeats in grouped(tests, lambda run: model_key(run.manifest.model)):
                circumstances = list(map(_circumstances, repeats))
                for run, facts in zip(repeats, circumstances, strict=True):
                    more = _differences(facts, circumstances)
                    labels[id(run)] = _detailed(run.manifest.attack["name"], details + more)
    # What is left is the user's own code in several versions.
    for same in grouped(runs, lambda run: (labels[id(run)], str(run.manifest.source))):
        versions = list(dict.fromkeys(attack_key(run.manifest) for run in same))
        for run in same if len(versions) > 1 else []:
            labels[id(run)] += f" #{versions.index(attack_key(run.manifest)) + 1}"
    return [labels[id(run)] for run in runs]


def with_target(label: str, manifest: Manifest) -> str:
    """Accuracy under a targeted attack flatters a model, so the reader is always told."""
    if manifest.target == "none" or f"target={manifest.target}" in label:
        return label
    return f"{label} (target={manifest.target})"


def length(value: float, norm: str) -> str:
    return radius_labels([value], norm)[0]


def typed_settings(manifest: Manifest) -> dict[str, Any]:
    """The attack's settings that a user can type, as they would."""
    given = manifest.attack | manifest.attack.get("args", {})
    settings = {
        key: value
        for key, value in given.items()
        if key not in (*DERIVED, "name", "args") and not key.endswith("_hash")
    }
    if isinstance(settings.get("step_size"), float):
        settings["step_size"] = length(settings["step_size"], manifest.norm)
    return settings


def _settings(manifest: Manifest) -> dict[str, Any]:
    return typed_settings(manifest) | {
        "seed": manifest.seed,
        "export": manifest.export,
        "target": None if manifest.target == "none" else manifest.target,
        "revision": manifest.revision if outdated(manifest) else None,
    }


def _circumstances(run: Run) -> dict[str, Any]:
    radii = ",".join(radius_labels(radii_of(run), run.manifest.norm))
    return {"precision": run.manifest.precision, "eps": radii}


def _endings(paths: list[PurePath]) -> list[str]:
    """The shortest last part of each path that no other path ends in."""

    def ending(parts: tuple[str, ...]) -> tuple[str, ...]:
        others = [path.parts for path in paths if path.parts != parts]
        tails = (parts[-size:] for size in range(1, len(parts)))
        return next((t for t in tails if all(one[-len(t) :] != t for one in others)), parts)

    return ["/".join(ending(path.parts)) for path in paths]


def _first_that_differ(*kinds: list[str]) -> list[str]:
    """For each item, its details of each kind in turn, as long as they tell it from others."""
    details: list[list[str]] = [[] for _ in kinds[0]]
    for kind in kinds:
        for same in grouped(range(len(kind)), lambda item: tuple(details[item])):
            for item in same if len({kind[item] for item in same}) > 1 else []:
                details[item].append(kind[item])
    return [", ".join(filter(None, own)) for own in details]


def _differences(own: dict[str, Any], others: list[dict[str, Any]]) -> list[str]:
    return [
        f"{key}={value}"
        for key, value in own.items()
        if value is not None and any(other.get(key) != value for other in others)
    ]


def _detailed(name: str, details: list[str]) -> str:
    return f"{name} ({', '.join(details)})" if any(details) else name
