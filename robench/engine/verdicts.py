"""What the judge has confirmed about a chunk: a grid of images by radii."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from robench.store import RECORDS
from robench.threats.goal import NO_TARGET, is_correct, is_success
from robench.threats.norms import within

# Steps that suit one radius are too coarse to speak for one that is many times smaller.
WIDEST_IMPLICATION = 16


class Verdicts(NamedTuple):
    """The judge's word on some points, with an entry for each."""

    image: np.ndarray
    eps: np.ndarray
    prediction: np.ndarray
    distance: np.ndarray
    margin: np.ndarray
    step: np.ndarray


class VerdictGrid:
    def __init__(
        self,
        radii: np.ndarray,
        labels: np.ndarray,
        targets: np.ndarray | None,
        clean_predictions: np.ndarray,
        clean_margins: np.ndarray,
        clean_gaps: np.ndarray,
        cumulative: bool,
    ) -> None:
        """With `cumulative`, a point counts at every radius whose ball holds it."""
        self.radii, self.labels, self.targets, self.cumulative = radii, labels, targets, cumulative
        self.clean_predictions, self.clean_margins = clean_predictions, clean_margins
        self.clean_gaps, self.margin = clean_gaps, self._at_every_radius(clean_gaps)
        self.prediction = self._at_every_radius(clean_predictions)
        self.correct = self._at_every_radius(is_correct(clean_predictions, labels))
        self.success = self._at_every_radius(self.reaches_goal(slice(None), clean_predictions))
        self.step = np.where(self.success, 0, -1)
        self.stage = np.where(self.correct, "", "clean").astype(object)
        self.distance = np.where(self.correct, np.inf, 0)
        self.flagged = self._at_every_radius(clean_predictions < 0)
        # Cells that no attack need visit, broken or not.
        self.settled = self._at_every_radius(labels == targets) | (radii == 0)
        # Radii that only stored records bring in. They are not attacked, so they imply nothing.
        self.unasked = np.zeros(len(radii), bool)
        self.closest_distance = np.where(self.success[:, 0], 0, np.inf)
        self.closest_class = np.full_like(labels, -1)
        self.forward, self.backward = np.zeros_like(labels), np.zeros_like(labels)

    def reaches_goal(self, image: np.ndarray | slice, prediction: np.ndarray) -> np.ndarray:
        targets = None if self.targets is None else self.targets[image]
        return is_success(prediction, self.labels[image], targets)

    def blank(self) -> "VerdictGrid":
        """For the same images, with each radius on its own."""
        clean = self.clean_predictions, self.clean_margins, self.clean_gaps
        return VerdictGrid(self.radii, self.labels, self.targets, *clean, cumulative=False)

    def column(self, eps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.radii, eps)

    def note(self, verdicts: Verdicts, stage: str) -> np.ndarray:
        """Take in verdicts. Returns those that are now their image's closest success."""
        image, prediction, distance = verdicts.image, verdicts.prediction, verdicts.distance
        reach = self.radii == verdicts.eps[:, None]
        if self.cumulative:
            reach = within(distance[:, None], self.radii) & (self.radii > 0)
        succeeded = self.reaches_goal(image, prediction)
        wrong = ~is_correct(prediction, self.labels[image])
        for counts, unclaimed in ((wrong, self.correct), (succeeded, ~self.success)):
            # Backwards, so that an image's first verdict is the one written last.
            entry, radius = (
                i[::-1] for i in np.nonzero(reach & counts[:, None] & unclaimed[image])
            )
            cell = image[entry], radius
            self.prediction[cell], self.distance[cell] = prediction[entry], distance[entry]
            self.correct[cell], self.stage[cell] = False, stage
            self.success[cell], self.margin[cell] = succeeded[entry], verdicts.margin[entry]
            self.step[cell] = np.where(succeeded[entry], verdicts.step[entry], -1)
        closer = np.flatnonzero(succeeded & (distance < self.closest_distance[image]))
        closer = closer[np.argsort(distance[closer], kind="stable")]
        closer = closer[np.unique(image[closer], return_index=True)[1]]
        self.closest_distance[image[closer]] = distance[closer]
        self.closest_class[image[closer]] = prediction[closer]
        return closer

    def note_margins(self, verdicts: Verdicts) -> None:
        """Keep the least gap to the goal in each ball that has no success."""
        eps = verdicts.eps[:, None]
        reach = self.radii >= eps if self.cumulative else self.radii == eps
        entry, radius = np.nonzero(reach & ~self.success[verdicts.image] & (self.radii > 0))
        gaps = verdicts.margin[entry]
        np.fmin.at(self.margin, (verdicts.image[entry], radius), np.where(gaps < 0, np.nan, gaps))

    def implied_survivals(self, tried: np.ndarray) -> np.ndarray:
        """`tried`, and the smaller radii of each image that stayed right at one of them."""
        survived = np.where(tried & self.correct, self.radii, np.inf)
        nearest = np.minimum.accumulate(survived[:, ::-1], axis=1)[:, ::-1]
        return tried | (nearest <= WIDEST_IMPLICATION * self.radii * 1.001)

    def recall(self, image: np.ndarray, records: pd.DataFrame, monotone: bool) -> None:
        """Take in stored records, and what follows from them at the other radii."""
        eps = records["eps"].to_numpy()
        verdicts = Verdicts(image, *(records[name].to_numpy() for name in Verdicts._fields[1:]))
        for stage, rows in records.groupby("stage").indices.items():
            if stage not in ("", "clean"):
                self.note(Verdicts(*(column[rows] for column in verdicts)), str(stage))
        self.note_margins(verdicts)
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
            "target": np.full_like(self.labels, NO_TARGET)
            if self.targets is None
            else self.targets,
            "clean_margin": self.clean_margins,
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
            "margin": self.margin,
            "step": self.step,
            "forward_passes": np.zeros_like(self.prediction),
            "backward_passes": np.zeros_like(self.prediction),
        }
        return pd.DataFrame({name: per_cell[name].ravel() for name in RECORDS.names})

    def _at_every_radius(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values[:, None], len(self.radii), axis=1)
