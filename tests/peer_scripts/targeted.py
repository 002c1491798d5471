"""Targeted attacks in each of torchattacks' modes."""

import torchattacks


def main(model, images, labels):
    atk = torchattacks.MIFGSM(model, eps=8 / 255, alpha=2 / 255, steps=5, decay=0.9)
    atk.set_mode_targeted_by_function(target_map_function=lambda images, labels: (labels + 1) % 10)
    found = [atk(images, labels)]
    atk.set_mode_targeted_by_label(quiet=True)
    found.append(atk(images, (labels + 2) % 10))
    for kth_min in (1, 3):
        atk.set_mode_targeted_least_likely(kth_min)
        found.append(atk(images, labels))
    atk.set_mode_default()
    atk.eps, atk.steps = 4 / 255, 3
    found.append(atk(images, labels))
    atk = torchattacks.PGDL2(model, 0.5, 0.1, 5, False)
    atk.set_mode_targeted_by_label()
    return [*found, atk(images, (labels + 3) % 10)]
