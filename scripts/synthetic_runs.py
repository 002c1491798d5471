"""Seeded, made-up runs for testing and timing reports. No model is involved.

python scripts/synthetic_runs.py FOLDER               10 models at 8 radii on 50,000 images
python scripts/synthetic_runs.py FOLDER --checkpoints 60 checkpoints, 4 attacks, 10,000 images
"""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robench.spec.attack import attack_settings, spec_of
from robench.store import Manifest, Store, digest

CHUNK = 1000


def make_runs(
    folder: str | Path,
    models: int | Sequence[str | dict[str, Any]],
    radii: int | Sequence[float],
    images: int,
    *,
    attack: str | dict[str, Any] = "bim",
    strength: float = 1.0,
    classes: int = 10,
    seed: int = 0,
    **fields: Any,
) -> list[Manifest]:
    """Store a run for each model, later ones more robust. `fields` are set in the manifests.

    A model is a name, or the tags of a checkpoint. A number of `radii` means 1/255, 2/255 and
    so on. `strength` scales the attack's reach.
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


def make_checkpoints(
    folder: str | Path, methods: int = 4, epochs: int = 5, seeds: int = 3, images: int = 10_000
) -> None:
    """A defence paper's study: each checkpoint under four attacks at one radius."""
    grid = product(range(methods), range(1, epochs + 1), range(seeds))
    tags = [{"method": f"method_{m}", "epoch": epoch, "seed": seed} for m, epoch, seed in grid]
    for strength, attack in enumerate(("fgsm", "pgd20", "cw_inf", "auto")):
        make_runs(folder, tags, [8 / 255], images, attack=attack, strength=0.7 + strength / 10)


def _manifest(
    name: Any, attack: Any, eps: list[float], images: int, seed: int, fields: dict[str, Any]
) -> Manifest:
    data = {"name": "synthetic", "split": "test", "source": "", "n": images}
    model = {"name": name} if isinstance(name, str) else {"name": "ours", "tags": name}
    settings = attack_settings(attack)
    defaults: dict[str, Any] = {
        "title": settings.pop("title"),
        "model": model | {"hash": digest(name)},
        "data": data | {"hash": digest(data)},
        "attack": settings,
        "norm": "linf",
        "eps": eps,
        "target": "none",
        "seed": seed,
        "revision": str(spec_of(settings).revision),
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
    right = ease + own.normal(size=n) / 2 > -1.6 + 0.05 * min(rank, 12)
    distance = (
        right * np.exp(0.6 * ease + 0.3 * own.normal(size=n)) * (rank + 1) ** 0.6 / 255 / strength
    )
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
    found = reached | spec_of(manifest.attack).finds_distances
    left = rows["distance"] / rows["eps"].clip(lower=1e-9)
    return rows.assign(
        prediction=prediction,
        correct=clean_right & (prediction == rows["label"]),
        success=prediction == rows["goal"],
        stage=np.select([~clean_right, reached], ["clean", manifest.attack["name"]], ""),
        distance=rows["distance"].where(found, np.inf).astype("float32"),
        flagged=False,
        clean_margin=255 * rows["distance"],
        margin=255 * (rows["distance"] - rows["eps"]),
        step=np.where(
            reached & clean_right, np.ceil(left**3 * manifest.attack.get("steps", 1)), -1
        ),
        forward_passes=np.where(reached, 2, 11),
        backward_passes=np.where(reached, 1, 10),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder")
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--radii", type=int, default=8)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--checkpoints", action="store_true")
    arguments = vars(parser.parse_args())
    if arguments.pop("checkpoints"):
        make_checkpoints(arguments["folder"])
    else:
        make_runs(**arguments)
