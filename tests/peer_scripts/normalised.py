"""A model that takes normalised images, and a loader that gives them."""

from torchattacks import BIM, FGSM, PGD
from torchvision.transforms import Normalize

MEAN, STD = [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]


def main(model, images, labels):
    images, found = Normalize(MEAN, STD)(images), []
    for atk in (
        FGSM(model, eps=4 / 255),
        BIM(model, 4 / 255, 1 / 255, 6),
        PGD(model, eps=8 / 255, alpha=2 / 225, steps=5, random_start=False),
    ):
        atk.set_normalization_used(mean=MEAN, std=STD)
        print(atk)
        adv_images = atk(images, labels)
        found += [adv_images, atk.inverse_normalize(adv_images)]
    return found
