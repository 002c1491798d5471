"""Works through a job's missing images, a chunk at a time, and stores each as it finishes."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TypeVar

import numpy as np
from torch import Tensor

import robench
from robench.diagnostics.masking import MaskingWatch
from robench.diagnostics.preparation import no_memory
from robench.engine.chunk import Chunk
from robench.engine.economy import economised
from robench.engine.journal import Journal
from robench.engine.loop import Engine
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Sweep
from robench.engine.verdicts import VerdictGrid
from robench.run import outputs, recording
from robench.run.export import Export, check_eight_bit
from robench.run.job import Job
from robench.run.ranks import Ranks
from robench.runtime import noise
from robench.runtime.device import out_of_memory
from robench.runtime.generators import seeded
from robench.spec.settings import Settings
from robench.store import Store, digest
from robench.threats.norms import NORMS

Read = TypeVar("Read")

HELD_COPIES = 4  # of an image: pixels, first gradient, closest break, and the next chunk's


class Runner:
    def __init__(
        self, job: Job, models: dict[ModelOnData, PreparedModel], settings: Settings
    ) -> None:
        self.job, self.models, self.settings = job, models, settings
        self.prepared, self.norm = models[job.pair], NORMS[settings.norm]
        self.plan = job.plan_for(self.prepared.model)
        self.target = job.pair.target(settings.target)
        self.hands_on_images = bool(job.export or job.transfers)
        self.wants_examples = settings.gallery and not job.own.store.examples(job.own.manifest)
        self.watch = MaskingWatch(self.prepared, self.plan, settings)
        self.compile_seconds = 0.0
        # On a CPU, fp32 promises the same records after any interruption.
        self.may_compile = self.prepared.profile.launches_kernels or settings.precision != "fp32"

    @cached_property
    def engine(self) -> Engine:
        settings = self.settings
        precision = self.prepared.precision(
            settings.precision, self.plan, self.norm, settings.radii
        )
        return economised(
            self.prepared.engine(self.plan, self.job.attack, precision), self.prepared
        )

    @property
    def description(self) -> dict[str, object]:
        """What the search has run on, if it has run."""
        if "engine" not in vars(self):
            return {}
        return {
            "search": self.engine.search.name,
            "eot": self.engine.search.draws,
            "batch_size": self.engine.batch_size,
            "compile_seconds": round(self.compile_seconds, 1),
            "refused": self.prepared.refused,
        }

    def run(self, ranks: Ranks, advance: Callable[[int], object]) -> None:
        job, chunks = self.job, self._chunks(ranks)
        start, total, done = time.perf_counter(), sum(map(len, chunks)), 0

        def reach(images: int) -> None:
            nonlocal done
            advance(max(images - done, 0))
            done, spent = max(images, done), time.perf_counter() - start
            # The easy images end first, so a job that has taken long will take as long again.
            self._consider_compiling(
                max(spent * (total - done) / max(done, total / 8), spent) * (done < total)
            )

        for positions, (chunk, kept) in prefetched(chunks, job.pair.read):
            before = done
            if len(kept) < len(positions):
                for stored in job.stored_runs:
                    recording.store_skipped(stored, np.setdiff1d(positions, kept))
            if len(kept):
                self._with_enough_memory(chunk, kept, lambda some, at=before: reach(at + some))
            reach(before + len(positions))

    def _chunks(self, ranks: Ranks) -> list[np.ndarray]:
        job, prepared, radii = self.job, self.prepared, len(self.settings.radii)
        passes = self.plan.passes * (1 if job.attack["early_stop"] else radii)
        copies = HELD_COPIES + radii * self.hands_on_images
        size = prepared.cost.chunk_size(prepared.batch_size, passes, copies)
        return ranks.chunks(np.asarray(job.lacking.any(1)), size)

    def _consider_compiling(self, seconds_left: float) -> None:
        if self.may_compile and seconds_left > self.prepared.profile.seconds_that_repay_compiling:
            self.may_compile = False
            start = time.perf_counter()
            self.prepared.compile(self.engine)
            self.compile_seconds = time.perf_counter() - start

    def _with_enough_memory(
        self, chunk: Chunk, positions: np.ndarray, ended: Callable[..., object]
    ) -> None:
        while True:
            try:
                with seeded(int(noise.derive(chunk.keys[0], "model")), self.prepared.device):
                    return self._attack(chunk.to(self.prepared.device), positions, ended)
            except Exception as error:
                if not out_of_memory(error):
                    raise
            if self.prepared.batch_size == 1:
                raise no_memory(self.job.pair.name)
            vars(self).pop("engine", None)
            self.prepared.shrink()

    def _attack(self, chunk: Chunk, positions: np.ndarray, ended: Callable[[int], object]) -> None:
        job, plan = self.job, self.plan
        wanted = np.array(self.settings.radii)[job.lacking[positions].any(0)]
        known = recording.known_records(job.own, positions)
        if self.hands_on_images or plan.whole_curve:  # records hold neither images nor the curve
            known = known[:0]
        radii = np.union1d(wanted, known["eps"])
        early_stop = job.attack["early_stop"]
        guide = None if len(known) and plan.monotone else plan.stages[0].guide
        sweep = self.watch.sweep_class(
            self.engine, chunk, (*radii,), self.target, early_stop, self.hands_on_images, guide
        )
        sweep.grid.recall(known.index.to_numpy(), job.pair.from_classes(known), plan.monotone)
        sweep.grid.unasked = ~np.isin(radii, wanted)
        sweep.journal = self._journal(positions, radii)
        grid = sweep.grid  # a hook that held the sweep would keep its chunk from being freed
        sweep.after_each_run = lambda: ended(int(grid.success[:, radii > 0].all(1).sum()))
        sweep.complete(plan)
        if self.hands_on_images:
            self._hand_on(sweep, positions)
        if self.wants_examples:
            self.wants_examples = not recording.store_examples(job.own, sweep)
        recording.store_verdicts(job.own, sweep.grid, positions)
        if sweep.journal:
            sweep.journal.discard()

    def _journal(self, positions: np.ndarray, radii: np.ndarray) -> Journal | None:
        own = self.job.own
        if not isinstance(own.store, Store):
            return None
        images = own.pair.identities["image_hash"].iloc[positions].tolist()
        key = digest([robench.__version__, own.manifest.records_key, images, radii.tolist()])
        return Journal(own.store.folder / ".journal" / key)

    def _hand_on(self, sweep: Sweep, positions: np.ndarray) -> None:
        """Score each radius's images on the other models, and export them."""
        job, stage = self.job, self.job.own.manifest.attack["name"]
        scorers = {stored: self._scorer(stored.pair, sweep, positions) for stored in job.transfers}
        exported, files = sweep.grid.blank(), []
        for eps in sweep.grid.radii:
            images = outputs.adversarial_images(sweep, self.plan, eps, stage)
            for scorer in scorers.values():
                scorer.grid.note(outputs.judged(scorer, self.norm, images, eps), stage)
            if job.export:
                files.append(self._save(job.export, sweep, images, eps, exported))
        for stored, scorer in scorers.items():
            recording.store_verdicts(stored, scorer.grid, positions)
        if job.export:
            records = recording.as_records(job.own, exported, positions)
            job.export.note(records.assign(file=np.array(files).T.ravel()))

    def _scorer(self, pair: ModelOnData, sweep: Sweep, positions: np.ndarray) -> Sweep:
        """The same images and targets, before another model's judge."""
        prepared = self.models[pair]
        engine = prepared.plain_engine(min(prepared.batch_size, self.prepared.batch_size))
        labels = pair.to_logits(pair.images.labels[positions])
        chunk = Chunk(sweep.ids, sweep.chunk.pixels, labels, sweep.chunk.keys, sweep.targets)
        return Sweep(engine, chunk, (*sweep.grid.radii,), "dataset", early_stop=False)

    def _save(
        self, export: Export, sweep: Sweep, images: Tensor, eps: float, exported: VerdictGrid
    ) -> list[str]:
        stage, eight_bit = self.job.own.manifest.attack["name"], self.settings.export == "png"
        if eight_bit:
            check_eight_bit(sweep.chunk.images(sweep.everyone))
        images = outputs.for_export(sweep, self.norm, images, eps, eight_bit, stage)
        exported.note(outputs.judged(sweep, self.norm, images, eps), stage)
        return export.save(sweep.ids, images, eps)


def prefetched(
    pieces: Iterable[np.ndarray], read: Callable[[list[int]], Read]
) -> Iterator[tuple[np.ndarray, Read]]:
    """Decodes the next piece while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        ready = None
        for piece in pieces:
            coming = piece, pool.submit(read, piece.tolist())
            if ready:
                yield ready[0], ready[1].result()
            ready = coming
        if ready:
            yield ready[0], ready[1].result()
