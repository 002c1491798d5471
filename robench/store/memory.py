"""A store that writes nothing, for evaluations without an output folder."""

from collections import defaultdict

import pandas as pd
import pyarrow as pa

from robench.store.schema import Example, Manifest, Run, as_table, records_of


class MemoryStore:
    def __init__(self) -> None:
        self._images: dict[str, pd.DataFrame] = {}
        self._tables: dict[str, list[pa.Table]] = defaultdict(list)
        self._examples: dict[str, list[Example]] = defaultdict(list)

    def begin(self, manifest: Manifest, images: pd.DataFrame) -> None:
        self._images[manifest.run_key] = images

    def add_records(self, manifest: Manifest, records: pd.DataFrame) -> None:
        self._tables[manifest.records_key].append(as_table(records))

    def add_examples(self, manifest: Manifest, examples: list[Example]) -> None:
        self._examples[manifest.records_key] = examples

    def records(self, manifest: Manifest, images: pd.DataFrame) -> pd.DataFrame:
        return records_of(images, self._tables[manifest.records_key])

    def examples(self, manifest: Manifest) -> list[Example]:
        return self._examples[manifest.records_key]

    def run(self, manifest: Manifest) -> Run:
        records = self.records(manifest, self._images[manifest.run_key])
        return Run.assemble(manifest, records, self.examples(manifest))

    def manifests(self) -> list[Manifest]:
        return []  # it starts empty, so there is never an earlier run

    def superseded_by(self, manifest: Manifest) -> list[Manifest]:
        return []
