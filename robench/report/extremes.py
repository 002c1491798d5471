"""The images worth a closer look: those that nearly fell, and those that fell most easily."""

from typing import Any

import numpy as np
import pandas as pd

from robench.report.curves import Curve
from robench.report.naming import class_name, length
from robench.store import scrub

SHOWN = 5


def extremes(worst: Curve) -> dict[str, list[dict[str, Any]]]:
    """By heading, for one model's worst case. A targeted run's margin is to another goal."""
    radius = max(worst.correct)
    parts = [one for one in worst.parts if not one.targeted and one.n]
    if not (parts and radius):
        return {}
    columns = [
        "image_id",
        "image_hash",
        "eps",
        "label",
        "correct",
        "clean_margin",
        "margin",
        "step",
    ]
    records = pd.concat(one.runs[0].records[columns].assign(by=at) for at, one in enumerate(parts))
    records = records[records["eps"] <= radius]

    def among(chosen: np.ndarray) -> pd.DataFrame:
        return records[records["image_hash"].isin(worst.images[chosen])]

    survivors = among(worst.correct[radius]).dropna(subset="margin").sort_values("margin")
    breaks = among(worst.correct[0] & ~worst.correct[radius])
    breaks = breaks[~breaks["correct"]].assign(
        step=lambda rows: rows["step"].where(rows["step"] >= 0)
    )
    found = {
        "Closest survivors": survivors,
        "Easiest breaks": breaks.sort_values(["eps", "step", "clean_margin"]),
    }
    return {
        heading: [
            row
            | {
                "image_id": scrub(row["image_id"]),
                "class": class_name(worst.manifest, row["label"]),
            }
            | {"attack": parts[row["by"]].title, "eps": length(row["eps"], worst.manifest.norm)}
            for row in rows.drop_duplicates("image_hash").head(SHOWN).to_dict("records")
        ]
        for heading, rows in found.items()
        if len(rows)
    }
