"""Nothing finished is lost, computed twice, or mixed with what differs from it."""

import errno
import os

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from toys import Wrapped, convnet, evaluate, exact_radii, grid, linear

from robench.engine import journal
from robench.engine.loop import Loop
from robench.report import load_runs, write_report
from robench.spec.errors import RobenchError
from robench.store import Store

RADII = [0.002, 0.004, 0.008]
VERDICT = ["image_id", "eps", "prediction", "correct"]


class Counted(Wrapped):
    images, most = 0, 10**9

    def forward(self, x):
        if len(x) > Counted.most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        Counted.images += len(x)
        return self.model(x)


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(Counted, "images", 0)
    model, x, y = convnet(images=100)
    return Counted(model, None), (x, y)


def passes(out):
    return sum(run.records["forward_passes"].sum() for run in load_runs([out]))


def record_files(out):
    return {path: path.read_bytes() for path in out.glob("records/*/*.parquet")}


def test_a_finished_command_only_checks_whose_records_these_are(toy, tmp_path):
    first = evaluate(*toy, ["pgd", "fgsm"], RADII, out=tmp_path)
    Counted.images, files = 0, record_files(tmp_path)
    again = evaluate(*toy, ["pgd", "fgsm"], RADII, out=tmp_path)
    assert Counted.images <= 12 and record_files(tmp_path) == files
    assert again.summary.equals(first.summary)
    assert again.runs[0].manifest.checks == first.runs[0].manifest.checks != []


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "auto", "fmn"])
@pytest.mark.parametrize("added", RADII)
def test_a_new_radius_costs_no_more_than_alone(toy, tmp_path, attack, added):
    settings = {"attack": attack, "precision": "fp32"}
    evaluate(*toy, eps=[eps for eps in RADII if eps != added], out=tmp_path, **settings)
    before = passes(tmp_path)
    grown = evaluate(*toy, eps=RADII, out=tmp_path, **settings)
    alone = evaluate(*toy, eps=added, **settings)
    assert 0 < passes(tmp_path) - before <= alone.summary["forward_passes"][0]
    assert (grid(grown) != grid(evaluate(*toy, eps=RADII, **settings))).sum() <= 1


def test_a_radius_that_only_other_images_met_implies_no_survival(tmp_path):
    model, x, y = linear(classes=2)
    truth = exact_radii(model, x, y)
    eps = float(np.quantile(truth, 0.6))
    evaluate(model, (x[:3], y[:3]), "bim", 1.5 * eps, out=tmp_path)
    grown = evaluate(model, (x, y), "bim", [eps, 4 * eps], out=tmp_path)
    assert np.array_equal(grid(grown)[:, 0], truth > eps)


def test_more_images_models_and_attacks_add_only_themselves(toy, tmp_path):
    model, (x, y) = toy
    settings = {"eps": RADII, "precision": "fp32"}
    evaluate({"a": model}, (x[:60], y[:60]), "pgd", out=tmp_path, **settings)
    files = record_files(tmp_path)
    both = {"a": model, "b": Wrapped(model.model, lambda model, x: 2 * model(x))}
    grown = evaluate(both, (x, y), ["pgd", "fgsm"], out=tmp_path, **settings)
    assert grown.summary.equals(evaluate(both, (x, y), ["pgd", "fgsm"], **settings).summary)
    assert files.items() <= record_files(tmp_path).items()
    assert sum(len(pd.read_parquet(path)) for path in record_files(tmp_path)) == len(grown.records)


@pytest.mark.parametrize("change", ["weights", "pixels", "labels", "steps", "seed", "precision"])
def test_a_change_reuses_nothing_stale_and_destroys_nothing(toy, tmp_path, change):
    model, (x, y) = toy
    settings = {"attack": "pgd", "eps": RADII, "precision": "fp32"}
    evaluate(model, (x, y), out=tmp_path, **settings)
    files = record_files(tmp_path)
    if change == "weights":
        model.model[0].weight.data *= 1.05
    elif change == "pixels":
        x = x * 0.99
    elif change == "labels":
        y = torch.cat([(y[:9] + 1) % 10, y[9:]])
    else:
        options = {"steps": {"attack": {"name": "pgd", "steps": 1}}, "seed": {"seed": 1}}
        settings |= options.get(change, {"precision": "bf16"})
    evaluate(model, (x, y), out=tmp_path, **settings)
    runs = sorted(load_runs([tmp_path]), key=lambda run: run.manifest.created)
    shown = runs[-1]
    assert len(runs) == (1 if change == "weights" else 2)
    fresh = evaluate(model, (x, y), **settings).runs[0]
    assert shown.records[VERDICT].equals(fresh.records[VERDICT])
    assert files.items() < record_files(tmp_path).items()
    store = Store(tmp_path)
    assert [store.run(manifest).missing for manifest in store.manifests()] == [0, 0]


def test_new_weights_retire_the_other_attacks_too(toy, tmp_path):
    evaluate(*toy, ["fgsm", "bim"], out=tmp_path)
    toy[0].model[0].weight.data *= 1.05
    evaluate(*toy, "bim", out=tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["attack"].tolist() == ["bim"]


@pytest.mark.parametrize("attack", ["pgd", "auto"])
@pytest.mark.parametrize("most", [20, 3])
def test_out_of_memory_shrinks_the_batch(toy, monkeypatch, attack, most):
    expected = evaluate(*toy, attack, RADII, precision="fp32").records
    monkeypatch.setattr(Counted, "most", most)
    result = evaluate(*toy, attack, RADII, precision="fp32")
    assert result.records[VERDICT].equals(expected[VERDICT])
    assert result.runs[0].manifest.environment["batch_size"] <= most
    monkeypatch.setattr(Counted, "most", 0)
    with pytest.raises(RobenchError, match="out of memory on a single image"):
        evaluate(*toy, attack, RADII)


def test_a_full_disk_leaves_a_store_that_says_it_is_partial(toy, tmp_path, monkeypatch):
    sync = os.fsync

    def fill_up(descriptor):
        if len(record_files(tmp_path)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(RobenchError, match="No space left"):
        patch.setattr(os, "fsync", fill_up)
        evaluate(*toy, ["pgd", "fgsm"], RADII, batch_size=2, out=tmp_path)
    runs = load_runs([tmp_path])
    assert [run.missing for run in runs] == [50, 100] and not list(tmp_path.rglob("*.tmp"))
    write_report(runs, tmp_path)
    assert "partial" in (tmp_path / "table.md").read_text().lower()
    resumed = evaluate(*toy, ["pgd", "fgsm"], RADII, batch_size=2, out=tmp_path)
    assert resumed.records.equals(evaluate(*toy, ["pgd", "fgsm"], RADII, batch_size=2).records)


def test_a_corrupt_image_stops_the_run_or_is_counted(tmp_path):
    model, x, y = convnet(images=200)
    for at, image in enumerate((x * 255).round().byte().permute(0, 2, 3, 1).numpy()):
        Image.fromarray(image).save(tmp_path / f"{at}.png")
    rows = pd.DataFrame({"path": [f"{at}.png" for at in range(200)], "label": y})
    rows.to_csv(tmp_path / "list.csv", index=False)
    (tmp_path / "199.png").write_bytes((tmp_path / "199.png").read_bytes()[:80])
    data, out = {"name": "csv", "path": tmp_path / "list.csv"}, tmp_path / "out"
    with pytest.raises(RobenchError, match=r"199\.png.*skip_corrupt"):
        evaluate(model, data, batch_size=2, out=out)
    assert load_runs([out])[0].missing == 28
    result = evaluate(model, data | {"skip_corrupt": True}, batch_size=2, out=out)
    assert result.summary[["n", "skipped"]].values.tolist() == [[199, 1]]
    with pytest.raises(RobenchError, match=r"199\.png"):  # skipping is asked for every time
        evaluate(model, data, batch_size=2, out=out)


@pytest.mark.parametrize("attack", ["pgd", "auto", {"name": "square", "steps": 60}], ids=str)
@pytest.mark.parametrize("share", [0.6, 0.9])
def test_a_kill_inside_a_chunk_loses_only_the_last_moments(
    toy, tmp_path, monkeypatch, attack, share
):
    settings = {"attack": attack, "eps": RADII, "precision": "fp32", "batch_size": 32}
    turn, turns, last = Loop.turn, [], np.inf

    def counted(loop):
        if len(turns) == last:
            raise KeyboardInterrupt
        turns.append(turn(loop))
        monkeypatch.setattr(journal, "SECONDS_BETWEEN_WRITES", 0 if len(turns) % 3 == 0 else 99)

    monkeypatch.setattr(Loop, "turn", counted)
    expected, whole = evaluate(*toy, **settings).records, len(turns)
    turns, last = [], int(share * whole)
    with pytest.raises(KeyboardInterrupt):
        evaluate(*toy, out=tmp_path, **settings)
    assert not record_files(tmp_path)
    last = np.inf
    assert evaluate(*toy, out=tmp_path, **settings).records.equals(expected)
    assert len(turns) <= whole + 3 and not list(tmp_path.glob(".journal/*"))
