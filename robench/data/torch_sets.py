"""The user's own Dataset, DataLoader or iterable.

One pass copies the images to a temporary file. That freezes random transforms, and the user's
code need not be safe for threads or allow random access.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, default_collate

from robench.data.arrays import as_array, as_nhwc, checked_pixels
from robench.data.decode import CorruptImage, Decoding, ImageError
from robench.data.labels import label_vector
from robench.data.selection import limited, subset_rows
from robench.data.source import DataSettings, Raw, Source, Taken
from robench.data.spool import Spool
from robench.spec.classes import Classes
from robench.spec.errors import RobenchError, first_line
from robench.spec.table import find_column

KEYS = (
    ("image", "images", "img", "pixel_values", "x"),
    ("label", "labels", "y"),
    ("target", "targets"),
)


def torch_source(data: Any, settings: DataSettings, seed: int) -> tuple[Source, bool]:
    """The source, and whether the subset and the limit are applied to it already."""
    # A subclass that iterates in its own way may yield other images than its data set holds.
    plain_loader = isinstance(data, DataLoader) and type(data).__iter__ is DataLoader.__iter__
    dataset = data.dataset if plain_loader else data
    indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    indexed = indexed and not isinstance(dataset, IterableDataset | str | bytes)
    if not indexed and (not isinstance(dataset, Iterable) or isinstance(dataset, str | bytes)):
        raise RobenchError(
            f"Cannot read images from a {type(dataset).__name__}. Give a data set's name, "
            "(images, labels), a Dataset with a length, or a DataLoader."
        )
    copy, ids = _Copy(Decoding.of(settings)), []
    # Iterating a DataLoader draws from the global generator, which must stay as it was.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            if indexed:
                ids = _copy_rows(data, dataset, settings, seed, copy)
            else:
                _copy_stream(data, settings, copy)
        except ImageError as error:
            raise error.about(len(copy.spool), "") from error
        except RobenchError:
            raise
        except Exception as error:
            raise RobenchError(
                f"The data set raised {first_line(error)} after {len(copy.spool)} images. "
                "Check that its items can be read outside robench."
            ) from error
    if not copy.labels:
        raise RobenchError(
            "The data set yields no images. Check that it is not empty, or a used-up iterator."
        )
    labels = label_vector(np.array(copy.labels))
    # Many data sets give an item's path or index in third place.
    has_targets = all(isinstance(target, Integral) for target in copy.targets)
    has_targets = has_targets and list(map(str, copy.targets)) != ids
    by_row = len(ids) == len(labels)
    if not by_row:
        ids = _distinct([digest.hex()[:16] for digest in copy.spool.digests])
    targets = np.array(copy.targets) if has_targets else None
    return Source(ids, labels, copy.take, targets, _classes(dataset, labels)), by_row


def _copy_rows(
    data: Any, dataset: Any, settings: DataSettings, seed: int, copy: "_Copy"
) -> list[str]:
    """Copy the rows that the sampler yields, in ascending order however it shuffles."""
    loader = data if isinstance(data, DataLoader) else None
    rows: list[Any] = list(range(len(dataset)))
    if loader is not None:
        batches = [loader.sampler] if loader.batch_sampler is None else loader.batch_sampler
        rows = sorted(np.asarray(row).tolist() for batch in batches for row in batch)
    ids = _distinct([str(row) for row in rows])
    listed = subset_rows(ids, np.array([]), settings)
    chosen = [listed[at] for at in limited([ids[at] for at in listed], settings, seed)]
    rows = [rows[at] for at in chosen]
    if loader is None:
        items: Iterable[Any] = (dataset[row] for row in rows)
        batched = False
    else:
        batched = loader.batch_sampler is not None and loader.collate_fn is not default_collate
        items = DataLoader(
            dataset,
            batch_size=(loader.batch_size or 1) if batched else None,
            sampler=rows,
            collate_fn=_unchanged if loader.collate_fn is default_collate else loader.collate_fn,
            num_workers=loader.num_workers,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )
    for item in items:
        copy.add(item, batched)
    return [ids[at] for at in chosen]


def _copy_stream(data: Iterable[Any], settings: DataSettings, copy: "_Copy") -> None:
    batched = isinstance(data, DataLoader) and data.batch_sampler is not None
    first_only = settings["limit"] and not settings["shuffle"] and not settings["subset"]
    for item in data:
        copy.add(item, batched)
        if first_only and len(copy.spool) >= settings["limit"]:
            break


def _unchanged(item: Any) -> Any:
    return item


class _Copy:
    def __init__(self, decoding: Decoding) -> None:
        self.decoding, self.spool = decoding, Spool()
        self.labels: list[Any] = []
        self.targets: list[Any] = []

    def add(self, item: Any, batched: bool) -> None:
        for image, label, target in _examples(item, batched):
            if image is None or label is None:
                raise RobenchError(
                    f"Item {len(self.spool)} lacks its image or its label. Give both for each."
                )
            self.spool.append(_packed(image, self.decoding))
            self.labels.append(as_array(label, "labels").tolist())
            self.targets.append(target.tolist() if hasattr(target, "tolist") else target)

    def take(self, rows: Sequence[int]) -> Taken:
        digests = [self.spool.digests[row] for row in rows]
        return Taken(digests, lambda position: _unpacked(self.spool[rows[position]]))


def _examples(item: Any, batched: bool) -> Iterator[tuple[Any, Any, Any]]:
    """The image, label and possible target of each example in an item or a batch."""
    parts: Any = item
    if isinstance(item, Mapping):
        keys = list(item)
        found = [find_column(list(map(str, keys)), names) for names in KEYS]
        parts = [] if found[0] is None else [item[keys[at]] for at in found if at is not None]
    if not isinstance(parts, tuple | list) or len(parts) < 2:
        raise RobenchError(
            f"The data set yields a {type(item).__name__} without both image and label. Yield "
            "(image, label), (image, label, target) or a dict with 'image' and 'label'."
        )
    images, labels, targets = parts[0], parts[1], parts[2] if len(parts) > 2 else None
    if not batched and getattr(images, "ndim", 0) != 4:
        yield images, labels, targets
        return
    if len(images) != len(labels):
        raise RobenchError(
            f"A batch has {len(images)} images but {len(labels)} labels. Give one for each image."
        )
    if not isinstance(targets, torch.Tensor | np.ndarray | list | tuple):
        targets = [None] * len(images)
    yield from zip(images, labels, targets, strict=True)


def _packed(image: Any, decoding: Decoding) -> bytes:
    """A letter for the kind of image, then its array."""
    kind = b"A"
    if isinstance(image, Image.Image):
        try:
            image = decoding(image)
        except CorruptImage:
            return b"X"  # reported or skipped when it is read
        kind = b"P" if isinstance(image, Image.Image) else b"A"
        pixels = np.asarray(image)
    else:
        pixels = as_nhwc(as_array(image, "images")[None])[0]
        deep = 65535 if pixels.dtype == np.uint16 else None  # one dark image proves nothing
        pixels = checked_pixels(pixels, decoding.white_level or deep)
    if pixels.dtype == np.float32:
        levels = (pixels * 255).round().astype(np.uint8)
        if np.array_equal(levels / np.float32(255), pixels):  # from ToTensor: a quarter the size
            kind, pixels = b"F", levels
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(pixels))
    return kind + content.getvalue()


def _unpacked(content: bytes) -> Raw:
    kind = content[:1]
    if kind == b"X":
        return b""
    pixels = np.load(io.BytesIO(content[1:]))
    if kind == b"P":
        return Image.fromarray(pixels)
    return pixels / np.float32(255) if kind == b"F" else pixels


def _distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    ids = []
    for name in names:
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids


def _classes(dataset: Any, labels: np.ndarray) -> Classes | None:
    """torchvision's sets name their classes, which ImageFolder numbers in folder order."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "wnids", None) or getattr(dataset, "classes", None)
    if not isinstance(names, list | tuple) or getattr(dataset, "target_transform", None):
        return None
    return Classes.of(names) if labels.dtype.kind == "i" and labels.max() < len(names) else None
