"""TRADES training. Returns each epoch's loss and the accuracy under PGD at the end."""

import torch
import torchattacks
from torch.nn import functional


def main(model, images, labels):
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    atk = torchattacks.TPGD(model, eps=0.1, alpha=0.04, steps=4)
    losses = torch.zeros(4)
    for epoch in range(4):
        model.train()
        for x, y in zip(images.split(50), labels.split(50), strict=True):
            x_adv = atk(x)
            logits = model(x)
            kl = functional.kl_div(
                model(x_adv).log_softmax(1), logits.softmax(1), reduction="batchmean"
            )
            loss = functional.cross_entropy(logits, y) + 6 * kl
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses[epoch] += loss.item() * len(x) / len(images)
    model.eval()
    adv_images = torchattacks.PGD(model, eps=0.1, alpha=0.025, steps=10)(images, labels)
    return losses, (model(adv_images).argmax(1) == labels).float().mean()
