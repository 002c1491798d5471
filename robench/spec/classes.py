"""The classes of a model or a data set, and how a name, id or number finds one."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from numbers import Integral
from pathlib import Path

from robench.spec.errors import RobenchError, first_line, unknown
from robench.spec.presets import PACKAGE
from robench.spec.table import find_table, folded, read_columns

IMAGENET_TABLE = PACKAGE / "bundled" / "imagenet_classes.txt"
WORDNET_ID = re.compile(r"(n\d{8})(?![^\W_])[\s,;:_-]*(.*)", re.IGNORECASE)
NUMBERED_LINE = re.compile(r"(\d{1,9})[\s,;:]+(.+)")
NAME_HEADINGS = ("wnid", "name", "names", "class name", "class", "classes", "label")
NUMBER_HEADINGS = ("index", "id", "number", "class id", "class index", "label", "class")
# ImageNet's classes whose first name is also another's.
NAMESAKES = {
    "n02012849": "crane bird",
    "n03126707": "construction crane",
    "n02113186": "Cardigan Welsh corgi",
    "n03710721": "tank suit",
}


@dataclass(frozen=True)
class Classes:
    """Class names in logit order, with their WordNet ids where they have them."""

    names: tuple[str, ...]
    wordnet_ids: tuple[str, ...] | None = None
    # For each class, its names with commas between them, where it has several.
    synonyms: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(cls, names: Iterable[object]) -> "Classes":
        """From names, WordNet ids or both, as in `n01440764 tench, Tinca tinca`."""
        given = tuple(str(name).strip() for name in names)
        if not given:
            raise RobenchError("The list of classes is empty. Name one class for each logit.")
        if _in_imagenet_order(given):
            return imagenet_classes()
        if len(given) == 1001 and _in_imagenet_order(given[1:]):
            # TensorFlow's ports put a background class first.
            return _described([("", given[0]), *_imagenet_table().items()])
        ids = [match for name in given if (match := WORDNET_ID.fullmatch(name))]
        if len(ids) < len(given):
            return cls(given)
        pairs = [(match[1].lower(), match[2]) for match in ids]
        return _described([(id_, _imagenet_table().get(id_, text or id_)) for id_, text in pairs])

    @property
    def natural_names(self) -> list[str]:
        """As they would stand in a sentence, such as a zero-shot model's prompt."""
        pairs = zip(self.wordnet_ids or self.names, self.names, strict=True)
        return [NAMESAKES.get(id_, name).replace("_", " ") for id_, name in pairs]

    def index(self, given: object) -> int:
        """The class with this WordNet id, name, synonym or number."""
        found = [] if isinstance(given, Integral) else self.matches(str(given))
        if len(found) == 1:
            return found[0]
        if found:
            candidates = " or ".join(map(self._describe, found))
            raise RobenchError(f"'{given}' could be class {candidates}. Give its number or id.")
        if not re.fullmatch(r"-?\d{1,18}", str(given).strip()):
            raise unknown("class", given, self.names)
        number = int(str(given))
        if not 0 <= number < len(self.names):
            raise RobenchError(
                f"There is no class {number}: classes count from 0 to {len(self.names) - 1}."
            )
        return number

    def matches(self, name: str) -> list[int]:
        """The classes that go by this id or name or, failing that, by this synonym."""
        wordnet = WORDNET_ID.fullmatch(name.strip())
        key = _plain(wordnet[1] if wordnet else name)
        return self._by_name.get(key) or self._by_synonym.get(key, [])

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        return _lookup([*enumerate(self.names), *enumerate(self.wordnet_ids or ())])

    @cached_property
    def _by_synonym(self) -> dict[str, list[int]]:
        texts = enumerate(self.synonyms or self.names)
        return _lookup([(at, name) for at, text in texts for name in (text, *text.split(","))])

    def _describe(self, index: int) -> str:
        wordnet = f"{self.wordnet_ids[index]} " if self.wordnet_ids else ""
        return f"{index} ({wordnet}{(self.synonyms or self.names)[index]})"


@cache
def imagenet_classes() -> Classes:
    return _described(list(_imagenet_table().items()))


def read_classes(path: str | Path) -> Classes:
    """From a text file with a class on each line, or JSON: a list, or numbers to names."""
    path = Path(path).expanduser()
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            return Classes.of(_json_names(text))
        return Classes.of(_table_names(path) or _line_names(text))
    except RobenchError:
        raise
    except (OSError, ValueError) as error:
        raise RobenchError(
            f"Cannot read classes from {path} ({first_line(error)}). Give a UTF-8 text file "
            "with one class on each line, or a JSON list."
        ) from error


def _json_names(text: str) -> list[str]:
    content = json.loads(text)
    if isinstance(content, dict):
        if all(isinstance(value, int) for value in content.values()):
            content = {number: name for name, number in content.items()}
        content = _in_number_order([(int(key), value) for key, value in content.items()])
    if not isinstance(content, list):
        raise ValueError("neither a list nor classes numbered without gaps")
    return [" ".join(map(str, one)) if isinstance(one, list) else str(one) for one in content]


def _table_names(path: Path) -> list[str] | None:
    """The names in a table that has a header, ordered by its column of numbers if it has one."""
    wanted = {"name": NAME_HEADINGS} | {heading: (heading,) for heading in NUMBER_HEADINGS}
    if not (table := find_table(path, wanted, 1)):
        return None
    names, *others = read_columns(path, table, 1)[1].values()
    for cells in others:
        if all(re.fullmatch(r"\d+([.,]0)?", cell) for cell in cells):
            numbers = [int(re.split("[.,]", cell)[0]) for cell in cells]
            if not (names := _in_number_order(list(zip(numbers, names, strict=True))) or []):
                raise ValueError("the numbers do not count from 0 or 1 without gaps")
            break
    return names


def _line_names(text: str) -> list[str]:
    lines = [line for raw in text.splitlines() if (line := raw.replace('"', "").strip(" \t,;"))]
    # Where lines start with a number or an id, those above the first are a title or a header.
    numbered = [match for line in lines if (match := NUMBERED_LINE.fullmatch(line))]
    with_ids = [line for line in lines if WORDNET_ID.fullmatch(line)]
    if len(numbered) > 1 and lines[-len(numbered) :] == [match[0] for match in numbered]:
        return _in_number_order([(int(match[1]), match[2]) for match in numbered]) or lines
    return with_ids if len(with_ids) > 1 and lines[-len(with_ids) :] == with_ids else lines


def _in_number_order(pairs: list[tuple[int, str]]) -> list[str] | None:
    """The names, if their numbers count from 0 or 1 without gaps."""
    numbers = sorted(number for number, _ in pairs)
    if numbers not in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
        return None
    return [name for _, name in sorted(pairs)]


@cache
def _imagenet_table() -> dict[str, str]:
    lines = IMAGENET_TABLE.read_text(encoding="utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines)


def _described(pairs: list[tuple[str, str]]) -> Classes:
    ids, synonyms = zip(*pairs, strict=True)
    return Classes(tuple(text.split(",")[0] for text in synonyms), ids, synonyms)


def _in_imagenet_order(names: tuple[str, ...]) -> bool:
    """Published lists respell some names, so most must match and none may have moved."""
    imagenet = imagenet_classes()
    if len(names) != len(imagenet.names):
        return False
    found = [imagenet.matches(name) for name in names]
    respelled = {index for index, matches in enumerate(found) if index not in matches}
    moved = any(respelled.intersection(found[index]) for index in respelled)
    return len(respelled) < len(names) / 4 and not moved


def _plain(name: str) -> str:
    return re.sub(r"[\s_,/'-]+", " ", folded(name)).strip()


def _lookup(pairs: list[tuple[int, str]]) -> dict[str, list[int]]:
    table: dict[str, list[int]] = {}
    for index, name in dict.fromkeys((index, _plain(name)) for index, name in pairs if name):
        table.setdefault(name, []).append(index)
    return table
