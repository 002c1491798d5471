"""Accuracy on corrupted images. Each model, corruption and severity is a stored run of its own."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from robench.data import open_images
from robench.data.corrupted import PublishedSet
from robench.data.generated import corrupted, generator_name
from robench.data.opening import HeldData
from robench.diagnostics.preparation import no_memory, prepare_model
from robench.engine.chunk import Chunk
from robench.engine.judge import Answer
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.run.execution import Execution, executing
from robench.run.ranks import Ranks
from robench.run.recording import store_skipped
from robench.run.runner import prefetched
from robench.run.stored_run import StoredRun, manifest_for
from robench.runtime import noise
from robench.runtime.device import out_of_memory
from robench.runtime.generators import seeded
from robench.spec.corruptions import CLEAN, NORM, Corruption, missing_text
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.store import Manifest, digest
from robench.threats.goal import NO_CLASS, NO_TARGET, goal_gap, is_correct

HELD_COPIES = 2  # of an image: its chunk's, and the next one's
GENERATED_CHUNK = 256  # generating takes far longer than the model's pass, so store often


def run_corruptions(
    model: Any,
    data: Any,
    wanted: list[Corruption],
    settings: Settings,
    out: str | Path | None,
    progress: bool = True,
) -> tuple[Execution, list[Manifest]]:
    """The manifests are those of all ranks."""
    if settings.target != "none" or settings.transfer or settings.export:
        raise RobenchError("Corruptions take no target, transfer or export. Leave those out.")
    published = PublishedSet.named_by(data)
    generator = None if published else generator_name()
    cells = [one for one in wanted if one in published.places] if published else [CLEAN, *wanted]
    if published:
        if not cells:
            raise RobenchError(f"{published.folder} lacks {missing_text(wanted, [])}.")
        # A changed model is told by its stored answers on these images, so they must get some.
        cells.sort(key=_mildness)
        data = published.hold(cells[0])
    with executing(model, data, settings, out, progress) as execution:
        pairs, manifests = list(execution.models), []
        total, shown = len(cells) * len(pairs), progress and execution.leader
        # Models share the listing of each set, unless their weights are too many to hold together.
        shelved = any(pair.classifier.shelved for pair in pairs)
        with tqdm(total=total, unit="set", disable=not shown) as bar:
            for turn in [[pair] for pair in pairs] if shelved else [pairs]:
                manifests += _score(execution, turn, cells, published, generator, bar)
    if lacking := missing_text(wanted, cells):
        execution.notes.append(f"Not found in dataset.path: {lacking}.")
    return execution, manifests


def _score(
    execution: Execution,
    pairs: list[ModelOnData],
    cells: list[Corruption],
    published: PublishedSet | None,
    generator: str | None,
    bar: tqdm,
) -> list[Manifest]:
    ranks, before, manifests = execution.ranks, bar.n, []
    scorers = [_scorer(execution, pair, published, generator) for pair in pairs]
    for scorer in scorers if execution.leader else []:
        execution.say_if_it_supersedes(scorer.stored_run(cells[0], scorer.pair).manifest)
    ranks.gather("")

    def advance(done: int = 0) -> None:
        bar.update(before + ranks.advance(done) - bar.n)

    def opened(which: list[int]) -> list[ModelOnData]:
        cell = cells[which[0]]
        held = published.hold(cell) if published and cell != cells[0] else None
        return [_on(one.pair, held) if held else one.pair_for(cell) for one in scorers]

    # Ranks take whole sets in turn, so that only one lists and hashes each.
    own = np.arange(ranks.rank, len(cells), ranks.count)
    for (at,), on_set in prefetched(own[:, None], opened):
        for scorer, pair in zip(scorers, on_set, strict=True):
            bar.set_description(f"{pair.name}, {cells[at].name} {cells[at].severity}")
            manifests.append(asdict(scorer.complete(cells[at], pair)))
            advance(1)
    return [Manifest(**fields) for share in ranks.gather(manifests, advance) for fields in share]


def _mildness(corruption: Corruption) -> tuple[int, bool]:
    return corruption.severity, corruption.name != "brightness"


def _on(pair: ModelOnData, held: HeldData) -> ModelOnData:
    model = pair.classifier
    return replace(pair, images=open_images(held, model.preprocessing, model.classes, pair.seed))


def _scorer(
    execution: Execution, pair: ModelOnData, published: PublishedSet | None, generator: str | None
) -> "_Scorer":
    """The preflight sees the mildest images, where a right model is far above chance."""
    checked, images = pair, pair.images
    if published:
        checked = _on(pair, published.hold(min(published.places, key=_mildness)))
        checked = replace(checked, classifier=replace(pair.classifier, expected_accuracy=None))
    prepared = prepare_model(checked, execution.settings, execution.device)
    origin = generator and [images.hashes, generator, pair.seed]
    study = digest([images.description["name"], images.ids, images.logits, origin])
    return _Scorer(execution, pair, prepared, generator, study)


@dataclass(frozen=True)
class _Scorer:
    execution: Execution
    pair: ModelOnData  # on the clean images, or on the first published set
    prepared: PreparedModel
    generator: str | None
    study: str  # equal for the sets that belong in one table

    def stored_run(self, cell: Corruption, pair: ModelOnData) -> StoredRun:
        execution, attack = self.execution, cell._asdict() | {"generator": self.generator}
        settings = replace(execution.settings, norm=NORM, radii=(0.0,), precision="fp32")
        manifest = manifest_for(
            pair, execution.models[self.pair], attack, settings, execution.device
        )
        manifest = replace(
            manifest,
            data=manifest.data | {"study": self.study},
            classes=None,
            environment=manifest.environment | {"randomised": self.prepared.judge.draws > 1},
        )
        return StoredRun(execution.store, pair, manifest)

    def pair_for(self, cell: Corruption) -> ModelOnData:
        """The clean images, under the hashes of what will be made from them."""
        if not self.generator or cell == CLEAN:
            return self.pair
        images = self.pair.images
        parts = zip(images.hashes, images.key_names, strict=True)
        hashes = [f"{one} {key} {cell} {self.generator}" for one, key in parts]
        return replace(self.pair, images=replace(images, hashes=hashes))

    def complete(self, cell: Corruption, pair: ModelOnData) -> Manifest:
        """Score the images of this set that have no record yet."""
        generating = self.generator and cell != CLEAN
        stored, prepared = self.stored_run(cell, pair), self.prepared
        stored.begin()
        size = prepared.cost.chunk_size(prepared.batch_size, 1, HELD_COPIES)
        size = min(size, GENERATED_CHUNK) if generating else size
        chunks = Ranks().chunks(stored.lacking(stored.known)[:, 0], size)
        for positions, (chunk, kept) in prefetched(chunks, pair.read):
            if len(kept) < len(positions):
                store_skipped(stored, np.setdiff1d(positions, kept))
            if len(kept):
                keys = noise.derive(chunk.keys, f"{cell.name}/{cell.severity}")
                with seeded(int(keys[0]), prepared.device):
                    if generating:
                        chunk = replace(chunk, pixels=corrupted(chunk.pixels, cell, keys.tolist()))
                    records = self._records(chunk, pair.identities.iloc[kept])
                stored.store.add_records(stored.manifest, pair.to_classes(records))
        return stored.manifest

    def _records(self, chunk: Chunk, identities: pd.DataFrame) -> pd.DataFrame:
        """As of an attack of radius 0, to which the corrupted images are the clean ones."""
        logits, prediction, passes = self._answer(chunk)
        margin = goal_gap(logits, {"label": chunk.labels}).float().numpy()
        correct = is_correct(prediction, chunk.labels).numpy()
        return identities.assign(
            **dict.fromkeys(("clean_prediction", "prediction"), prediction.numpy()),
            **dict.fromkeys(("clean_margin", "margin"), margin),
            eps=0.0,
            label=chunk.labels.numpy(),
            target=NO_TARGET,
            correct=correct,
            success=~correct,
            stage=np.where(correct, "", "clean"),
            distance=np.where(correct, np.inf, 0),
            flagged=prediction.numpy() == NO_CLASS,
            forward_passes=passes.numpy(),
            backward_passes=0,
            step=-1,
        )

    def _answer(self, chunk: Chunk) -> Answer:
        prepared = self.prepared
        while True:
            try:
                placed, size = chunk.to(prepared.device), prepared.batch_size
                labels = chunk.labels.to(prepared.device)
                parts = [slice(start, start + size) for start in range(0, len(labels), size)]
                answers = [prepared.judge.answer(placed.images(one), labels[one]) for one in parts]
                return Answer(*(torch.cat(column).cpu() for column in zip(*answers, strict=True)))
            except Exception as error:
                if not out_of_memory(error):
                    raise
            if prepared.batch_size == 1:
                raise no_memory(self.pair.name)
            prepared.shrink()
