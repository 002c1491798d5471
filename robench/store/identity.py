"""Whether two stored models are one and the same."""

from typing import Any

import numpy as np

ROUNDING = 1e-3  # as a share of the logits' spread; float32 on another device stays well below it


def same_behaviour(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Of two manifests' `model["probe"]`: an input `shape`, and `logits` for each probe image."""
    first, second = (np.array(probe["logits"], float) for probe in (one, other))
    if one["shape"] != other["shape"] or first.shape != second.shape:
        return False
    return np.allclose(
        first, second, 1e-5, ROUNDING * np.nan_to_num(first).std(1, keepdims=True), True
    )
