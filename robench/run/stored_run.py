"""One stored run: its manifest, and the records that it has so far."""

import platform
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

import robench
from robench.engine.model_on_data import ModelOnData
from robench.runtime.device import profile_of
from robench.spec.settings import Settings
from robench.store import SKIPPED, Manifest, MemoryStore, Store, digest

AnyStore = Store | MemoryStore


@dataclass(eq=False)
class StoredRun:
    store: AnyStore
    pair: ModelOnData
    manifest: Manifest

    @cached_property
    def known(self) -> pd.DataFrame:
        """The records that were there at the start, indexed by their image's position."""
        images = self.pair.identities
        records = self.store.records(self.manifest, images)
        if not self.pair.images.skip_corrupt:
            records = records[records["stage"] != SKIPPED]
        return records.set_axis(pd.Index(images["image_hash"]).get_indexer(records["image_hash"]))

    def lacking(self, rows: pd.DataFrame) -> np.ndarray:
        """For each image and each radius asked for, whether `rows` has none for it."""
        lacking = np.ones((len(self.pair.images), len(self.manifest.eps)), bool)
        image = pd.Index(self.pair.identities["image_hash"]).get_indexer(rows["image_hash"])
        column = pd.Index(self.manifest.eps).get_indexer(rows["eps"])
        lacking[image[column >= 0], column[column >= 0]] = False
        return lacking

    def begin(self, **changes: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        self.amend(created=now, **changes)

    def amend(self, **changes: Any) -> None:
        self.manifest = replace(self.manifest, **changes)
        self.store.begin(self.manifest, self.pair.identities)


def manifest_for(
    pair: ModelOnData,
    model: dict[str, Any],
    attack: dict[str, Any],
    settings: Settings,
    device: torch.device,
) -> Manifest:
    images = pair.images
    data_hash = digest([images.ids, images.hashes, pair.shared_space])
    return Manifest(
        model=model,
        data=images.description | {"hash": data_hash, "n": len(images)},
        attack=attack,
        norm=settings.norm,
        eps=list(settings.radii),
        target=settings.target,
        seed=settings.seed,
        precision=settings.precision,
        shared_space=pair.shared_space,
        export=settings.export,
        variant=settings.variant,
        classes=list(images.classes.names) if images.classes else None,
        command=settings.command,
        environment={
            "robench": robench.__version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            "device": str(profile_of(device)),
            "gallery": settings.gallery,
        },
    )


def transfer_manifest(source: Manifest, scored: Manifest) -> Manifest:
    return replace(
        scored,
        source={"name": source.model["name"], "hash": source.model["hash"]},
        attack=source.attack | {"early_stop": False},
        export=None,
    )
