"""Finds loading mistakes in seconds, before any model is attacked."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import bdtr, bdtrc
from torch import Tensor, nn

from robench.engine.chunk import Chunk
from robench.engine.model_on_data import ModelOnData
from robench.models.holding import placed
from robench.runtime.device import ModelFn, out_of_memory, profile_of
from robench.search.sizes import BatchSizes
from robench.spec.errors import RobenchError, first_line
from robench.threats.goal import is_correct, predictions

SECOND_SAMPLE = 256  # if the first leaves doubt
REMEDY_SAMPLE = 64
FEWEST_IMAGES = 16
UNLIKELY = 1e-3
SUSPECT_BELOW = 0.7
CONVINCING_GAIN = 0.3  # a remedy that gains this much accuracy proves a mistake
SLACK = (0.03, 0.25)  # below and above the expected accuracy; an easier sample is no mistake
DARK, SIXTEEN_BITS = 0.25, 65535
USUAL_NORMALISATIONS = {
    "ImageNet's mean and std": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CIFAR-10's mean and std": ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)),
    "MNIST's mean and std": ((0.1307,), (0.3081,)),
    "mean and std 0.5": ((0.5,), (0.5,)),
}


def spread_sample(pair: ModelOnData, size: int = 32) -> Chunk:
    """From all over the data, which may be sorted by class."""
    order = np.random.default_rng(0).permutation(len(pair.images))
    chunk, _ = pair.read(order[:size].tolist())
    if not chunk.ids:
        raise RobenchError("None of the sampled images can be read. Check dataset.path.")
    return chunk


def in_batches(model: ModelFn, size: int) -> ModelFn:
    def call(images: Tensor) -> Tensor:
        sizes = BatchSizes(size, profile_of(images.device).launches_kernels)
        return sizes.call(lambda part: model(part.clone()), images)

    return call


def checked_logits(name: str, model: ModelFn, images: Tensor, may_be_nan: bool = False) -> Tensor:
    try:
        logits = model(images)
    except Exception as error:
        if out_of_memory(error) or isinstance(error, RobenchError):
            raise
        shape = "x".join(map(str, images.shape[1:]))
        raise RobenchError(
            f"{name} fails on images of {shape} ({first_line(error)}). Check that the data is "
            "the model's own, and its card's resize, crop and channels."
        ) from error
    if logits.ndim != 2 or len(logits) != len(images) or logits.shape[1] < 2:
        raise RobenchError(
            f"{name} returns shape {tuple(logits.shape)} for {len(images)} images. It must return "
            "a logit for each image and class, with two classes or more."
        )
    if not logits.is_floating_point() or (not may_be_nan and (predictions(logits) < 0).all()):
        raise RobenchError(f"{name} returns no finite float logits. Check its weights and std.")
    return logits


def check_classes(
    pair: ModelOnData, target: str | int, classes: int, cause: Callable[[], str]
) -> None:
    """`cause` tells why labels that count from 1 reach the number of classes."""
    images, named = pair.images, pair.classifier.classes
    if named and len(named.names) != classes:
        raise RobenchError(
            f"{pair.name} returns {classes} logits, but its card names {len(named.names)} "
            "classes. Correct `classes`."
        )
    if images.labels.max() >= classes:
        off_by_one = images.labels.max() == classes and images.labels.min() > 0
        raise RobenchError(
            f"The labels go up to {images.labels.max()}, but {pair.name} has {classes} classes. "
            + (cause() if off_by_one else "Check that the data is the model's own.")
        )
    highest = images.targets.max() if target == "dataset" and images.targets is not None else target
    if not isinstance(highest, str) and highest >= classes:
        raise RobenchError(f"There is no target {highest}: {pair.name} has {classes} classes.")


def check_fit(
    pair: ModelOnData, target: str | int, sample: Chunk, batch_size: int, may_be_nan: bool
) -> None:
    """That the model runs on these images, and has the classes that the data speaks of."""
    images, labels = sample.images(slice(None)), sample.labels
    size = pair.classifier.preprocessing.size or images.shape[2:]
    module = in_batches(placed(pair.classifier.module, images.device), batch_size)
    few = nn.functional.interpolate(images[:4], size)
    classes = checked_logits(pair.name, module, few, may_be_nan).shape[1]

    def cause() -> str:
        predicted = predictions(module(nn.functional.interpolate(images, size))).cpu()
        if (predicted == labels % classes).sum() > (predicted == labels - 1).sum():
            return (
                f"Label {classes} seems to stand for class 0, as in SVHN's files: turn it into 0, "
                "or use dataset=svhn."
            )
        return "They look off by one: set dataset.first_label=1."

    check_classes(pair, target, classes, cause)


def collapse(name: str, logits: Tensor) -> str:
    """What shows that training has diverged or died, if anything."""
    if (predictions(logits) < 0).all():
        return f"{name} returns no finite logits, so every image counts as wrong."
    if len(logits) > 1 and (logits == logits[0]).all():
        return f"{name} returns the same logits for every image, so no attack can move it."
    return ""


def accuracy_fault(pair: ModelOnData, model: ModelFn, sample: Chunk) -> str:
    """What is wrong with its clean accuracy, and the likely cause, if anything."""
    if len(sample.ids) < FEWEST_IMAGES or _Trial(pair, model, sample).looks_right():
        return ""
    larger = spread_sample(pair, SECOND_SAMPLE).to(sample.pixels.device)
    return _Trial(pair, model, larger).fault()


class _Trial:
    """Clean accuracy on a sample, and what would raise it."""

    def __init__(self, pair: ModelOnData, model: ModelFn, sample: Chunk) -> None:
        images, labels = sample.images(slice(None)), sample.labels.numpy()
        self.pair, self.model, self.images, self.labels = pair, model, images, labels
        logits = checked_logits(pair.name, model, images)
        self.classes, self.predicted = logits.shape[1], predictions(logits).cpu().numpy()
        self.right, self.total = int(is_correct(self.predicted, labels).sum()), len(labels)
        self.accuracy, self.expected = self.right / self.total, pair.classifier.expected_accuracy

    def looks_right(self) -> bool:
        if self.expected is not None:
            return -SLACK[0] <= self.accuracy - self.expected <= SLACK[1]
        return self.accuracy >= max(SUSPECT_BELOW, 1.5 / self.classes) or (
            not self._at_chance() and self._best_remedy()[0] < self.accuracy + CONVINCING_GAIN / 2
        )

    def fault(self) -> str:
        if self.expected is not None and not (self._at_chance() or self._off_expectation()):
            return ""
        finding = f"{self.pair.name} gets {self.right} of {self.total} clean images right"
        gained, cause = self._best_remedy()
        convincing = gained >= self.accuracy + CONVINCING_GAIN
        if self._at_chance():
            finding += ", no better than chance"
        elif self._off_expectation():
            finding += f", far from its expected_accuracy of {self.expected:.1%}"
        elif not convincing:
            return ""
        if gained < self.accuracy + CONVINCING_GAIN / 3:
            cause = (
                "Check the weights, mean and std, the class order, and that the data is its own."
            )
        else:
            cause += f" That gives {gained:.0%}."
        return f"{finding}. {cause}"

    def _at_chance(self) -> bool:
        chance = 1 / self.classes
        lucky = self.right == 0 or bdtrc(self.right - 1, self.total, chance) > 10 * UNLIKELY
        return lucky and bdtr(self.right, self.total, (1 + chance) / 2) < UNLIKELY

    def _off_expectation(self) -> bool:
        if self.expected is None:
            return False
        low, high = max(self.expected - SLACK[0], 0), min(self.expected + SLACK[1], 1)
        too_good = self.right > 0 and bdtrc(self.right - 1, self.total, high) < UNLIKELY
        return too_good or bdtr(self.right, self.total, low) < UNLIKELY

    def _best_remedy(self) -> tuple[float, str]:
        # Relabelling can fit any shift too, so it must do clearly better to be named.
        remedies = [*self._shifts(), *self._white_levels(), *self._normalisations()]
        best, relabelled = max(remedies, key=lambda remedy: remedy[0]), self._relabelled()
        if relabelled > best[0] + 0.1:
            return relabelled, "The class order looks wrong: list `classes` in the logits' order."
        return best

    def _shifts(self) -> Iterator[tuple[float, str]]:
        for shift, remedy in ((1, "set dataset.first_label=1"), (-1, "add 1 to each")):
            share = (self.predicted == (self.labels - shift) % self.classes).mean()
            yield share, f"The labels look off by one: {remedy}."

    def _relabelled(self) -> float:
        """Accuracy if each predicted class stood for the label that the other images give it."""
        same = self.predicted[:, None] == self.predicted
        np.fill_diagonal(same, False)
        labels, position = np.unique(self.labels, return_inverse=True)
        if len(labels) < 2 or np.bincount(position).max() > 0.6 * self.total:
            return 0.0  # always answering the commonest label would do well
        votes = same.astype(np.int64) @ np.eye(len(labels), dtype=np.int64)[position]
        return float(((votes.argmax(1) == position) & same.any(1)).mean())

    def _white_levels(self) -> Iterator[tuple[float, str]]:
        if 0 < (top := float(self.images.max())) <= DARK:
            level = 2 ** round(top * SIXTEEN_BITS).bit_length() - 1
            brighter = (self.images[:REMEDY_SAMPLE] * SIXTEEN_BITS / max(level, 1)).clamp(max=1)
            yield (
                self._share(brighter),
                f"The pixels are dark, like values up to {level} stored in 16 bits: set "
                f"dataset.white_level={level}.",
            )

    def _normalisations(self) -> Iterator[tuple[float, str]]:
        pipeline, images = self.pair.classifier.module, self.images[:REMEDY_SAMPLE]
        raw: Callable[[Tensor], Tensor] = lambda x: x  # noqa: E731
        if pipeline.mean is not None and pipeline.std is not None:
            own_mean, own_std = pipeline.mean.to(images), pipeline.std.to(images)
            raw = lambda x: x * own_std + own_mean  # noqa: E731
            yield self._share(raw(images)), "Normalisation looks doubled: set mean and std to null."
        for name, statistics in USUAL_NORMALISATIONS.items():
            mean, std = (images.new_tensor(values).view(-1, 1, 1) for values in statistics)
            if len(mean) in (1, images.shape[1]):
                share = self._share(raw((images - mean) / std))
                yield share, f"Normalisation looks missing or wrong: try {name}."
                if pipeline.mean is None:
                    share = self._share(images * std + mean)
                    yield share, f"Normalisation looks doubled: the model applies {name} twice."

    def _share(self, images: Tensor) -> float:
        return float(
            (predictions(self.model(images)).cpu().numpy() == self.labels[: len(images)]).mean()
        )
