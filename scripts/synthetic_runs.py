"""Seeded, made-up runs for testing and timing reports. No model is involved."""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robench.spec.attack import spec_of
from robench.store import Manifest, Store, digest

CHUNK = 1000


def make_runs(
    folder: str | Path,
    models: int | Sequence[str],
    radii: int | Sequence[float],
    images: int,
    *,
    attack: str = "bim",
    strength: float = 1.0,
    classes: int = 10,
    seed: int = 0,
    **fields: Any,
) -> list[Manifest]:
    """Store a run for each model, later ones more robust. `fields` are set in the manifests.

    A number of `radii` means 1/255, 2/255 and so on. `strength` scales the attack's reach.
    """
    names = [f"model_{index}" for index in range(models)] if isinstance(models, int) else models
    eps = [(level + 1) / 255 for level in range(radii)] if isinstance(radii, int) else list(radii)
    store, manifests = Store(folder), []
    listing = pd.DataFrame({"image_id": map(str, range(images)), "image_hash": range(images)})
    for rank, name in enumerate(names):
        manifest = _manifest(name, attack, eps, images, seed, fields)
        records = _records(manifest, listing, rank, strength, classes)
        store.begin(manifest, listing)
        for start in range(0, len(records), CHUNK * len(eps)):
            store.add_records(manifest, records[start : start + CHUNK * len(eps)])
        manifests.append(manifest)
    return manifests


def _manifest(
    name: str, attack: str, eps: list[float], images: int, seed: int, fields: dict[str, Any]
) -> Manifest:
    data = {"name": "synthetic", "split": "test", "source": "", "n": images}
    defaults: dict[str, Any] = {
        "model": {"name": name, "hash": digest(name), "preprocessing": "none"},
        "data": data | {"hash": digest(data)},
        "attack": {"name": attack, "early_stop": True, "steps": 10, "relative_step": 0.25},
        "norm": "linf",
        "eps": eps,
        "target": "none",
        "seed": seed,
        "revision": str(spec_of({"name": attack}).revision),
        "precision": "fp32",
        "command": "python scripts/synthetic_runs.py",
        "created": datetime.now(UTC).isoformat(),
    }
    return Manifest(**defaults | fields)


def _records(
    manifest: Manifest, listing: pd.DataFrame, rank: int, strength: float, classes: int
) -> pd.DataFrame:
    n = len(listing)
    shared = np.random.default_rng(0)
    labels, targets, ease = *shared.integers(classes, size=(2, n)), shared.normal(size=n)
    own = np.random.default_rng([manifest.seed, rank])
    right = ease + own.normal(size=n) / 2 > -1.6 + 0.05 * rank
    distance = right * np.exp(0.6 * ease + 0.3 * own.normal(size=n)) * (rank + 1) / 255 / strength
    wrong = (labels + 1) % classes
    targeted = manifest.target != "none"
    goal = targets if targeted else wrong
    per_image = listing.assign(
        label=labels,
        target=targets if targeted else -1,
        clean_prediction=np.where(right, labels, wrong),
        goal=goal,
        distance=distance,
    )
    rows = per_image.loc[per_image.index.repeat(len(manifest.eps))].reset_index(drop=True)
    rows["eps"] = np.tile(manifest.eps, n)
    clean_right = rows["clean_prediction"] == rows["label"]
    reached = rows["distance"] <= rows["eps"]
    prediction = rows["goal"].where(reached, rows["clean_prediction"])
    found = reached | (manifest.attack["name"] == "fmn")
    return rows.assign(
        prediction=prediction,
        correct=clean_right & (prediction == rows["label"]),
        success=prediction == rows["goal"],
        stage=np.select([~clean_right, reached], ["clean", manifest.attack["name"]], ""),
        distance=rows["distance"].where(found, np.inf).astype("float32"),
        flagged=False,
        clean_margin=np.nan,
        margin=np.nan,
        step=-1,
        forward_passes=np.where(reached, 2, 11),
        backward_passes=np.where(reached, 1, 10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--radii", type=int, default=8)
    parser.add_argument("--images", type=int, default=50_000)
    make_runs(**vars(parser.parse_args()))
