"""The commands that need torch."""

import os
from pathlib import Path

from robench.cli.reporting import publish
from robench.cli.request import Request
from robench.spec.errors import RobenchError
from robench.spec.radii import radius_labels


def is_leader() -> bool:
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def execute(request: Request, alone: bool) -> int:
    """`alone` is false in a multirun, which reports once, at its end."""
    # Compiled models outlast a reboot here, as they do not in torch's own folder under /tmp.
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "robench", "compiled").expanduser()
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    if request.command == "show":
        return _show(request)
    if request.command != "score" and is_leader():
        settings = request.settings
        labels = radius_labels(settings.radii, settings.norm)
        values = [
            f"{label} = {radius:.4g}" if "/" in label else label
            for label, radius in zip(labels, settings.radii, strict=True)
        ]
        print(f"Radii ({settings.norm}, pixels in [0,1]): {', '.join(values)}", flush=True)
    return _check(request) if request.command == "check" else _evaluate(request, alone)


def _evaluate(request: Request, alone: bool) -> int:
    from robench.api.evaluation import attack_jobs, run_jobs
    from robench.api.scoring import run_scoring

    model, data, settings, out = request.model, request.data, request.settings, request.out
    if request.command == "evaluate":
        result = run_jobs(model, data, settings, out, attack_jobs)
    elif given := request.extras["adversarial"]:
        result = run_scoring(model, data, str(given), settings, out, progress=True)
    else:
        raise RobenchError("score needs adversarial=PATH: a folder of images, or an array file.")
    if result.leader:
        if alone:
            publish([out], out)
        if settings.export:
            print(f"Images: {Path(out, 'export')}")
        for note in result.notes:
            print(note)
    return 0


def _check(request: Request) -> int:
    from robench.api.checklist import run_checklist
    from robench.report import checks_table

    results = run_checklist(request.model, request.data, request.settings, request.out)
    for name, checks in results.items():
        print(f"\n{name}\n{checks_table(checks)}")
    print(f"\nChecks: {Path(request.out, 'checks.json')}")
    return int(any(check.status == "fail" for checks in results.values() for check in checks))


def _show(request: Request) -> int:
    from robench.api.showing import show

    photo, label = request.extras["image"], request.extras["label"]
    out = Path(request.out).expanduser()
    shown = show(request.model, photo and str(photo), label, request.settings, out)
    print(f"{shown.caption}\nBefore: {shown.before}\nAfter:  {shown.after}\nPicture: {shown.file}")
    return 0
