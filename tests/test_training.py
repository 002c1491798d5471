"""A training loop that attacks each batch and evaluates each epoch."""

import subprocess
import sys

import pandas as pd
import pytest

from robench.cli import run

JOB = """
import sys, torch, robench
from torch import distributed, nn
from robench.data import open_images
from robench.models import load_model

distributed.init_process_group("gloo")
rank = distributed.get_rank()
sample = open_images("sample", load_model("fashion_standard").preprocessing, None, 0)
x, y = sample.read(range(500)).pixels / 255, torch.tensor(sample.labels[:500])
torch.manual_seed(0)
layers = nn.Conv2d(1, 8, 4, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(392, 10)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
attack, optimiser = robench.PGD(model, steps=3), torch.optim.Adam(model.parameters(), 0.01)
for epoch in range(4):
    if epoch == 3:  # a collapse
        nn.init.zeros_(layers[-1].weight)
    if rank == 0:
        robench.evaluate(model, (x[400:], y[400:]), attack, tags={"epoch": epoch}, out=sys.argv[1])
    assert model.training and layers[1].training
    for batch in torch.arange(rank, 400, 2).split(25):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(attack(x[batch], y[batch])), y[batch]).backward()
        optimiser.step()
distributed.destroy_process_group()
"""


@pytest.mark.full
def test_one_rank_logs_every_epoch_of_a_distributed_job(tmp_path):
    (script := tmp_path / "train.py").write_text(JOB)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    out = tmp_path / "curve"
    done = subprocess.run([*torchrun, script, out], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    assert run(["report", str(out), "x=epoch"]) == 0
    summary = pd.read_csv(out / "summary.csv")
    accuracy = summary[summary["attack"] == "pgd"].set_index("epoch")["accuracy"].sort_index()
    assert accuracy.index.tolist() == [0, 1, 2, 3]
    assert max(accuracy[0], accuracy[3]) < 0.25 and min(accuracy[1], accuracy[2]) > 0.4
