"""The CUDA path, and how work is split for it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from robench.run.ranks import Ranks
from robench.runtime.device import Gpu
from robench.search.sizes import BatchSizes, Cost

SLOW = "every_attack or every_command or masking"


@pytest.mark.skipif(not torch.version.cuda, reason="the simulation needs a CUDA build of torch")
@pytest.mark.parametrize(
    "chosen", [f"not ({SLOW})", pytest.param(SLOW, marks=pytest.mark.full(minutes=3))]
)
def test_the_device_checks_pass(chosen):
    checks = Path(__file__).with_name("device_checks.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", checks, "-k", chosen]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def shares(images, count, size):
    ranks = Ranks()
    for ranks.rank in range(count):
        ranks.count = count
        yield ranks.chunks(np.ones(images, bool), size)


@pytest.mark.parametrize("multiply_adds", [10**7, 4 * 10**9, 17 * 10**9])
@pytest.mark.parametrize("passes", [20, 200, 10_000])
def test_chunks_are_several_batches_and_ranks_share_them_evenly(multiply_adds, passes):
    cost = Cost(multiply_adds, 10**8, 3 * 224 * 224 * 4, Gpu(torch.device("cuda")))
    size = cost.chunk_size(256, passes, copies=4)
    assert size >= 4 * 256
    difficulty = np.linspace(0, 1, 5000) ** 3  # as in data sorted by class
    parts = [np.concatenate(chunks) for chunks in shares(5000, 8, size)]
    work = [difficulty[part].sum() for part in parts]
    assert sorted(np.concatenate(parts)) == list(range(5000)) and max(work) < 1.01 * min(work)


@pytest.mark.parametrize("most", [1, 5, 16, 100, 4096])
def test_padding_to_fixed_shapes_changes_no_value_or_gradient(most):
    sizes, seen = BatchSizes(most, fixed=True), set()
    for rows in [*range(1, 70), 500, 513, 4097]:
        x = torch.rand(rows, 1, 1, 2, requires_grad=True)
        found = sizes.call(lambda part: seen.add(len(part)) or part.flatten(1) ** 2, x)
        assert torch.equal(found, x.flatten(1) ** 2)
        assert torch.equal(torch.autograd.grad(found.sum(), x)[0], 2 * x)
    assert len(seen) <= 3
