"""What the judge has confirmed about a chunk: a grid of images by radii."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robench.store import RECORDS
from robench.threats.norms import within

NO_TARGET = -1


@dataclass(frozen=True)
class Verdicts:
    """The judge's word on some points, with an entry for each."""

    image: np.ndarray
    eps: np.ndarray
    prediction: np.ndarray
    distance: np.ndarray


class VerdictGrid:
    def __init__(
        self,
        radii: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray | None,
        clean_predictions: np.ndarray,
        cumulative: bool,
    ) -> None:
        """With `cumulative`, a point counts at every radius whose ball holds it."""
        self.radii, self.labels, self.cumulative = radii, labels, cumulative
        self.targets = np.full_like(labels, NO_TARGET) if targets is None else targets
        self.clean_predictions = clean_predictions
        everyone = np.arange(len(labels))
        self.prediction = self._at_every_radius(clean_predictions)
        self.correct = self._at_every_radius(clean_predictions == labels)
        self.success = self._at_every_radius(self.reaches_goal(everyone, clean_predictions))
        self.stage = np.where(self.correct, "", "clean").astype(object)
        self.distance = np.where(self.correct, np.inf, 0)
        self.flagged = self._at_every_radius(clean_predictions < 0)
        # Cells that no attack need visit, broken or not.
        self.settled = self._at_every_radius(self.targets == labels) | (radii == 0)
        self.closest_distance = np.where(self.success[:, 0], 0, np.inf)
        self.closest_class = np.full_like(labels, -1)
        self.forward, self.backward = np.zeros_like(labels), np.zeros_like(labels)

    def reaches_goal(self, image: np.ndarray | slice, prediction: np.ndarray) -> np.ndarray:
        target = self.targets[image]
        return np.where(target == NO_TARGET, prediction != self.labels[image], prediction == target)

    def column(self, eps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.radii, eps)

    def note(self, verdicts: Verdicts, stage: str) -> np.ndarray:
        """Take in verdicts. Returns those that are now their image's closest success."""
        image, prediction, distance = verdicts.image, verdicts.prediction, verdicts.distance
        reach = self.radii == verdicts.eps[:, None]
        if self.cumulative:
            reach = within(distance[:, None], self.radii) & (self.radii > 0)
        succeeded = self.reaches_goal(image, prediction)
        wrong = prediction != self.labels[image]
        for counts, unclaimed in ((wrong, self.correct), (succeeded, ~self.success)):
            # Backwards, so that an image's first verdict is the one written last.
            entry, radius = (
                i[::-1] for i in np.nonzero(reach & counts[:, None] & unclaimed[image])
            )
            cell = image[entry], radius
            self.prediction[cell], self.distance[cell] = prediction[entry], distance[entry]
            self.correct[cell], self.stage[cell] = False, stage
            self.success[cell] = succeeded[entry]
        closer = np.flatnonzero(succeeded & (distance < self.closest_distance[image]))
        closer = closer[np.argsort(distance[closer], kind="stable")]
        closer = closer[np.unique(image[closer], return_index=True)[1]]
        self.closest_distance[image[closer]] = distance[closer]
        self.closest_class[image[closer]] = prediction[closer]
        return closer

    def implied_survivals(self, tried: np.ndarray) -> np.ndarray:
        """`tried`, and the smaller radii of each image that stayed right at one of them."""
        survived = tried & self.correct
        return tried | np.logical_or.accumulate(survived[:, ::-1], axis=1)[:, ::-1]

    def recall(self, image: np.ndarray, records: pd.DataFrame, monotone: bool) -> None:
        """Take in stored records, and what follows from them at the other radii."""
        eps = records["eps"].to_numpy()
        for stage, rows in records.groupby("stage").indices.items():
            if stage not in ("", "clean"):
                found = (records[name].to_numpy()[rows] for name in ("prediction", "distance"))
                self.note(Verdicts(image[rows], eps[rows], *found), str(stage))
        known = np.zeros_like(self.settled)
        known[image, self.column(eps)] = True
        self.flagged[image, self.column(eps)] |= records["flagged"].to_numpy()
        self.settled |= self.implied_survivals(known) if monotone and self.cumulative else known

    def records(self, ids: list[str], hashes: np.ndarray) -> pd.DataFrame:
        """A row for each cell. An image's passes are left for the caller to place."""
        per_image = {
            "image_id": np.array(ids, object),
            "image_hash": hashes,
            "label": self.labels,
            "target": self.targets,
            "clean_prediction": self.clean_predictions,
        }
        # A fault at one radius also taints the radii that it vouched for.
        tainted = np.logical_or.accumulate(self.flagged[:, ::-1], axis=1)[:, ::-1]
        per_cell = {name: self._at_every_radius(values) for name, values in per_image.items()} | {
            "eps": np.broadcast_to(self.radii, self.correct.shape),
            "prediction": self.prediction,
            "correct": self.correct,
            "success": self.success,
            "stage": self.stage,
            "distance": self.distance,
            "flagged": tainted if self.cumulative else self.flagged,
            "clean_margin": np.full(self.correct.shape, np.nan),
            "margin": np.full(self.correct.shape, np.nan),
            "step": np.full(self.correct.shape, -1),
            "forward_passes": np.zeros_like(self.prediction),
            "backward_passes": np.zeros_like(self.prediction),
        }
        return pd.DataFrame({name: per_cell[name].ravel() for name in RECORDS.names})

    def _at_every_radius(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[:, None], len(self.radii), axis=1)
