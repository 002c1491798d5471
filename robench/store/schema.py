"""What a stored run consists of."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

FORMAT_VERSION = 2

# One row for each image and radius.
RECORDS = pa.schema(
    [
        ("image_id", pa.string()),
        ("image_hash", pa.int64()),
        ("eps", pa.float64()),
        ("label", pa.int32()),
        ("target", pa.int32()),  # -1 when untargeted
        ("clean_prediction", pa.int32()),  # -1 when the logits were not finite
        ("prediction", pa.int32()),
        ("correct", pa.bool_()),  # right when clean and not broken
        ("success", pa.bool_()),  # predicted as the target or, untargeted, as any wrong class
        ("stage", pa.string()),  # what broke it; "clean" if nothing had to, "" if nothing did
        ("distance", pa.float32()),  # size of that perturbation; infinite if there is none
        ("flagged", pa.bool_()),  # the attack met values that were not finite, or no gradient
        ("forward_passes", pa.int64()),
        ("backward_passes", pa.int64()),
        ("clean_margin", pa.float32()),  # the label's logit minus the best other; NaN if unknown
        ("margin", pa.float32()),  # the gap left to the goal: at the break, or the least seen
        ("step", pa.int32()),  # steps or queries taken when it fell; -1 if it did not, or unknown
    ]
)
SKIPPED = "skipped"  # the stage of an image that could not be decoded


def digest(value: object) -> str:
    """A stable hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def as_table(records: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(records, RECORDS, preserve_index=False).replace_schema_metadata()


def records_of(images: pd.DataFrame, tables: Iterable[pa.Table]) -> pd.DataFrame:
    """The records of `images` among `tables`, in the images' order and then by radius."""
    table = pa.concat_tables([RECORDS.empty_table(), *tables], promote_options="default")
    at = table.column_names.index("step")  # format 1 has none
    table = table.set_column(at, "step", table["step"].fill_null(-1))
    records = {key: table[key].to_numpy() for key in ("image_hash", "eps", "correct", "success")}
    position = pd.Index(images["image_hash"]).get_indexer(records["image_hash"])
    eps = records["eps"]
    # Jobs that share a folder may have done the same work. A break outranks a miss.
    order = np.lexsort((records["correct"], ~records["success"], eps, position))
    order = order[position[order] >= 0]
    first = np.ones(len(order), bool)
    first[1:] = (np.diff(position[order]) != 0) | (np.diff(eps[order]) != 0)
    return table.take(order[first]).to_pandas(use_threads=False)


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["pass", "fail", "bypassed", "not run"]  # bypassed: the attack got around it
    evidence: str
    next: str = ""  # the command or setting to try
    eps: float | None = None  # the radius tested; None if the outcome holds at any
    images: int | None = None  # how many were tested
    attack: str = ""  # the name of the attack tested, if any
    this_run_only: bool = False  # it is about the attack's settings, and not about the model


@dataclass(frozen=True)
class Manifest:
    """One model under one attack on one selection of images."""

    model: dict[str, Any]  # name, hashes, origin, probe, tags, preprocessing and the card
    data: dict[str, Any]  # name, split, source (file or folder name), hash, n, and the settings
    attack: dict[str, Any]  # name, early_stop, and the attack's own settings
    norm: str
    eps: list[float]  # as last asked for, on the [0,1] scale
    target: str  # "none", "random", "least_likely", "runner_up", "dataset" or a class
    seed: int
    precision: str  # as asked for; `environment` has what the search used
    source: dict[str, str] | None = None  # transfer: name and hash of the model attacked
    shared_space: str | None = None  # transfer: the pixel space that all models share
    export: str | None = None
    revision: str = "1"  # of the attack. After a change, earlier survivals no longer count
    title: str | None = None  # the user's own name for the attack
    escalated: str = ""  # why this run was made, if nobody asked for it
    masking: list[str] = field(default_factory=list)  # where gradients fail, and what got around
    variant: str = ""  # the swept settings that tell jobs of one multirun apart
    classes: list[str] | None = None
    checks: list[Check] = field(default_factory=list)
    command: str = ""
    environment: dict[str, Any] = field(default_factory=dict)  # versions, device, search
    created: str = ""  # ISO 8601, UTC
    format_version: int = FORMAT_VERSION

    @property
    def settings_hash(self) -> str:
        """Of the attack's settings. A manifest that masks some of them carries it along."""
        return self.attack.get("settings_hash") or digest(self.attack)

    @property
    def records_key(self) -> str:
        """Runs share records only if all that can change an image's verdict is the same."""
        source = self.source and self.source["hash"]
        attack = [self.settings_hash, self.revision] if self.format_version > 1 else self.attack
        threat = [attack, self.norm, self.target, self.seed, self.precision]
        return digest([self.model["hash"], source, self.shared_space, self.export, *threat])

    @property
    def run_key(self) -> str:
        """Equal for a run and its repeats: the same records, of the same images and model."""
        whose = self.model.get("origin") or self.model["name"]
        return digest(
            [self.records_key, self.data["hash"], whose if self.format_version > 1 else self.slot]
        )

    @property
    def short_name(self) -> str:
        """For folders, so safe on any file system."""
        words = f"{self.model['name']} {self.attack['name']}"
        return re.sub(r"[^\w.]+", "_", words, flags=re.ASCII)[-60:].lstrip(".")

    @property
    def slot(self) -> tuple[object, ...]:
        """What format 1 had in its run keys in place of the origin."""
        data = (self.data["name"], self.data["split"], self.data["source"])
        threat = (self.attack["name"], self.norm, self.target, self.variant)
        return (self.model["name"], self.source and self.source["name"], *data, *threat)


@dataclass(frozen=True)
class Example:
    """One confirmed adversarial image, for the gallery. Pixels are HWC floats in [0,1]."""

    image_id: str
    clean: np.ndarray
    adversarial: np.ndarray
    label: int
    prediction: int
    eps: float


@dataclass(frozen=True)
class Run:
    """A manifest with the records of exactly its images: each of them at each radius shown."""

    manifest: Manifest
    records: pd.DataFrame
    missing: int = 0  # images that lack a record at some radius asked for
    skipped: int = 0  # corrupt images left out on request
    examples: list[Example] = field(default_factory=list)
    checklist: list[Check] = field(default_factory=list)  # what `check` found for this model
    # Confirmed on this model, but not among `records`: rows of image_hash and eps.
    other_breaks: list[pd.DataFrame] = field(default_factory=list)

    @classmethod
    def assemble(cls, manifest: Manifest, records: pd.DataFrame, examples: list[Example]) -> "Run":
        """From whatever records exist of the manifest's images, without repeats."""
        total = manifest.data["n"]
        counts = records["eps"].value_counts()
        radii = {*manifest.eps, *counts.index[counts == total]}
        shown = records["eps"].isin(radii)
        if shown.sum() < total * len(radii):
            shown &= shown.groupby(records["image_hash"]).transform("sum") == len(radii)
        skipped = shown & (records["stage"] == SKIPPED)
        kept = shown & ~skipped
        return cls(
            manifest,
            records if kept.all() else records[kept].reset_index(drop=True),
            missing=total - int(shown.sum()) // len(radii),
            skipped=int(skipped.sum()) // len(radii),
            examples=examples,
        )

    def as_asked(self) -> "Run":
        """Without the radii of earlier commands."""
        asked = self.records[self.records["eps"].isin(self.manifest.eps)]
        return replace(self, records=asked.reset_index(drop=True))


def breaks_in(records: pd.DataFrame) -> pd.DataFrame:
    return records.loc[~records["correct"] & (records["stage"] != SKIPPED), ["image_hash", "eps"]]
