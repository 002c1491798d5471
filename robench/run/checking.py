"""Puts each model through the checklist, and stores the outcome."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from robench.diagnostics.checklist import checklist
from robench.diagnostics.preparation import prepare_model
from robench.report.curves import model_key
from robench.report.naming import shown_models
from robench.run.execution import executing
from robench.spec.settings import Settings
from robench.store import Check, Store, scrub, write_files


def run_checklist(
    model: Any, data: Any, settings: Settings, out: str | Path | None
) -> dict[str, list[Check]]:
    settings, results = replace(settings, transfer=False, target="none"), {}
    with executing(model, data, settings, out) as execution:
        prepared = {one: prepare_model(one, settings, execution.device) for one in execution.models}
        attack = settings.attacks[0]
        shown = shown_models([execution.stored_run(pair, attack).manifest for pair in prepared])
        for pair, entry in execution.models.items():
            name = shown[model_key(entry)].label
            found = results[name] = checklist(pair, prepared[pair], settings)
            if out is not None:
                Store(out).add_checks(entry["hash"], settings.norm, found)
    if out is not None:
        rows = [{"model": name} | asdict(one) for name, found in results.items() for one in found]
        content = json.dumps(scrub(rows), indent=1)
        write_files(Store(out).folder, {"checks.json": content}, back_up_foreign=True)
    return results
