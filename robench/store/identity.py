"""Whether two stored models are one and the same, and which has replaced which."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robench.store.schema import Manifest

ROUNDING = 1e-3  # as a share of the logits' spread; float32 on another device stays well below it


def same_behaviour(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Of two manifests' `model["probe"]`: an input `shape`, and `logits` for each probe image."""
    first, second = (np.array(probe["logits"], float) for probe in (one, other))
    if one["shape"] != other["shape"] or first.shape != second.shape:
        return False
    return np.allclose(
        first, second, 1e-5, ROUNDING * np.nan_to_num(first).std(1, keepdims=True), True
    )


def same_model(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Of two manifests' `model`. Another folder or device may have given it another hash."""
    return one["hash"] == other["hash"] or (
        one.get("content_hash") == other.get("content_hash")
        and comparable(one, other)
        and same_behaviour(one["probe"], other["probe"])
    )


def superseded(manifests: Sequence[Manifest]) -> list[Manifest]:
    """Those of one folder, oldest first, whose model's own weights or code have changed since."""
    versions: dict[object, list[dict[str, Any]]] = {}
    for one in manifests:
        versions.setdefault(one.model.get("origin") or None, []).append(one.model)
        versions.setdefault((one.model["name"], one.command), []).append(one.model)

    def changed(manifest: Manifest) -> bool:
        own = manifest.model
        if not own.get("origin"):
            if manifest.format_version > 1 or not manifest.command:
                return False
            # In format 1, only the same command typed again shows that it was the same checkpoint.
            again = versions[own["name"], manifest.command]
            if later := [one for one in again if one.get("origin")]:
                return all(one["weights_hash"] != own["weights_hash"] for one in later)
            return again[-1]["hash"] != own["hash"]
        history = versions[own["origin"]]
        latest = next((one for one in history[::-1] if comparable(own, one)), own)
        same_content = own["content_hash"] == history[-1]["content_hash"]
        return not (same_content and same_model(own, latest))

    return [one for one in manifests if changed(one)]


def comparable(one: dict[str, Any], other: dict[str, Any]) -> bool:
    probes = one.get("probe"), other.get("probe")
    return all(probes) and one["probe"]["shape"] == other["probe"]["shape"]
