"""A card's YAML, or a mapping given inline, as plain data of bounded size."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from robench.spec.errors import RobenchError, first_line

MAX_CARD_BYTES = 128 * 1024
MAX_CARD_VALUES = 30_000
MAX_CARD_DEPTH = 20


class _CardLoader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges of merges grow exponentially, before there is any data to count.
        if len(node.value) > MAX_CARD_VALUES:
            raise _too_large()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                line = key.start_mark.line + 1
                raise RobenchError(f"Line {line} sets '{key.value}' a second time. Keep one.")
            seen.add(key.value)
            if key.value.lower() == "classes" and isinstance(value, yaml.SequenceNode):
                # YAML would read the names `no` and `010` as False and 8.
                for name in value.value:
                    if isinstance(name, yaml.ScalarNode):
                        name.tag = "tag:yaml.org,2002:str"
        return node


# PyYAML takes 1e-5 for text.
_CardLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CARD_BYTES + 1)
        if len(content) > MAX_CARD_BYTES:
            raise _too_large()
        return yaml.load(content, _CardLoader)
    except RobenchError:
        raise
    except RecursionError:
        raise _too_large() from None
    except yaml.reader.ReaderError as error:
        raise RobenchError(
            f"It is not UTF-8 text ({error.reason} at position {error.position}). Save it as UTF-8."
        ) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise RobenchError(
            f"It is not valid YAML at or before line {line}: {error.problem}. Write `key: value` "
            "lines, start a title or note with #, use plain spaces (no tabs or no-break "
            "spaces), and leave double quotes off Windows paths."
        ) from error
    except (OSError, ValueError, LookupError, AttributeError) as error:
        raise RobenchError(f"It cannot be read ({first_line(error)}).") from error


def plain(data: object) -> Any:
    """`data` in JSON's types. Aliases count each time they are used."""
    count = 0

    def convert(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1 + (len(value) // 100 if isinstance(value, str) else 0)
        if count > MAX_CARD_VALUES or depth > MAX_CARD_DEPTH:
            raise _too_large()
        if isinstance(value, Mapping):
            return {str(key): convert(item, depth + 1) for key, item in value.items()}
        if hasattr(value, "tolist"):
            return convert(value.tolist(), depth + 1)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, Sequence):
            return [convert(item, depth + 1) for item in value]
        raise RobenchError(
            f"It holds a {type(value).__name__}. Use only text, numbers, lists and mappings, "
            "and put dates in quotes."
        )

    return convert(data, 0)


def _too_large() -> RobenchError:
    return RobenchError(
        f"It is over the limit for cards: {MAX_CARD_BYTES // 1024} KiB, {MAX_CARD_VALUES:,} values "
        f"with aliases expanded, {MAX_CARD_DEPTH} levels. Put long class lists in a file."
    )
