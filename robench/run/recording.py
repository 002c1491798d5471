"""Turns findings into stored records, without repeating or losing one."""

import numpy as np
import pandas as pd

from robench.engine.sweep import Sweep
from robench.engine.verdicts import Findings
from robench.run.stored_run import Ledger
from robench.store import RECORDS, SKIPPED, Example

EXAMPLES = 4
PASSES = ["forward_passes", "backward_passes"]


def known_records(ledger: Ledger, positions: np.ndarray) -> pd.DataFrame:
    """Those of these images, indexed by place in `positions`, which ascend."""
    first, last = ledger.known.index.searchsorted([positions[0], positions[-1] + 1])
    known = ledger.known.iloc[first:last]
    place = pd.Index(positions).get_indexer(known.index)
    return known.set_axis(place)[place >= 0]


def as_records(ledger: Ledger, findings: Findings, positions: np.ndarray) -> pd.DataFrame:
    images = ledger.subject.identities.iloc[positions]
    records = findings.records(list(images["image_id"]), images["image_hash"].to_numpy())
    return ledger.subject.to_classes(records)


def store_findings(ledger: Ledger, findings: Findings, positions: np.ndarray) -> None:
    """Store each cell that was asked for and had no record, or that overturns a survival."""
    records, known = as_records(ledger, findings, positions), known_records(ledger, positions)
    before = records[["image_hash", "eps"]].merge(known, how="left")
    new = before["stage"].isna() & records["eps"].isin(ledger.manifest.eps)
    fell = before["correct"].eq(True) & ~records["correct"]
    changed = fell | (before["success"].eq(False) & records["success"])
    records[PASSES] = before[PASSES].fillna(0).astype("int64")
    records = records[new | changed]
    # An image's passes serve all its radii, and are booked on the first.
    image, first = np.unique(records.index // len(findings.radii), return_index=True)
    spent = np.zeros((len(records), 2), np.int64)
    spent[first] = np.stack([findings.forward, findings.backward], axis=1)[image]
    if len(records):
        ledger.store.add_records(ledger.manifest, records.assign(**records[PASSES].add(spent)))


def store_skipped(ledger: Ledger, positions: np.ndarray) -> None:
    cells = ledger.subject.identities.iloc[positions].merge(
        pd.DataFrame({"eps": ledger.manifest.eps}), how="cross"
    )
    unknown = dict.fromkeys(("label", "target", "clean_prediction", "prediction"), -1)
    nothing = {"correct": False, "success": False, "flagged": False, "distance": np.inf}
    records = cells.assign(stage=SKIPPED, **unknown, **nothing, **dict.fromkeys(PASSES, 0))
    ledger.store.add_records(ledger.manifest, records[RECORDS.names])


def store_examples(ledger: Ledger, sweep: Sweep) -> bool:
    """Keep a few breaks for the gallery. Returns whether there were any."""
    findings, classes = sweep.findings, ledger.subject.images.logits
    shown = (findings.clean_predictions == findings.labels) & findings.success.any(1)
    shown &= findings.closest_class >= 0

    def example(image: int) -> Example:
        pair = (sweep.chunk.images(slice(image, image + 1))[0], sweep.closest[image])
        clean, adversarial = (one.permute(1, 2, 0).half().cpu().numpy() for one in pair)
        label, prediction = (
            classes[one[image]] if classes else int(one[image])
            for one in (findings.labels, findings.closest_class)
        )
        eps = findings.radii[findings.success[image].argmax()]
        if not findings.cumulative:  # the closest break need not be at the first radius
            eps = findings.radii[findings.distance[image].argmin()]
        return Example(sweep.ids[image], clean, adversarial, label, prediction, float(eps))

    chosen = [image for image in sorted(sweep.closest) if shown[image]]
    examples = [example(image) for image in chosen[:EXAMPLES]]
    if examples:
        ledger.store.add_examples(ledger.manifest, examples)
    return bool(examples)
