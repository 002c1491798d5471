"""An output folder. Files appear whole or not at all, and record files never change."""

import io
import json
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robench.spec.errors import RobenchError, first_line
from robench.store.identity import superseded
from robench.store.privacy import public, scrub
from robench.store.schema import (
    FORMAT_VERSION,
    Check,
    Example,
    Manifest,
    Run,
    as_table,
    digest,
    records_of,
)
from robench.store.writing import write_atomically


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def begin(self, manifest: Manifest, images: pd.DataFrame) -> None:
        """Declare a run over `images` (image_id, image_hash), finished or not."""
        folder = self._run_folder(manifest)
        write_atomically(folder / "images.json", json.dumps(images.to_dict("list")))
        write_atomically(folder / "manifest.json", json.dumps(asdict(public(manifest)), indent=1))

    def add_records(self, manifest: Manifest, records: pd.DataFrame) -> None:
        content = io.BytesIO()
        pq.write_table(as_table(records), content)
        path = self._records_folder(manifest) / f"{uuid.uuid4().hex}.parquet"
        write_atomically(path, content.getvalue())

    def add_examples(self, manifest: Manifest, examples: list[Example]) -> None:
        content = io.BytesIO()
        columns = {key: [vars(example)[key] for example in examples] for key in vars(examples[0])}
        np.savez(content, **columns)  # type: ignore[arg-type]
        write_atomically(self._records_folder(manifest) / "examples.npz", content.getvalue())

    def add_checks(self, model_hash: str, norm: str, checks: list[Check]) -> None:
        """Keep the full checklist's outcome, which then marks that model's runs here."""
        content = json.dumps(scrub([asdict(check) for check in checks]), indent=1)
        tested = digest(sorted({str((one.eps, one.images, one.attack)) for one in checks}))
        write_atomically(self.folder / "checks" / f"{model_hash}-{norm}-{tested}.json", content)

    def records(self, manifest: Manifest, images: pd.DataFrame) -> pd.DataFrame:
        paths = sorted(self._records_folder(manifest).glob("[!.]*.parquet"))
        return records_of(images, map(_read_table, paths))

    def images(self, manifest: Manifest) -> pd.DataFrame:
        return pd.DataFrame(_read_json(self._run_folder(manifest) / "images.json"))

    def run(self, manifest: Manifest) -> Run:
        images = self.images(manifest)
        run = Run.assemble(
            manifest, self.records(manifest, images), self.examples(manifest, images)
        )
        return replace(run, checklist=self.checklist(manifest))

    def checklist(self, manifest: Manifest) -> list[Check]:
        paths = sorted(self.folder.glob(f"checks/{manifest.model['hash']}-{manifest.norm}*.json"))
        return [Check(**scrub(check)) for path in paths for check in _read_json(path)]

    def manifests(self) -> list[Manifest]:
        """Every run declared here, oldest first."""
        found = [_read_manifest(path) for path in self.folder.glob("runs/*/manifest.json")]
        return sorted(found, key=lambda manifest: manifest.created)

    def superseded_by(self, manifest: Manifest) -> list[Manifest]:
        """The runs that leave the report once this one is declared."""
        earlier = self.manifests()
        gone = {one.run_key for one in superseded(earlier)}
        return [one for one in superseded([*earlier, manifest]) if one.run_key not in gone]

    def examples(self, manifest: Manifest, images: pd.DataFrame | None = None) -> list[Example]:
        try:
            with (self._records_folder(manifest) / "examples.npz").open("rb") as file:
                columns = dict(np.load(file))
            return [
                Example(**{k: v[row] if v.ndim > 1 else v[row].item() for k, v in columns.items()})
                for row, image in enumerate(columns["image_id"])
                if images is None or (images["image_id"] == image).any()
            ]
        except Exception:  # missing or damaged. They only illustrate, and later work remakes them
            return []

    def _run_folder(self, manifest: Manifest) -> Path:
        runs, key = self.folder / "runs", manifest.run_key
        if (usual := runs / f"{manifest.short_name}-{key}").exists():
            return usual
        renamed = next(runs.glob(f"[!.]*-{key}"), None)
        return renamed or runs / f"{public(manifest).short_name}-{key}"

    def _records_folder(self, manifest: Manifest) -> Path:
        return self.folder / "records" / manifest.records_key


def _damaged(path: Path, error: Exception) -> RobenchError:
    return RobenchError(
        f"Cannot read {path} ({first_line(error)}). Restore it, or delete it and repeat the "
        "command that made it."
    )


def _read_table(path: Path) -> pa.Table:
    try:
        return pq.ParquetFile(path).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise _damaged(path, error) from error


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path, error) from error


def _read_manifest(path: Path) -> Manifest:
    fields = _read_json(path)
    try:
        if fields["format_version"] > FORMAT_VERSION:
            raise RobenchError(
                f"{path} is in format {fields['format_version']}, and this robench reads up to "
                f"{FORMAT_VERSION}. Upgrade robench to open it."
            )
        return Manifest(**fields | {"checks": [Check(**check) for check in fields["checks"]]})
    except (KeyError, TypeError) as error:
        raise _damaged(path, error) from error
