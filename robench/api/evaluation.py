"""An evaluation from start to end: load, see what is missing, preflight, attack, report."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from robench.api.result import Result
from robench.attacks.plans import plan_for, recorded
from robench.diagnostics import quick
from robench.diagnostics.preparation import overshoot_checks, prepare_model
from robench.engine.model_on_data import ModelOnData, load_pairs, modules_of
from robench.report import refresh_report
from robench.run.job import Job
from robench.run.ranks import Ranks, join_ranks
from robench.run.runner import Runner
from robench.run.stored_run import AnyStore, StoredRun, manifest_for, transfer_manifest
from robench.runtime.device import evaluation_mode, pick_device
from robench.spec.errors import RobenchError
from robench.spec.settings import Settings, checked_settings
from robench.store import MemoryStore, Store
from robench.threats.norms import NORMS

JobMaker = Callable[[list[ModelOnData], Settings, AnyStore, torch.device], list[Job]]


def evaluate(
    model: Any,
    data: Any = "sample",
    attack: Any = "bim",
    eps: Any = 8 / 255,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Accuracy under attack at each radius in `eps`, which is on the [0,1] scale.

    `model` is a name, a card, an `nn.Module` on [0,1] input, or a list or dict of those. `data` is
    a name, a mapping of settings, (images, labels), a `Dataset` or a `DataLoader`. `attack` is a
    name, a mapping such as `{"name": "pgd", "steps": 40}`, a function, or a list of those.

    The other settings are the command line's: `norm`, `target`, `device`, `precision`,
    `batch_size`, `seed`, `preflight`, `transfer` and `export`. Nothing is written without `out`.
    """
    checked = checked_settings(attack=attack, eps=eps, **settings)
    return reported(run_jobs(model, data, checked, out, attack_jobs, progress), out)


def reported(result: Result, out: str | Path | None) -> Result:
    if out is not None and result.leader:
        refresh_report([out], out)
    return result


def attack_jobs(
    pairs: list[ModelOnData], settings: Settings, store: AnyStore, device: torch.device
) -> list[Job]:
    jobs = []
    for attack in settings.attacks:
        make_plan = partial(plan_for, attack, NORMS[settings.norm])
        manifests = [manifest_for(one, recorded(attack), settings, device) for one in pairs]
        for pair, manifest in zip(pairs, manifests, strict=True):
            transfers = [
                StoredRun(store, other, transfer_manifest(manifest, scored))
                for other, scored in zip(pairs, manifests, strict=True)
                if settings.transfer
            ]
            jobs.append(Job(StoredRun(store, pair, manifest), attack, make_plan, transfers))
    return jobs


def run_jobs(
    model: Any,
    data: Any,
    settings: Settings,
    out: str | Path | None,
    make_jobs: JobMaker,
    progress: bool = True,
) -> Result:
    if settings.export and out is None:
        raise RobenchError("export needs a folder to write to. Give out= as well.")
    store = MemoryStore() if out is None else Store(out)
    with join_ranks(wanted=out is not None) as ranks:
        device = pick_device(settings.device, ranks.local_rank)
        with evaluation_mode(
            [], device
        ):  # loaders and factories may draw from the global generator
            pairs = load_pairs(model, data, settings)
        with evaluation_mode(modules_of(pairs), device):
            jobs = make_jobs(pairs, settings, store, device)
            runners = _prepare(jobs, settings, device, store, ranks.rank == 0)
            _run(runners, ranks, progress)
        for job in jobs:
            if job.export and ranks.rank == 0:
                job.export.finish()
    return Result([stored for job in jobs for stored in job.stored_runs], leader=ranks.rank == 0)


def _prepare(
    jobs: list[Job], settings: Settings, device: torch.device, store: AnyStore, leader: bool
) -> list[Runner]:
    """Check every model before any is attacked, then declare every run before any starts."""
    earlier = {manifest.records_key: manifest for manifest in store.manifests()}
    due = [job for job in jobs if len(job.missing) or job.own.manifest.records_key not in earlier]
    needed = dict.fromkeys(stored.pair for job in due for stored in job.stored_runs)
    prepared_models = {pair: prepare_model(pair, settings, device) for pair in needed}
    runners = [Runner(job, prepared_models, settings) for job in due]
    for runner in runners:
        _examine(runner, settings)
    for job in jobs if leader else []:
        for stored in job.stored_runs:
            if job not in due and (before := earlier.get(stored.manifest.records_key)):
                stored.begin(checks=before.checks, environment=before.environment)
            else:
                stored.begin()
    return runners


def _examine(runner: Runner, settings: Settings) -> None:
    prepared, plan, job = runner.prepared, runner.plan, runner.job
    prepared.require_gradients(plan)
    if job.transfers and not plan.single:
        raise RobenchError(
            f"transfer=true uses last iterates, and attack={job.attack['name']} has none. "
            "Use fgsm, bim, pgd, mifgsm, apgd, square or your own attack."
        )
    found = prepared.checks() + quick.schedule_checks(job.attack, settings.radii[-1])
    job.own.manifest = replace(
        job.own.manifest, checks=found + overshoot_checks(prepared, plan, settings)
    )


def _run(runners: list[Runner], ranks: Ranks, progress: bool) -> None:
    total = sum(len(runner.job.missing) for runner in runners)
    with tqdm(total=total, unit="image", disable=not (progress and total) or ranks.rank > 0) as bar:

        def advance(images: int = 0) -> None:
            bar.update(max(min(ranks.advance(images), total) - bar.n, 0))

        while runners:
            runner = runners.pop(0)  # and so let go of its copy of the model
            own = runner.job.own
            bar.set_description(f"{own.pair.name}, {own.manifest.attack['name']}")
            runner.run(ranks, advance)
            if ranks.rank == 0 and (search := runner.description):
                own.manifest = replace(own.manifest, environment=own.manifest.environment | search)
                own.store.begin(own.manifest, own.pair.identities)
        ranks.finish(advance)
