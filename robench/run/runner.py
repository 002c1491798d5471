"""Works through a job's missing images, a chunk at a time, and stores each as it finishes."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
from torch import Tensor

from robench.diagnostics.preparation import no_memory
from robench.engine.loop import Engine
from robench.engine.model_on_data import ModelOnData
from robench.engine.prepared import PreparedModel
from robench.engine.sweep import Chunk, Sweep
from robench.engine.verdicts import VerdictGrid
from robench.run import outputs, recording
from robench.run.export import Export, check_eight_bit
from robench.run.job import Job
from robench.run.ranks import Ranks
from robench.runtime import noise
from robench.runtime.device import out_of_memory, seed_generator
from robench.search.compilation import SECONDS_THAT_REPAY
from robench.search.sizes import CHUNK_SECONDS
from robench.spec.settings import Settings
from robench.threats.norms import NORMS

HELD_COPIES = 4  # of an image: pixels, first gradient, closest break, and the next chunk's
OPTIMISM = 0.25  # the probe is timed in float32 on a small batch, and most images end early


class Runner:
    def __init__(
        self, job: Job, prepared_models: dict[ModelOnData, PreparedModel], settings: Settings
    ) -> None:
        self.job, self.prepared_models, self.settings = job, prepared_models, settings
        self.prepared, self.norm = prepared_models[job.pair], NORMS[settings.norm]
        self.plan = job.plan_for(self.prepared.model)
        self.target = job.pair.target(settings.target)
        self.hands_on_images = bool(job.export or job.transfers)
        self.seconds_per_image = OPTIMISM * self.plan.passes * self.prepared.seconds_per_pass
        self.wants_examples = not job.own.store.examples(job.own.manifest)
        self.compile_seconds = 0.0
        self.may_compile = not (self.prepared.device.type == "cpu" and settings.precision == "fp32")

    @cached_property
    def engine(self) -> Engine:
        settings = self.settings
        precision = self.prepared.precision(
            settings.precision, self.plan, self.norm, settings.radii
        )
        return self.prepared.engine(self.plan, self.job.attack, precision)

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
        }

    def run(self, ranks: Ranks, advance: Callable[[int], object]) -> None:
        job, prepared = self.job, self.prepared
        copies = HELD_COPIES + len(self.settings.radii) * self.hands_on_images
        passes = self.plan.passes * (1 if job.attack["early_stop"] else len(self.settings.radii))
        size = prepared.cost.chunk_size(prepared.device, prepared.batch_size, passes, copies)
        # Chunks are fixed stretches of the data, so ranks need not agree on what is missing.
        number = job.missing // ranks.agree(f"chunk/{job.own.manifest.records_key}", size)
        mine = number % ranks.count == ranks.rank
        chunks = np.split(job.missing[mine], np.flatnonzero(np.diff(number[mine])) + 1)
        left = int(mine.sum())
        for positions, (chunk, kept) in _prefetched(self._pieces(chunks), job.pair.read):
            start = time.perf_counter()
            if len(kept) < len(positions):
                for stored in job.stored_runs:
                    recording.store_skipped(stored, np.setdiff1d(positions, kept))
            if len(kept):
                self._with_enough_memory(chunk, kept)
            self.seconds_per_image = (time.perf_counter() - start) / len(positions)
            left -= len(positions)
            advance(len(positions))
            self._consider_compiling(left * self.seconds_per_image)

    def _pieces(self, chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Whole chunks, unless the machine is so slow that a kill would lose minutes."""
        for chunk in chunks:
            while len(chunk):
                slow = len(chunk) * self.seconds_per_image > 1.5 * CHUNK_SECONDS
                size = max(int(CHUNK_SECONDS / self.seconds_per_image), 1) if slow else len(chunk)
                yield chunk[:size]
                chunk = chunk[size:]

    def _consider_compiling(self, seconds_left: float) -> None:
        repays = seconds_left > SECONDS_THAT_REPAY[self.prepared.device.type]
        if repays and self.may_compile and self.plan.needs_gradient:
            self.may_compile = False
            start = time.perf_counter()
            self.prepared.compile(self.engine)
            self.compile_seconds = time.perf_counter() - start

    def _with_enough_memory(self, chunk: Chunk, positions: np.ndarray) -> None:
        while True:
            try:
                return self._attack(chunk.to(self.prepared.device), positions)
            except Exception as error:
                if not out_of_memory(error):
                    raise
            if self.prepared.batch_size == 1:
                raise no_memory(self.job.pair.name)
            vars(self).pop("engine", None)
            self.prepared.shrink()

    def _attack(self, chunk: Chunk, positions: np.ndarray) -> None:
        job, plan = self.job, self.plan
        seed_generator(noise.derive(chunk.keys[0], "model").item(), self.prepared.device)  # type: ignore
        wanted = np.array(self.settings.radii)[job.lacking[positions].any(0)]
        known = recording.known_records(job.own, positions)
        if self.hands_on_images or plan.whole_curve:  # records hold neither images nor the curve
            known = known[:0]
        radii = np.union1d(wanted, known["eps"])
        early_stop = job.attack["early_stop"]
        sweep = Sweep(self.engine, chunk, (*radii,), self.target, early_stop, self.hands_on_images)
        sweep.grid.recall(known.index.to_numpy(), job.pair.from_classes(known), plan.monotone)
        sweep.grid.settled |= ~np.isin(radii, wanted)
        sweep.complete(plan)
        if self.hands_on_images:
            self._hand_on(sweep, positions)
        if self.wants_examples:
            self.wants_examples = not recording.store_examples(job.own, sweep)
        recording.store_verdicts(job.own, sweep.grid, positions)

    def _hand_on(self, sweep: Sweep, positions: np.ndarray) -> None:
        """Score each radius's images on the other models, and export them."""
        job, stage = self.job, self.job.own.manifest.attack["name"]
        scorers = {stored: self._scorer(stored.pair, sweep, positions) for stored in job.transfers}
        exported, files = outputs.blank_grid(sweep), []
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
        prepared = self.prepared_models[pair]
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


def _prefetched(
    pieces: Iterable[np.ndarray], read: Callable[[list[int]], tuple[Chunk, np.ndarray]]
) -> Iterator[tuple[np.ndarray, tuple[Chunk, np.ndarray]]]:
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
