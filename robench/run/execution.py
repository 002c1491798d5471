"""A command from start to end: load, see what is missing, preflight, attack."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from robench.attacks.plans import plan_for
from robench.diagnostics import quick
from robench.diagnostics.masking import concluded
from robench.diagnostics.preflight import spread_sample
from robench.diagnostics.preparation import overshoot_checks, prepare_model
from robench.engine.model_on_data import ModelOnData
from robench.report.files import check_destination
from robench.run.escalation import reasons_to_escalate, remedy_for
from robench.run.identity import identify_attack, identify_models
from robench.run.job import Job
from robench.run.loading import in_turns, loaded
from robench.run.ranks import Ranks, join_ranks
from robench.run.runner import Runner
from robench.run.stored_run import AnyStore, StoredRun, manifest_for, transfer_manifest
from robench.runtime.device import pick_device
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings
from robench.store import Manifest, MemoryStore, Store
from robench.threats.norms import NORMS


@dataclass
class Execution:
    """The loaded models, and the jobs that have been completed on them."""

    models: dict[ModelOnData, dict[str, Any]]  # each with its entry in a manifest
    settings: Settings
    store: AnyStore
    device: torch.device
    ranks: Ranks
    progress: bool
    jobs: list[Job] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def leader(self) -> bool:
        return self.ranks.rank == 0

    def stored_run(self, pair: ModelOnData, attack: dict[str, Any], **more: Any) -> StoredRun:
        manifest = manifest_for(pair, self.models[pair], attack, self.settings, self.device)
        return StoredRun(self.store, pair, replace(manifest, **more))

    def attack_jobs(
        self, attack: dict[str, Any], pairs: list[ModelOnData], **more: Any
    ) -> list[Job]:
        """`more` goes into the manifests."""
        like = spread_sample(pairs[0], 4).to(self.device).images(slice(1))
        recorded, revision = self.ranks.agree(identify_attack(attack, self.settings, like))
        if any(job.own.manifest.attack == recorded and job.attack != attack for job in self.jobs):
            recorded["number"] = len(self.jobs) + 1  # users' attacks that look alike
        more |= {"revision": revision, "title": attack["title"]}
        runs, jobs = [self.stored_run(pair, recorded, **more) for pair in pairs], []
        for own in runs:
            transfers = [
                StoredRun(self.store, other.pair, transfer_manifest(own.manifest, other.manifest))
                for other in runs
                if self.settings.transfer
            ]
            jobs.append(
                Job(own, attack, partial(plan_for, attack, NORMS[self.settings.norm]), transfers)
            )
        self.jobs += jobs
        return jobs

    def complete(self, jobs: list[Job]) -> None:
        for turn in in_turns(jobs):
            self._complete(turn)

    def _complete(self, jobs: list[Job]) -> None:
        runners = self._prepare(jobs)
        total = sum(len(runner.job.missing) for runner in runners)
        watched = [(runner.job.own, runner.watch) for runner in runners]
        with tqdm(
            total=total, unit="image", disable=not (self.progress and total and self.leader)
        ) as bar:

            def advance(images: int = 0) -> None:
                bar.update(max(min(self.ranks.advance(images), total) - bar.n, 0))

            while runners:
                runner = runners.pop(0)  # and so let go of its copy of the model
                own = runner.job.own
                bar.set_description(f"{own.pair.name}, {own.manifest.attack['name']}")
                runner.run(self.ranks, advance)
                if self.leader and (search := runner.description):
                    own.amend(environment=own.manifest.environment | search)
            self.ranks.gather("", advance)
        for own, watch in watched if self.leader else []:
            records = self.store.records(own.manifest, own.pair.identities)
            own.amend(**watch.findings(own.pair, records, own.manifest.checks))
        for job in jobs:
            if job.export and self.leader:
                job.export.finish()

    def escalate(self) -> None:
        """Run the adaptive attack on each model that has failed a masking check."""
        reasons = reasons_to_escalate(self.jobs) if self.leader else None
        asked = list(self.jobs)
        self.settings = replace(self.settings, transfer=False, export=None)
        for at, reason in self.ranks.gather(reasons)[0]:
            self.attack_jobs(remedy_for(asked[at].attack), [asked[at].pair], escalated=reason)
        if len(self.jobs) > len(asked):
            self.complete(self.jobs[len(asked) :])

    def _prepare(self, jobs: list[Job]) -> list[Runner]:
        """Check every model before any is attacked, then declare every run before any starts."""
        stored_before = self.store.manifests()
        earlier = {one.records_key: one for one in stored_before if concluded(one.checks)}
        repeated = {one.run_key: one for one in stored_before}

        def before(manifest: Manifest) -> Manifest | None:
            return repeated.get(manifest.run_key) or earlier.get(manifest.records_key)

        def is_done(job: Job) -> bool:
            found = before(job.own.manifest)
            return bool(found and concluded(found.checks) and not len(job.missing))

        due = [job for job in jobs if not is_done(job)]
        needed = dict.fromkeys(stored.pair for job in due for stored in job.stored_runs)
        prepared = {pair: prepare_model(pair, self.settings, self.device) for pair in needed}
        self.notes += [one.untrained for one in prepared.values() if one.untrained]
        runners = [Runner(job, prepared, self.settings) for job in due]
        for runner in runners:
            _examine(runner, self.settings)
        for job in jobs if self.leader else []:
            for stored in job.stored_runs:
                self.say_if_it_supersedes(stored.manifest)
                found = before(stored.manifest) if job not in due else None
                stored.begin(**_findings(found, stored.manifest) if found else {})
        return runners

    def say_if_it_supersedes(self, manifest: Manifest) -> None:
        if self.store.superseded_by(manifest):
            self.notes.append(
                f"The weights, code or behaviour of {manifest.model['name']} have changed, so its "
                "earlier runs leave the report. Their records are kept. To compare the two, give "
                "each its own checkpoint file, name or tags."
            )


def _findings(earlier: Manifest, now: Manifest) -> dict[str, Any]:
    environment = earlier.environment | {"gallery": now.environment["gallery"]}
    return {"checks": earlier.checks, "masking": earlier.masking, "environment": environment}


def _examine(runner: Runner, settings: Settings) -> None:
    prepared, plan, job = runner.prepared, runner.plan, runner.job
    prepared.require_gradients(plan)
    if job.transfers and not plan.single:
        raise RobenchError(
            f"transfer=true uses last iterates, and attack={job.attack['name']} has none. "
            "Use an attack with one loop, such as mifgsm, or your own."
        )
    found = quick.model_checks(prepared) + quick.schedule_checks(job.attack, settings.radii[-1])
    job.own.manifest = replace(
        job.own.manifest,
        checks=found + overshoot_checks(prepared, plan, settings),
        environment=job.own.manifest.environment | {"randomised": prepared.judge.draws > 1},
    )


@contextmanager
def executing(
    model: Any, data: Any, settings: Settings, out: str | Path | None, progress: bool = True
) -> Iterator[Execution]:
    if settings.export and out is None:
        raise RobenchError("export needs a folder to write to. Give out= as well.")
    store = MemoryStore() if out is None else Store(out)
    if out is not None:
        check_destination(out)
    # A script's other ranks may be busy training, so only the command line assumes that they come.
    with join_ranks(out is not None and (settings.sharded or bool(settings.command))) as ranks:
        device = pick_device(settings.device, ranks.local_rank)
        with loaded(model, data, settings, device) as pairs:
            models = dict(
                zip(pairs, ranks.agree(identify_models(pairs, store, device)), strict=True)
            )
            yield Execution(models, settings, store, device, ranks, progress)
        ranks.leave()


def run_evaluation(
    model: Any, data: Any, settings: Settings, out: str | Path | None, progress: bool = True
) -> Execution:
    with executing(model, data, settings, out, progress) as execution:
        for attack in settings.attacks:
            execution.attack_jobs(attack, list(execution.models))
        execution.complete(execution.jobs)
        if settings.escalate:
            execution.escalate()
    return execution
