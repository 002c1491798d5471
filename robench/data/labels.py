"""From a data set's labels to a model's class indices, by id, name or number."""

import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from robench.spec.classes import WORDNET_ID, Classes, imagenet_classes, read_classes
from robench.spec.errors import RobenchError

# Spreadsheets write 3 as 3.0 or 3,00, and NumPy's savetxt as 3.000000000000000000e+00.
WHOLE_NUMBER = re.compile(r"-?\d{1,18}([.,]00?)?|-?\d(\.\d{1,20})?[eE]\+0?\d")


def named_classes(setting: object) -> Classes:
    """The value of dataset.classes: `imagenet`, a list or a file."""
    if isinstance(setting, list | tuple):
        return Classes.of(setting)
    return imagenet_classes() if setting == "imagenet" else read_classes(str(setting))


def label_vector(values: np.ndarray, what: str = "labels") -> np.ndarray:
    """One integer or text for each image, from a vector, a column or one-hot rows."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1:
        raise RobenchError(
            f"The {what} have shape {values.shape} and are not one-hot. "
            "Give one class for each image."
        )
    if values.dtype.kind in "USO":
        return values.astype(str)
    if values.dtype.kind == "f" and not (whole := np.nan_to_num(values).round() == values).all():
        raise RobenchError(
            f"The {what} include {values[~whole][0]}, in row {np.flatnonzero(~whole)[0]}. "
            "Give a whole class number for each image."
        )
    return values.astype(np.int64)


@dataclass(frozen=True)
class LabelMap:
    own: Classes | None  # what the set's numbers mean
    model: Classes | None
    first_label: int = 0

    def __call__(self, values: np.ndarray, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each image's class as the model numbers it, and as the set calls it."""
        distinct, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        indices, names = [], []
        for value, row in zip(self._parsed(distinct.tolist()), first, strict=True):
            try:
                index, name = self._resolve(value)
            except RobenchError as error:
                raise RobenchError(f"Image {ids[row]}: {error}") from None
            indices.append(index)
            names.append(name)
        if self.own and len(set(indices)) < len(set(names)):
            twice = next(index for index in indices if indices.count(index) > 1)
            raise RobenchError(
                f"Two classes of the data set match the model's class {twice}. "
                "List the model's classes by WordNet id, or give them distinct names."
            )
        return np.array(indices, np.int64)[inverse], np.array(names)[inverse]

    def _parsed(self, values: list[int] | list[str]) -> list[int | str]:
        """Digits are numbers, unless all labels are the names of classes."""
        known = self.own or self.model
        texts = [value.strip() for value in values if isinstance(value, str)]
        if not texts:
            return [*values]
        if known and not self.first_label and all(map(known.matches, texts)):
            return [*texts]
        return [_as_number(text) for text in texts]

    def _resolve(self, value: int | str) -> tuple[int, str]:
        known = self.own or self.model
        if isinstance(value, int):
            value = index = self._checked_number(value, known)
        elif known and not (known.wordnet_ids or known.matches(value)) and _is_imagenet_id(value):
            index = _translate(imagenet_classes().index(value), imagenet_classes(), known)
        elif known:
            index = self._by_name(value, known)
        else:
            raise RobenchError(
                f"its class is named '{value}', but the model does not name its classes. Add "
                "classes to its card, or set dataset.classes to imagenet, or to a list or file "
                "of names in the order of the model's logits."
            )
        if not self.own:
            return index, str(value)
        ids = self.own.wordnet_ids
        name = ids[index] if ids else f"{index} {self.own.names[index]}"
        return _translate(index, self.own, self.model) if self.model else index, name

    def _checked_number(self, label: int, known: Classes | None) -> int:
        index = label - self.first_label
        if label < 0:
            raise RobenchError(
                f"its label is {label}, which marks unlabelled data, as in many test splits. "
                "Choose a labelled dataset.split, such as validation."
            )
        if index < 0:
            raise RobenchError(
                f"its label is {label}, but these labels should count from {self.first_label}. "
                "Check dataset.first_label."
            )
        if known and index >= len(known.names):
            raise RobenchError(
                f"its label or target is {label}, but there are {len(known.names)} classes, "
                f"counted from {self.first_label}. For labels that count from 1 set "
                "dataset.first_label=1. If the highest label stands for class 0, as in SVHN's "
                "files, turn it into 0. Otherwise check that model and data belong together."
            )
        return index

    def _by_name(self, name: str, known: Classes) -> int:
        try:
            return known.index(name)
        except RobenchError as error:
            if known.matches(name):
                raise
            whose = "the data set's" if self.own else "the model's"
            raise RobenchError(
                f"{error} Labels must be among {whose} classes, by name, WordNet id or number."
            ) from None


def _as_number(text: str) -> int | str:
    number = Decimal(text.replace(",", ".")) if WHOLE_NUMBER.fullmatch(text) else None
    return text if number is None or number % 1 else int(number)


def _is_imagenet_id(name: str) -> bool:
    return bool(WORDNET_ID.fullmatch(name) and imagenet_classes().matches(name))


def _translate(index: int, own: Classes, model: Classes) -> int:
    """The model's index of one of the set's classes."""
    name = own.names[index]
    if not own.synonyms and all(map(str.isdecimal, own.names)):
        return model.index(name)
    if own == model or model.names == tuple(map(str, range(len(own.names)))):
        return index
    spellings = [*(own.wordnet_ids or ())[index : index + 1]]
    if not (spellings and model.wordnet_ids):
        text = (own.synonyms or own.names)[index]
        spellings += [text, *text.split(",")]
    for spelling in spellings:
        if model.matches(spelling):
            return model.index(spelling)
    raise RobenchError(
        f"its class '{name}' is not among the model's ({', '.join(model.names[:3])}, ...). Choose "
        "a data set with the model's classes or, if only the spelling differs, list the model's "
        "names in the data set's order as dataset.classes."
    )
