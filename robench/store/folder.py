"""An output folder. Files appear whole or not at all, and record files never change."""

import io
import json
import os
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robench.spec.errors import RobenchError, first_line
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


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write beside `path`, then rename, so that no reader or crash sees half a file."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise RobenchError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another out=, "
            "then repeat the command. Finished work is kept."
        ) from error


class Store:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()

    def begin(self, manifest: Manifest, images: pd.DataFrame) -> None:
        """Declare a run over `images` (image_id, image_hash), finished or not."""
        folder = self._run_folder(manifest)
        write_atomically(folder / "images.json", json.dumps(images.to_dict("list")))
        write_atomically(folder / "manifest.json", json.dumps(asdict(manifest), indent=1))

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
        content = json.dumps([asdict(check) for check in checks], indent=1)
        write_atomically(self.folder / "checks" / f"{model_hash}-{norm}.json", content)

    def records(self, manifest: Manifest, images: pd.DataFrame) -> pd.DataFrame:
        paths = sorted(self._records_folder(manifest).glob("*.parquet"))
        return records_of(images, map(_read_table, paths))

    def run(self, manifest: Manifest) -> Run:
        images = pd.DataFrame(_read_json(self._run_folder(manifest) / "images.json"))
        examples = self.examples(manifest)
        examples = [one for one in examples if (images["image_id"] == one.image_id).any()]
        checklist = self.folder / "checks" / f"{manifest.model['hash']}-{manifest.norm}.json"
        if checklist.exists():
            full = [Check(**check) for check in _read_json(checklist)]
            names = {check.name for check in full}
            own = [one for one in manifest.checks if one.status == "fail" or one.name not in names]
            kept = {check.name for check in own}
            manifest = replace(manifest, checks=own + [one for one in full if one.name not in kept])
        return Run.assemble(manifest, self.records(manifest, images), examples)

    def manifests(self) -> list[Manifest]:
        """Every run declared here, oldest first."""
        found = [_read_manifest(path) for path in self.folder.glob("runs/*/manifest.json")]
        return sorted(found, key=lambda manifest: manifest.created)

    def current_manifests(self) -> list[Manifest]:
        """Without the runs that a later one replaced, by its settings or its model's weights."""
        manifests = self.manifests()

        def version(manifest: Manifest, name: str) -> tuple[object, ...]:
            return (name, manifest.variant, manifest.data["name"], manifest.data["source"])

        latest = {version(one, one.model["name"]): one.model["hash"] for one in manifests}
        return [
            one
            for one in {manifest.slot: manifest for manifest in manifests}.values()
            if all(
                latest.get(version(one, model["name"]), model["hash"]) == model["hash"]
                for model in (one.model, one.source or one.model)
            )
        ]

    def examples(self, manifest: Manifest) -> list[Example]:
        path = self._records_folder(manifest) / "examples.npz"
        if not path.exists():
            return []
        with np.load(path) as file:
            columns = {key: file[key] for key in file}
        return [
            Example(**{k: v[row] if v.ndim > 1 else v[row].item() for k, v in columns.items()})
            for row in range(len(columns["image_id"]))
        ]

    def _run_folder(self, manifest: Manifest) -> Path:
        key = digest([manifest.records_key, manifest.data["hash"], manifest.slot])
        return self.folder / "runs" / f"{manifest.short_name}-{key}"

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
