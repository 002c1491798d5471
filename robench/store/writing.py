"""Writing files: whole or not at all, and never over someone else's."""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from robench.spec.errors import RobenchError

# A line "name<tab>hash" for each version written; format 1 has bare names. Jobs that share a
# folder only ever append, and before they write, so none takes another's file for an edited one.
INDEX = ".report-files"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write beside `path`, then rename, so that no reader or crash sees half a file."""
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with _writing(path):
        try:
            with draft.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def refuse_foreign(out: str | Path, names: Iterable[str]) -> None:
    """Raise if any of these names in `out` is taken by something that robench did not write."""
    out = Path(out).expanduser()
    taken = [name for name in names if os.path.lexists(out / name)]
    ours = _index(out)
    if foreign := [name for name in taken if name not in ours or not (out / name).is_file()]:
        raise RobenchError(
            f"{out} holds {', '.join(foreign)}, which robench did not write and will not "
            f"overwrite. Move that away, or choose another folder, such as out={out / 'robench'}."
        )


def write_files(
    out: str | Path,
    files: Mapping[str, bytes | str],
    back_up_foreign: bool = False,
    replaces: Callable[[str], object] = lambda name: False,
) -> None:
    """Write into a folder that may hold the user's files. What they edited goes to `backups/`.

    Our earlier files whose names `replaces` accepts are removed, unless they were edited.
    """
    out = Path(out).expanduser()
    if not back_up_foreign:
        refuse_foreign(out, files)
    contents = {name: one.encode() if isinstance(one, str) else one for name, one in files.items()}
    with _writing(out / INDEX):
        stale = [path.name for path in out.iterdir() if replaces(path.name)]
        stale = list(_index(out).keys() & stale)
        before = {name: one for name in [*files, *stale] if (one := _read(out / name)) is not None}
        index = _index(out)
        edited = {name for name, one in before.items() if _hash(one) not in index.get(name, ())}
        unsure = {name for name in before if index.get(name) == {""}}
        if kept := sorted(edited & files.keys() | unsure):
            for name in kept:
                backup = Path(name).with_stem(f"{Path(name).stem}-{_hash(before[name])[:8]}")
                write_atomically(out / "backups" / backup, before[name])
            which = ", ".join(kept) if len(kept) <= 3 else f"{len(kept)} files"
            print(f"{out / 'backups'} keeps your earlier {which}.", file=sys.stderr)
        new = [name for name, one in contents.items() if _hash(one) not in index.get(name, ())]
        with (out / INDEX).open("ab", buffering=0) as log:
            log.write("".join(f"{name}\t{_hash(contents[name])}\n" for name in new).encode())
        for name in before.keys() - files.keys() - (edited - unsure):
            (out / name).unlink(missing_ok=True)
    for name, content in contents.items():
        if before.get(name) != content:
            write_atomically(out / name, content)


def _index(out: Path) -> dict[str, set[str]]:
    versions: dict[str, set[str]] = {}
    for line in (_read(out / INDEX) or b"").decode(errors="replace").splitlines():
        name, _, version = line.partition("\t")
        versions.setdefault(name, set()).add(version)
    return versions


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise RobenchError(
            f"Cannot write {path}: {error.strerror}. Free some space or choose another out=, "
            "then repeat the command. Finished work is kept."
        ) from error
