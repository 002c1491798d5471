"""Make results/fashion_study: standard, FGSM and PGD training, each with three seeds.

apt-get install dataset-fashion-mnist
python scripts/fashion_study.py /usr/share/datasets/fashion-mnist WORK_FOLDER
"""

import argparse
import os
import shutil
from itertools import product
from pathlib import Path

import yaml
from safetensors.torch import save_file
from train_fashion import MEAN, STD, train, training_set

from robench.cli import run

STUDY = Path(__file__).resolve().parents[1] / "results" / "fashion_study"
ATTACK_STEPS = {"Standard": 0, "FGSM": 1, "PGD": 4}
SEEDS, EPOCHS, TRAINING_IMAGES, TEST_IMAGES = 3, 6, 5000, 500
CARD = {"factory": "robench.models.fashion:fashion_cnn", "mean": MEAN, "std": STD}


def train_all(folder: str) -> None:
    images, labels = training_set(folder, TRAINING_IMAGES)
    for (method, steps), seed in product(ATTACK_STEPS.items(), range(SEEDS)):
        final = Path("runs", method, f"seed{seed}.safetensors")
        if not final.exists():
            final.with_suffix("").mkdir(parents=True, exist_ok=True)
            for epoch, weights in enumerate(train(images, labels, EPOCHS, steps, seed), start=1):
                save_file(weights, final.with_suffix("") / f"epoch{epoch}.safetensors")
            save_file(weights, final)


def robench(*words: str) -> None:
    if status := run(words):
        raise SystemExit(status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="holds Fashion-MNIST's idx files")
    parser.add_argument("work", type=Path, help="for checkpoints and records; a repeat resumes")
    arguments = parser.parse_args()
    folder = str(Path(arguments.data).resolve())
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    train_all(folder)
    Path("cnn.yaml").write_text(yaml.safe_dump(CARD))
    common = ["model=cnn.yaml", "dataset=fashion_mnist", f"dataset.path={folder}", "eps=16"]
    common.append(f"dataset.limit={TEST_IMAGES}")
    weights = "model.weights=runs/{method}/seed{seed}"
    robench(*common, weights + ".safetensors", "attack=fgsm,pgd20,cw_inf,auto", "out=final")
    robench(*common, weights + "/epoch{epoch}.safetensors", "attack=pgd20", "out=epochs")
    order = f"model={','.join(ATTACK_STEPS)}"
    robench("report", "final", order)
    robench("report", "epochs", order, "x=epoch")
    STUDY.mkdir(exist_ok=True)
    for pattern in ("table.*", "appendix.*", "methods.*", "accuracy.*", "summary.csv", "rows.csv"):
        for path in Path("final").glob(pattern):
            shutil.copy(path, STUDY)
    for name in ("accuracy.pdf", "accuracy.png", "summary.csv"):
        shutil.copy(Path("epochs", name), STUDY / f"epochs_{name}")


if __name__ == "__main__":
    main()
