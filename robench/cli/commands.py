"""The commands that need torch."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from robench.cli.request import Request
from robench.spec.errors import RobenchError
from robench.spec.radii import radius_labels
from robench.store import Run, refuse_foreign, write_files

PICTURE = "example.png"


@dataclass(frozen=True)
class Outcome:
    status: int = 0
    runs: list[Run] = field(default_factory=list)  # to report, once all jobs have ended
    notes: list[str] = field(default_factory=list)
    tables: str = ""  # of results that are no attack's


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def execute(request: Request) -> Outcome:
    # Compiled models outlast a reboot here, as they do not in torch's own folder under /tmp.
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "robench", "compiled").expanduser()
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    if request.command == "show":
        return _show(request)
    if request.command == "corruptions":
        return _corruptions(request)
    if request.command != "score" and is_leader():
        settings = request.settings
        labels = radius_labels(settings.radii, settings.norm)
        values = [
            f"{label} = {radius:.4g}" if "/" in label else label
            for label, radius in zip(labels, settings.radii, strict=True)
        ]
        print(f"Radii ({settings.norm}, pixels in [0,1]): {', '.join(values)}", flush=True)
    return _check(request) if request.command == "check" else _evaluate(request)


def _evaluate(request: Request) -> Outcome:
    from robench.api.evaluation import result_of
    from robench.run.execution import run_evaluation
    from robench.run.scoring import run_scoring

    model, data, settings, out = request.model, request.data, request.settings, request.out
    if request.command == "evaluate":
        result = result_of(run_evaluation(model, data, settings, out))
    elif given := request.extras["adversarial"]:
        result = result_of(run_scoring(model, data, str(given), settings, out, True))
    else:
        raise RobenchError("score needs adversarial=PATH: a folder of images, or an array file.")
    notes = [f"Images: {Path(out, 'export')}"] * bool(settings.export) + result.notes
    return Outcome(0, result.runs, notes) if result.leader else Outcome()


def _corruptions(request: Request) -> Outcome:
    from robench.api.corruptions import corruptions_with

    wanted = request.extras["corruption"], request.extras["severity"]
    result = corruptions_with(request.model, request.data, request.settings, request.out, *wanted)
    return Outcome(tables=repr(result) if result.leader else "")


def _check(request: Request) -> Outcome:
    from robench.report import checks_table
    from robench.run.checking import run_checklist

    results = run_checklist(request.model, request.data, request.settings, request.out)
    for name, checks in results.items():
        print(f"\n{name}\n{checks_table(checks)}")
    print(f"\nChecks: {Path(request.out, 'checks.json')}")
    return Outcome(int(any(one.status == "fail" for checks in results.values() for one in checks)))


def _show(request: Request) -> Outcome:
    from robench.run.showing import show

    image, label, run = (request.extras[key] for key in ("image", "label", "run"))
    image = None if image is None else str(image)
    if request.out_is_typed:
        refuse_foreign(request.out, [PICTURE])
    shown = show(request.model, request.data, image, label, request.settings, run)
    write_files(request.out, {PICTURE: shown.png}, back_up_foreign=True)
    return Outcome(notes=[shown.text, f"Picture: {Path(request.out, PICTURE)}"])
