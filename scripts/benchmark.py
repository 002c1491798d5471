"""Time robench beside its peers, and print the tables of docs/performance.md.

    pip install --no-deps torchattacks adv-lib pyautoattack && pip install foolbox
    python scripts/benchmark.py [ROW ...] [--device cuda] [--quick]

Rows that need the reference checkpoints and images in ../shared are skipped without them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from statistics import geometric_mean
from typing import Any

import numpy as np
from benchmarks.workloads import SHARED, Workload, workloads

MOST_EXCESS = 0.003  # of the images, or else one, that robench may leave standing beyond the peer
HEADER = (
    "| Row | Images | Peer | ms an image | Ratio | Passes | Least possible | Of the limit "
    "| Peak GB | Standing |\n" + "|---" * 10 + "|"
)
# Further tables: the function that yields their lines, and whether it needs ../shared.
TABLES = {
    "startup": ("commands:startup", False),
    "subcommands": ("commands:subcommands", False),
    "report": ("commands:report", False),
    "scaling": ("commands:scaling", True),
    "ranks": ("commands:ranks", True),
    "corruptions": ("corruptions:corruptions", True),
    "callables": ("callables:callables", False),
    "threats": ("threats:threats", True),
}


class SideFailed(Exception):
    pass


def side(name: str, device: str, work: Workload | None = None) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.sides", name, device]
    command += [json.dumps(asdict(work))] if work else []
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    if done.returncode:
        raise SideFailed((done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    return json.loads(done.stdout.splitlines()[-1])


def compare(name: str, work: Workload, peak: dict[str, Any]) -> float:
    """Prints the row, and returns its ratio, which is NaN if robench's attack was the weaker."""
    theirs, ours = (side(one, peak["type"], work) for one in ("peer", "robench"))
    standing = [np.sum(one["held"][: work.peer_images], 0) for one in (ours, theirs)]
    equal = (standing[0] - standing[1]).max() <= max(MOST_EXCESS * work.peer_images, 1)
    each = [1000 * one["seconds"] / len(one["held"]) for one in (ours, theirs)]
    ratio = each[1] / each[0] if equal else np.nan
    setup = [theirs["batch_size"], theirs["layout"], *["autocast"] * theirs["autocast"]]
    cells = [
        f"`{name}`",
        f"{work.images:,} / {work.peer_images:,}",
        f"{theirs['peer']} ({', '.join(map(str, setup))})",
        " / ".join(f"{one:,.1f}" for one in each),
        f"**{ratio:.1f}x**" if equal else "void",
        *(" + ".join(f"{one:,.1f}" for one in ours[key]) for key in ("passes", "least")),
        f"{ours['flops'] / peak['half' if '16' in ours['search'] else 'single']:.0%}",
        f"{ours['memory'] / 2**30:.1f} / {theirs['memory'] / 2**30:.1f}",
        " / ".join(", ".join(map(str, one)) for one in standing),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return ratio


def comparisons(rows: dict[str, Workload], peak: dict[str, Any]) -> bool:
    """Whether every row that could run has run."""
    ratios, notes, failed = {}, [], False
    print(HEADER)
    for name, work in rows.items():
        if work.needs_shared and not SHARED.is_dir():
            notes.append(f"`{name}` needs ../shared, and is skipped.")
            continue
        try:
            ratios[name] = compare(name, work, peak)
        except SideFailed as error:
            notes.append(f"`{name}` failed: {error}")
            failed = True
    for half, precision in ((False, "float32"), (True, "half precision")):
        own = [r for name, r in ratios.items() if name[:5] == "sweep" and rows[name].half == half]
        if own:
            mean, worst = geometric_mean(own), np.min(own)
            notes.append(
                f"Mean of {len(own)} sweeps in {precision}: {mean:.1f}x; worst {worst:.1f}x."
            )
    print("", *notes, "", sep="\n")
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="all if none")
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    parser.add_argument("--quick", action="store_true", help="device tests; a row of each kind")
    arguments = parser.parse_args()
    # This process stays small, since its children's peak memory starts from its own.
    peak = side("limits", arguments.device)
    known = workloads(peak["type"] != "cpu", bool(peak["half"]), arguments.quick)
    names = arguments.rows or [*known, *([] if arguments.quick else TABLES)]
    if strangers := set(names) - {*known, *TABLES}:
        parser.error(f"no rows {sorted(strangers)}; choose from {[*known, *TABLES]}")
    half = f", and {peak['half'] / 1e12:.2f} in half precision" if peak["half"] else ""
    print(f"{peak['name']}. Limit: {peak['single'] / 1e12:.2f} TFLOP/s in float32{half}.\n")
    passed = True
    if arguments.quick and not arguments.rows:
        checks = Path(__file__).parents[1] / "tests" / "device_checks.py"
        passed = not subprocess.run([sys.executable, "-m", "pytest", "-q", checks]).returncode
    if rows := {name: known[name] for name in names if name in known}:
        passed &= comparisons(rows, peak)
    for name, (function, needs_shared) in TABLES.items():
        if name in names and needs_shared and not SHARED.is_dir():
            print(f"`{name}` needs ../shared, and is skipped.")
        elif name in names:
            with tempfile.TemporaryDirectory() as folder:
                for line in resolve_name(f"benchmarks.{function}")(Path(folder), peak["type"]):
                    print(line, flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
