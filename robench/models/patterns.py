"""Paths such as `runs/{method}/seed{seed}.pt`, which name many checkpoints and their tags."""

import glob
import re
from pathlib import Path

from robench.models.card import Tags
from robench.spec.errors import RobenchError

MAX_MATCHES = 1000
_WILD = re.compile(r"(\{[A-Za-z_]\w*(?::[^{}/]*)?\}|\*)")  # a format, as in {epoch:03d}, is ignored
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2})?"


def is_pattern(text: object, folder: Path) -> bool:
    return isinstance(text, str) and bool(_WILD.search(text)) and not (folder / text).is_file()


def matches(pattern: str, folder: Path) -> list[tuple[str, Tags]]:
    """Each file, written like the pattern, with its fields. In their order, numbers as numbers."""
    parts = _WILD.split(Path(pattern.replace("\\", "/")).expanduser().as_posix())
    wildcards = "".join("*" if at % 2 else glob.escape(part) for at, part in enumerate(parts))
    shape, found = _expression(parts), []
    for name in glob.iglob(wildcards, root_dir=folder):  # noqa: PTH207  (it skips hidden files)
        if (match := shape.fullmatch(Path(name).as_posix())) and (folder / name).is_file():
            found.append((match[0], {key: _value(one) for key, one in match.groupdict().items()}))
        if len(found) > MAX_MATCHES:
            raise RobenchError(f"{pattern} matches over {MAX_MATCHES} files. Narrow it.")
    if not found:
        raise RobenchError(
            f"No file matches {(folder / pattern).absolute()}. Fix the pattern: a field or * "
            "stands for part of one file's or folder's name."
        )
    return sorted(found, key=lambda one: ([(type(v) is str, v) for v in one[1].values()], one[0]))


def _expression(parts: list[str]) -> re.Pattern[str]:
    text = ""
    for at, part in enumerate(parts):
        field = part.strip("{}").partition(":")[0]
        if at % 2 == 0 or part == "*":
            text += "[^/]*" if at % 2 else re.escape(part)
        elif f"(?P<{field}>" in text:
            text += f"(?P={field})"
        else:  # a number first, so that {seed}_{method} reads 0_pgd_at as meant
            text += f"(?P<{field}>{_NUMBER}|[^/]+)"
    return re.compile(text)


def _value(text: str) -> str | int | float:
    if not re.fullmatch(_NUMBER, text):
        return text
    return int(text) if text.lstrip("-").isdecimal() else float(text)
