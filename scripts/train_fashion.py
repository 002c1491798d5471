"""Train the two bundled Fashion-MNIST models, the robust one against robench's own PGD.

apt-get install dataset-fashion-mnist
python scripts/train_fashion.py /usr/share/datasets/fashion-mnist
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import robench
from robench.data import open_images
from robench.models import Pipeline
from robench.models.fashion import fashion_cnn
from robench.spec.pixels import Preprocessing

BUNDLED = Path(robench.__file__).parent / "bundled"
MEAN, STD = [0.5], [0.25]  # as in the two cards
EPS = 16 / 255
BATCH = 128


def training_set(folder: str, limit: int | None = None) -> tuple[Tensor, Tensor]:
    settings = {"name": "fashion_mnist", "path": folder, "split": "train", "limit": limit}
    data = open_images(settings, Preprocessing(channels=1), None, seed=0)
    return data.read(range(len(data))).pixels / 255, torch.from_numpy(data.labels)


def train(
    images: Tensor, labels: Tensor, epochs: int, attack_steps: int, seed: int = 0
) -> Iterator[dict[str, Tensor]]:
    """The weights after each epoch. One step of attack is FGSM from a random start."""
    torch.manual_seed(seed)
    model = Pipeline(fashion_cnn(), MEAN, STD)
    step = 1.25 * EPS if attack_steps == 1 else EPS / 2
    attack = attack_steps and robench.PGD(model, eps=EPS, alpha=step, steps=attack_steps)
    optimiser = torch.optim.AdamW(model.parameters())
    steps = epochs * (len(images) // BATCH + 1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for epoch in range(epochs):
        for batch in torch.randperm(len(images)).split(BATCH):
            inputs = attack(images[batch], labels[batch]) if attack else images[batch]
            loss = nn.functional.cross_entropy(model(inputs), labels[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
        yield {key: value.half() for key, value in model.network.state_dict().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds Fashion-MNIST's idx files")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()
    images, labels = training_set(arguments.folder)
    for name, attack_steps in {"fashion_standard": 0, "fashion_robust": 4}.items():
        *_, weights = train(images, labels, arguments.epochs, attack_steps)
        save_file(weights, BUNDLED / f"{name}.safetensors")


if __name__ == "__main__":
    main()
