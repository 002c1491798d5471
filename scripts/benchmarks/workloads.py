"""What is measured: a model, its images and an attack, the same for every side."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

SHARED = Path(__file__).resolve().parents[3] / "shared"
NIPS = {"name": "nips2017", "path": str(SHARED / "data/nips2017")}
PHOTOS = NIPS if SHARED.is_dir() else {"name": "imagenette"}
CIFAR = {"name": "arrays", "path": str(SHARED / "data/cifar10_test_first1000.npz")}
MNIST = {"name": "mnist", "path": str(SHARED / "data/mnist")}
GRADIENT_PEERS = ("torchattacks", "foolbox", "adv-lib")
# With the images that a peer takes on a CPU, of the 500 that robench takes.
HEADLINE = {
    "resnet50.a1_in1k": 8,
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": 16,
    "mobilenetv3_small_100.lamb_in1k": 64,
    "efficientnet_b0.ra_in1k": 16,
    "convnext_atto.d2_in1k": 16,
    "regnety_002.pycls_in1k": 32,
}
HELD_OUT = {"densenet121.ra_in1k": 8, "swin_tiny_patch4_window7_224.ms_in1k": 4}


@dataclass(frozen=True)
class Workload:
    model: str  # a name or card, or with `side` an architecture that gets random weights
    data: dict[str, Any] | None
    images: int
    peer_images: int  # the first so many; a peer's time for each image does not depend on the rest
    levels: tuple[float, ...]  # radii, out of 255
    attack: str = "bim"
    steps: int = 10  # with a gradient, for an image that survives
    queries: int = 0  # without one
    targeted: bool = False
    side: int = 0  # of random images, for per-step rows
    peers: tuple[str, ...] = GRADIENT_PEERS
    half: bool = False  # whether both sides may use half precision

    @property
    def radii(self) -> list[float]:
        return [level / 255 for level in self.levels]

    @property
    def needs_shared(self) -> bool:
        return str(SHARED) in f"{self.model} {self.data}"

    def inputs(self, images: int) -> tuple[Any, Any]:
        """The model and data, as `robench.evaluate` takes them."""
        if self.data:
            return self.model, self.data | {"limit": images, "shuffle": False}
        import timm
        import torch

        from robench.models.architectures import wide_resnet

        torch.manual_seed(0)
        model = wide_resnet(28, 10) if self.model == "wrn28_10" else timm.create_model(self.model)
        pixels = torch.randint(0, 256, (images, 3, self.side, self.side), dtype=torch.uint8)
        # The class that it gives noise, so that nearly every image is attacked.
        label = model.eval()(pixels[:2] / 255).argmax(1).mode().values
        return model, (pixels, label.repeat(images))


def card(name: str) -> str:
    return str(SHARED / "models" / f"{name}.yaml")


def workloads(gpu: bool, half: bool, quick: bool = False) -> dict[str, Workload]:
    """Each row in float32 and, with `half`, again under its name and `_half`."""
    resnet, wide = "timm/resnet18.a1_in1k", card("cifar10_wrn16_2_pgd")
    step = partial(Workload, data=None, levels=(4,), steps=40)
    original = partial(
        Workload, attack="autoattack", steps=1900, queries=5000, peers=("pyautoattack",)
    )
    rows = {
        f"{kind}_{name.split('_')[0].split('.')[0]}": Workload(
            f"timm/{name}", PHOTOS, 500, peer_images, (1, 2, 5)
        )
        for kind, models in (("sweep", HEADLINE), ("held_out", HELD_OUT))
        for name, peer_images in models.items()
    }
    rows |= {
        "bundled": Workload("fashion_standard", {"name": "sample"}, 1000, 256, (1, 2, 4, 8, 16)),
        "cifar_bim": Workload(wide, CIFAR, 1000, 128, (1, 2, 4, 5, 8)),
        "fgsm": Workload(resnet, PHOTOS, 100, 32, (*range(1, 9),), "fgsm", 1),
        "targeted": Workload(resnet, NIPS, 64, 8, (1, 2, 5), "bim", 25, targeted=True),
        "step_resnet18": step("resnet18", images=16, peer_images=8, side=224),
        "auto": original(wide, CIFAR, 1000, 24, (8,), attack="auto", steps=0, queries=0),
        "autoattack_cifar": original(card("cifar10_resnet4b_at"), CIFAR, 100, 100, (2,)),
        "autoattack_mnist": original(card("mnist_pgd_at"), MNIST, 100, 100, (76.5,)),
    }
    if gpu:
        rows = {name: _for_a_gpu(row) for name, row in rows.items()} | {
            "step_resnet50": step("resnet50", images=4096, peer_images=512, side=224),
            "step_vit_b16": step("vit_base_patch16_224", images=2048, peer_images=256, side=224),
            "step_wrn28_10": step("wrn28_10", images=8192, peer_images=1024, side=32),
        }
    if quick:  # one of each kind, and nothing to download
        squeezenet = partial(replace, model=card("squeezenet1_1"), data=NIPS)
        rows = {"sweep_squeezenet": squeezenet(rows["sweep_mobilenetv3"])} | {
            "targeted": squeezenet(rows["targeted"], peer_images=128 if gpu else 8),
            "auto": replace(rows["auto"], model=card("cifar10_resnet4b_at"), levels=(2,)),
            **{
                name: rows[name]
                for name in ("bundled", "cifar_bim", "step_resnet18", "autoattack_mnist")
            },
        }
    halved = {f"{name}_half": replace(row, half=True) for name, row in rows.items() if half}
    return halved if quick and half else rows | halved


def _for_a_gpu(row: Workload) -> Workload:
    images = 2048 if row.side else 500 if row.data in (PHOTOS, NIPS) else 1000
    return replace(row, images=images, peer_images=min(images, 500))
