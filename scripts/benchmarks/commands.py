"""Rows that time robench's own commands, as whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.workloads import CIFAR, PHOTOS, card

ROBENCH = [sys.executable, "-m", "robench"]


def measured(command: list[str], folder: Path, **environment: str) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status and "epsilon=3" not in command:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def line(name: str, command: list[str], folder: Path, repeats: int = 1) -> str:
    seconds, memory = min(measured(command, folder) for _ in range(repeats))
    return f"| {name} | {seconds:.2f} s | {memory:.2f} GB |"


def startup(folder: Path, device: str) -> Iterator[str]:
    yield "| Command | Time | Peak memory |\n|---|---|---|"
    default = [*ROBENCH, "attack=bim", "eps=[1,2,5]", f"device={device}", "out=default"]
    yield line("`attack=bim eps=[1,2,5]`, bundled models", default, folder)
    yield line("The same again, with nothing left to do", default, folder)
    yield line("`--help`", [*ROBENCH, "--help"], folder, 3)
    yield line("A mistyped setting", [*ROBENCH, "epsilon=3"], folder, 3)
    yield line("`report` on that run", [*ROBENCH, "report", "default", "out=again"], folder, 3)


def subcommands(folder: Path, device: str) -> Iterator[str]:
    small, large = ["model=fashion_robust", "eps=8"], ["model=timm/resnet18.a1_in1k", "eps=1"]
    small.append(f"device={device}")
    large.append(f"device={device}")
    yield line(
        "`show`, 28x28, bundled model",
        [*ROBENCH, "show", *small, "dataset=sample", "image=7"],
        folder,
    )
    yield line("`show`, 224x224, ResNet-18", [*ROBENCH, "show", *large], folder)
    for images in (16, 128):
        command = [*ROBENCH, "check", *small, f"dataset.limit={images}"]
        yield line(f"`check`, {images} images, bundled model", command, folder)
    with np.load(Path(__file__).parents[2] / "robench/bundled/fashion_mnist_sample.npz") as file:
        pixels, labels = file["images"], file["labels"]
    for images in (100, 50_000):
        rows = np.arange(images) % len(labels)
        np.savez(folder / "clean.npz", images=pixels[rows], labels=labels[rows])
        np.save(folder / "moved.npy", pixels[rows].clip(0, 247) + 8)
        command = [*ROBENCH, "score", *small, "dataset=arrays", "dataset.path=clean.npz"]
        command += ["adversarial=moved.npy", f"out=scored_{images}"]
        yield line(f"`score`, {images:,} images, bundled model", command, folder)


def report(folder: Path, device: str) -> Iterator[str]:
    studies = {
        "10 models, 8 radii, 50,000 images": "make_runs('{}', 10, 8, 50_000)",
        "60 checkpoints, 4 attacks, 10,000 images": "make_checkpoints('{}')",
    }
    for number, (name, call) in enumerate(studies.items()):
        script = f"import synthetic_runs; synthetic_runs.{call.format(number)}"
        measured([sys.executable, "-c", script], folder, PYTHONPATH=str(Path(__file__).parents[1]))
        yield line(f"`report` on {name}", [*ROBENCH, "report", str(number)], folder)


def scaling(folder: Path, device: str) -> Iterator[str]:
    with np.load(CIFAR["path"]) as file:
        np.save(folder / "images.npy", np.tile(file["images"], (50, 1, 1, 1)))
        np.save(folder / "labels.npy", np.tile(file["labels"], 50))
    job = [*ROBENCH, f"model={card('cifar10_resnet4b_at')}", "eps=[1,2,5]", f"device={device}"]
    job += ["dataset=arrays", "dataset.path=images.npy", "dataset.labels=labels.npy"]
    for images in (5_000, 50_000):
        name = f"BIM, three radii, `cifar10_resnet4b_at`, {images:,} images"
        yield line(name, [*job, f"dataset.limit={images}"], folder)


def ranks(folder: Path, device: str) -> Iterator[str]:
    job = [
        "-m",
        "robench",
        "model=timm/resnet18.a1_in1k",
        "dataset=nips2017",
        f"dataset.path={PHOTOS['path']}",
    ]
    job += [
        "attack.early_stop=false",
        "eps=2",
        "dataset.limit=48",
        f"device={device}",
    ]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    one, two = (
        measured([*launcher, *job, f"out=ranks_{len(launcher)}"], folder, OMP_NUM_THREADS="1")
        for launcher in ([sys.executable], [*torchrun, "--nproc-per-node=2"])
    )
    yield f"| BIM on ResNet-18, one single-threaded process | {one[0]:.2f} s | {one[1]:.2f} GB |"
    yield f"| The same on two ranks: {one[0] / two[0]:.2f}x | {two[0]:.2f} s | {two[1]:.2f} GB |"
