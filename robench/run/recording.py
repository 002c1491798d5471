"""Turns grid into stored records, without repeating or losing one."""

import numpy as np
import pandas as pd

from robench.engine.sweep import Sweep
from robench.engine.verdicts import VerdictGrid
from robench.run.stored_run import StoredRun
from robench.store import RECORDS, SKIPPED, Example
from robench.threats.goal import is_correct

EXAMPLES = 4
PASSES = ["forward_passes", "backward_passes"]


def known_records(stored: StoredRun, positions: np.ndarray) -> pd.DataFrame:
    """Those of these images, indexed by place in `positions`, which ascend."""
    first, last = stored.known.index.searchsorted([positions[0], positions[-1] + 1])
    known = stored.known.iloc[first:last]
    place = pd.Index(positions).get_indexer(known.index)
    return known.set_axis(place)[place >= 0]


def as_records(stored: StoredRun, grid: VerdictGrid, positions: np.ndarray) -> pd.DataFrame:
    images = stored.pair.identities.iloc[positions]
    records = grid.records(list(images["image_id"]), images["image_hash"].to_numpy())
    return stored.pair.to_classes(records)


def store_verdicts(stored: StoredRun, grid: VerdictGrid, positions: np.ndarray) -> None:
    """Store each cell that was asked for and had no record, or that overturns a survival."""
    records, known = as_records(stored, grid, positions), known_records(stored, positions)
    before = records[["image_hash", "eps"]].merge(known, how="left")
    new = before["stage"].isna() & records["eps"].isin(stored.manifest.eps)
    fell = before["correct"].eq(True) & ~records["correct"]
    changed = fell | (before["success"].eq(False) & records["success"])
    records[PASSES] = before[PASSES].fillna(0).astype("int64")
    records = records[new | changed]
    # An image's passes serve all its radii, and are booked on the first.
    image, first = np.unique(records.index // len(grid.radii), return_index=True)
    spent = np.zeros((len(records), 2), np.int64)
    spent[first] = np.stack([grid.forward, grid.backward], axis=1)[image]
    if len(records):
        stored.store.add_records(stored.manifest, records.assign(**records[PASSES].add(spent)))


def store_skipped(stored: StoredRun, positions: np.ndarray) -> None:
    cells = stored.pair.identities.iloc[positions].merge(
        pd.DataFrame({"eps": stored.manifest.eps}), how="cross"
    )
    unknown = dict.fromkeys(("label", "target", "clean_prediction", "prediction", "step"), -1)
    nothing = {"correct": False, "success": False, "flagged": False, "distance": np.inf}
    nothing |= {"clean_margin": np.nan, "margin": np.nan}
    records = cells.assign(stage=SKIPPED, **unknown, **nothing, **dict.fromkeys(PASSES, 0))
    stored.store.add_records(stored.manifest, records[RECORDS.names])


def store_examples(stored: StoredRun, sweep: Sweep) -> bool:
    """Keep a few breaks for the gallery. Returns whether there were any."""
    grid, classes = sweep.grid, stored.pair.images.logits
    shown = is_correct(grid.clean_predictions, grid.labels) & grid.success.any(1)
    shown &= grid.closest_class >= 0

    def example(image: int) -> Example:
        pair = (sweep.chunk.images(slice(image, image + 1))[0], sweep.closest[image])
        clean, adversarial = (one.permute(1, 2, 0).half().cpu().numpy() for one in pair)
        label, prediction = (
            classes[one[image]] if classes else int(one[image])
            for one in (grid.labels, grid.closest_class)
        )
        eps = grid.radii[grid.success[image].argmax()]
        if not grid.cumulative:  # the closest break need not be at the first radius
            eps = grid.radii[grid.distance[image].argmin()]
        return Example(sweep.ids[image], clean, adversarial, label, prediction, float(eps))

    chosen = [image for image in sorted(sweep.closest) if shown[image]]
    examples = [example(image) for image in chosen[:EXAMPLES]]
    if examples:
        stored.store.add_examples(stored.manifest, examples)
    return bool(examples)
