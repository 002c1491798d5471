"""What `evaluate` returns."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from robench.report import accuracy_figure, refresh_report, summarise, terminal_table
from robench.report.files import check_destination
from robench.report.page import notebook_html
from robench.report.study import arrange
from robench.run.stored_run import StoredRun
from robench.store import Run, Store

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result:
    def __init__(self, stored_runs: list[StoredRun], leader: bool = True) -> None:
        self._stored_runs = stored_runs
        self.leader = leader  # under torchrun, only rank 0 is sure to see every record
        self.notes = list(
            dict.fromkeys(filter(None, (one.pair.images.note for one in stored_runs)))
        )

    @cached_property
    def runs(self) -> list[Run]:
        return [stored.store.run(stored.manifest).as_asked() for stored in self._stored_runs]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each model, attack and radius."""
        return summarise(self.runs)

    @cached_property
    def records(self) -> pd.DataFrame:
        """A row for each model, attack, image and radius. Transfer rows name their `source`."""

        curves = {id(one.runs[0]): (g, one) for g in arrange(self.runs) for one in g.curves}

        def labelled(run: Run) -> pd.DataFrame:
            group, curve = curves[id(run)]
            names = {"model": curve.model.label, "attack": curve.attack}
            names |= {"source": group.source_of(curve).label} if run.manifest.source else {}
            tags = curve.model.tags.items()
            names |= {"tag_" * (key in {*names, *run.records}) + key: value for key, value in tags}
            return run.records.assign(**names)[[*names, *run.records.columns]]

        return pd.concat(map(labelled, self.runs), ignore_index=True)

    def plot(self, x: str | None = None) -> "Figure":
        """Accuracy against eps, or against a numeric tag or attack setting."""
        return accuracy_figure(self.runs, x)

    def save(self, folder: str | Path) -> None:
        """Write records, manifests and the whole report, beside any runs already there."""
        check_destination(folder)
        store = Store(folder)
        for stored in self._stored_runs:
            manifest, images = stored.manifest, stored.pair.identities
            store.add_records(manifest, stored.store.records(manifest, images))
            if examples := stored.store.examples(manifest):
                store.add_examples(manifest, examples)
            store.begin(manifest, images)
        refresh_report([folder], folder)

    def _repr_html_(self) -> str:
        return notebook_html(self.runs, self.notes)

    def __repr__(self) -> str:
        return "\n\n".join([terminal_table(self.runs), *self.notes])
