"""Short names, with whatever tells namesakes apart."""

from collections.abc import Sequence
from typing import Any

from robench.report.curves import attack_key, radii_of
from robench.spec.radii import radius_labels
from robench.store import Manifest, Run

NORM_SYMBOLS = {"linf": "\N{SCRIPT SMALL L}∞", "l2": "\N{SCRIPT SMALL L}₂"}


def model_labels(manifests: Sequence[Manifest]) -> dict[tuple[str, str], str]:
    """By name and hash."""
    variants: dict[tuple[str, str], str] = {}
    for manifest in manifests:
        for model in filter(None, (manifest.model, manifest.source)):
            variants.setdefault((model["name"], model["hash"]), manifest.variant)
    labels = {}
    for (name, weights), variant in variants.items():
        others = [variants[key] for key in variants if key[0] == name and key[1] != weights]
        detail = variant if variant and variant not in others else weights[:8]
        labels[name, weights] = _detailed(name, [detail] if others else [])
    return labels


def data_labels(manifests: Sequence[Manifest]) -> dict[str, str]:
    """By the hash of the images."""
    sets = {manifest.data["hash"]: manifest.data for manifest in manifests}
    labels = {}
    for key, data in sets.items():
        namesakes = [other for other in sets.values() if other["name"] == data["name"]]
        facts = [{k: one.get(k) for k in ("split", "source", "n")} for one in namesakes]
        own = facts[namesakes.index(data)]
        details = _differences(own, facts) + ([key[:8]] if facts.count(own) > 1 else [])
        labels[key] = _detailed(data["name"], details)
    return labels


def attack_labels(runs: Sequence[Run]) -> list[str]:
    """For runs on the same images in one norm."""
    labels = []
    for run in runs:
        own = run.manifest
        namesakes = [
            other
            for other in runs
            if other.manifest.attack["name"] == own.attack["name"]
            and bool(other.manifest.source) == bool(own.source)
        ]
        details = _differences(_settings(own), [_settings(one.manifest) for one in namesakes])
        repeats = [other for other in namesakes if _test(other.manifest) == _test(own)]
        if len(repeats) > 1:
            circumstances = list(map(_circumstances, repeats))
            details += _differences(_circumstances(run), circumstances)
            if circumstances.count(_circumstances(run)) > 1 and own.variant:
                details.append(own.variant)
        labels.append(_detailed(own.attack["name"], details))
    return labels


def with_target(label: str, manifest: Manifest) -> str:
    """Accuracy under a targeted attack flatters a model, so the reader is always told."""
    if manifest.target == "none" or f"target={manifest.target}" in label:
        return label
    return f"{label} (target={manifest.target})"


def length(value: float, norm: str) -> str:
    return radius_labels([value], norm)[0]


def _settings(manifest: Manifest) -> dict[str, Any]:
    settings: dict[str, Any] = manifest.attack | {"seed": manifest.seed, "export": manifest.export}
    if isinstance(settings.get("step_size"), float):
        settings["step_size"] = length(settings["step_size"], manifest.norm)
    return settings | {"target": None if manifest.target == "none" else manifest.target}


def _test(manifest: Manifest) -> tuple[str, ...]:
    return manifest.model["name"], manifest.model["hash"], attack_key(manifest)


def _circumstances(run: Run) -> dict[str, Any]:
    manifest = run.manifest
    radii = ",".join(radius_labels(radii_of(run), manifest.norm))
    return {"precision": manifest.precision, "eps": radii}


def _differences(own: dict[str, Any], others: list[dict[str, Any]]) -> list[str]:
    return [
        f"{key}={value}"
        for key, value in own.items()
        if value is not None and any(other.get(key) != value for other in others)
    ]


def _detailed(name: str, details: list[str]) -> str:
    return f"{name} ({', '.join(details)})" if details else name
