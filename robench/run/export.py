"""Adversarial images on disk, with a manifest of the judge's verdicts on exactly those files."""

import io
import json
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from robench.data.threads import map_in_threads
from robench.report.escaping import csv
from robench.run.stored_run import StoredRun
from robench.spec.errors import RobenchError
from robench.spec.radii import GREY_LEVELS
from robench.store import Store, digest, scrub, write_atomically

VERDICT = ["label", "target", "prediction", "correct", "success", "distance"]
PART = ["file", "image_id", "eps", *VERDICT, "image_hash"]
LONGEST_NAME = 200


def radius_folder(eps: float) -> str:
    return f"eps_{eps:.6g}"


def png_name(image_id: str) -> str:
    name = quote(image_id, safe="", errors="surrogatepass")
    return f"{name if len(name) <= LONGEST_NAME else digest(image_id)}.png"


def check_eight_bit(clean: Tensor) -> None:
    levels = clean * GREY_LEVELS
    if (levels - levels.round()).abs().max() > 1e-4:
        raise RobenchError("export=png needs clean images that are 8-bit. Use export=npz.")


class Export:
    def __init__(self, stored: StoredRun) -> None:
        assert isinstance(stored.store, Store)
        self.stored, manifest = stored, stored.manifest
        key = digest(
            [
                manifest.records_key,
                manifest.model["origin"],
                manifest.data["place"],
                manifest.data["name"],
                manifest.data["split"],
            ]
        )
        self.folder = stored.store.folder / "export" / f"{manifest.short_name}-{key}"

    def save(self, ids: list[str], images: Tensor, eps: float) -> list[str]:
        """Write one radius of a chunk, and return each image's file."""
        if self.stored.manifest.export == "npz":
            name, content = f"{radius_folder(eps)}/{_unique_name()}.npz", io.BytesIO()
            np.savez(content, images=images.cpu().numpy(), image_ids=ids)
            write_atomically(self.folder / name, content.getvalue())
            return [name] * len(ids)
        names = [f"{radius_folder(eps)}/{png_name(image_id)}" for image_id in ids]
        pixels = (images * GREY_LEVELS).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        map_in_threads(lambda at: _write_png(self.folder / names[at], pixels[at]), range(len(ids)))
        return names

    def note(self, records: pd.DataFrame) -> None:
        """Keep the verdicts on saved files until `finish` joins them."""
        part = records[PART].to_dict("list")
        write_atomically(self.folder / ".parts" / f"{_unique_name()}.json", json.dumps(part))

    def saved(self) -> pd.DataFrame:
        """The verdicts on this run's files that are still there, image by image."""
        paths = sorted((self.folder / ".parts").glob("[!.]*.json"))
        parts = []
        for path in paths:
            with suppress(ValueError):  # a part that is cut off counts as missing, and is remade
                parts.append(pd.DataFrame(json.loads(path.read_bytes())))
        rows = pd.concat(parts) if parts else pd.DataFrame(columns=PART)
        rows = rows.drop_duplicates(["image_hash", "eps"], keep="last").sort_values("eps")
        rows = rows[np.array([(self.folder / file).exists() for file in rows["file"]], bool)]
        return self.stored.pair.identities[["image_hash"]].merge(rows)

    def finish(self) -> None:
        rows = self.saved()
        write_atomically(self.folder / "manifest.csv", csv(rows.drop(columns="image_hash")))
        manifest = self.stored.manifest
        counts = rows["eps"].value_counts()
        threat = {
            "format": manifest.export,
            "norm": manifest.norm,
            "eps": sorted(counts.index[counts == counts.max()]),
            "target": manifest.target,
            "seed": manifest.seed,
            "command": scrub(manifest.command),
        }
        write_atomically(self.folder / "export.json", json.dumps(threat, indent=1))


def _unique_name() -> str:
    """Later names sort last."""
    return f"{time.time_ns()}-{uuid.uuid4().hex[:8]}"


def _write_png(path: Path, pixels: np.ndarray) -> None:
    content = io.BytesIO()
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(content, "png", compress_level=1)
    write_atomically(path, content.getvalue())
