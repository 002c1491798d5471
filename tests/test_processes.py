"""Kills, signals, ranks and launchers, with real processes."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import pytest

from robench.report import load_runs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}
JOB = [
    *("model=fashion_standard", "attack=[pgd,auto]", "eps=2,16", "seed=3", "precision=fp32"),
    *("device=cpu", "dataset.limit=144", "batch_size=1"),
]
# Each attempt is a fork, so that twenty of them need not each import torch.
KILLER = """
import os, random, signal, sys, time
from pathlib import Path
import robench.api.evaluation
from robench.cli import run

out, draws = Path(sys.argv[1]), random.Random(0)
stored = lambda: len(list(out.glob("records/*/*.parquet")))
for attempt in range(20):
    before = stored()
    if not (child := os.fork()):
        os._exit(run([*sys.argv[2:], f"out={out}"]))
    while attempt % 2 and stored() == before and not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.005)
    time.sleep(draws.uniform(0, 0.15 if attempt % 2 else 0.6))
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), stored(), flush=True)
"""  # noqa: E501


def command(*arguments, ranks=1):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*torchrun, f"--nproc-per-node={ranks}"] if ranks > 1 else []
    return [sys.executable, *launcher, "-m", "robench", *map(str, arguments)]


def finish(words, **options):
    options = {"capture_output": True, "text": True, "timeout": 400, "env": ENVIRONMENT} | options
    return subprocess.run(words, **options)


def start_until_stored(words, out):
    # A shell's background job ignores Ctrl-C, and would hand that on.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    options = {"env": ENVIRONMENT, "stderr": subprocess.PIPE, "text": True, "preexec_fn": heed}
    process = subprocess.Popen(words, **options)
    deadline = time.monotonic() + 120
    while len(list(out.glob("records/*/*.parquet"))) < 3:
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    return process


def records(out):
    runs = load_runs([out])
    assert not any(run.missing for run in runs)
    return pd.concat(run.records for run in runs)


def stored_rows(out):
    return sum(len(pd.read_parquet(path)) for path in out.glob("records/*/*.parquet"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    assert finish(command(*JOB, f"out={out}")).returncode == 0
    return records(out)


@pytest.mark.full
def test_killed_twenty_times(plain, tmp_path):
    killed = finish([sys.executable, "-c", KILLER, tmp_path, *JOB])
    attempts = [line.split() for line in killed.stdout.splitlines() if line.startswith("-9")]
    assert len(attempts) == 20 and int(attempts[-1][1]) >= 10
    assert any(run.missing for run in load_runs([tmp_path]))
    assert finish(command(*JOB, f"out={tmp_path}")).returncode == 0
    assert records(tmp_path).equals(plain) and stored_rows(tmp_path) == len(plain)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signals_stop_the_run_and_say_how_to_go_on(tmp_path, stop):
    process = start_until_stored(command(*JOB, f"out={tmp_path}"), tmp_path)
    process.send_signal(stop)
    _, said = process.communicate(timeout=60)
    assert process.returncode == 128 + stop
    assert "repeat the command" in said and "Traceback" not in said


@pytest.mark.full
def test_two_ranks(plain, tmp_path):
    done = finish(command(*JOB, f"out={tmp_path}", ranks=2))
    assert done.returncode == 0 and done.stdout.count("Report:") == done.stdout.count("Radii") == 1
    assert records(tmp_path).equals(plain) and stored_rows(tmp_path) == len(plain)


@pytest.mark.full
def test_two_ranks_resumed_as_one(plain, tmp_path):
    process = start_until_stored(command(*JOB, f"out={tmp_path}", ranks=2), tmp_path)
    process.terminate()
    process.communicate(timeout=60)
    assert any(run.missing for run in load_runs([tmp_path]))
    assert finish(command(*JOB, f"out={tmp_path}")).returncode == 0
    assert records(tmp_path).equals(plain) and stored_rows(tmp_path) == len(plain)


@pytest.mark.parametrize("death", ["raise ValueError('rank one is ill')", "os._exit(7)"])
def test_a_rank_that_dies_ends_the_job(tmp_path, death):
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "def attack(model, images, labels, eps):\n"
        f"    if os.environ['RANK'] == '1': {death}\n"
        "    return images\n"
    )
    arguments = ["attack=mine.py:attack", "batch_size=4", "device=cpu", "out=out"]
    done = finish(command(*arguments, ranks=2), cwd=tmp_path)
    assert done.returncode != 0 and "Report:" not in done.stdout
    assert ("rank one is ill" if "raise" in death else "exitcode: 7") in done.stderr


@pytest.mark.full
def test_submitit_jobs_share_one_folder(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = ["-m", "hydra/launcher=submitit_local", "eps=2,8", "attack=fgsm,pgd"]
    done = finish(command(*sweep, "dataset.limit=100", "device=cpu", "out=out"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    assert len(summary) == 8 and set(summary["n"]) == {100} and done.stdout.count("Report:") == 1
