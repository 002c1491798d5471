"""Users' own code, named as `module:name` or `file.py:name`."""

import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from robench.spec.errors import RobenchError, first_line, unknown

_PLATFORM = {"torch", *sys.stdlib_module_names}
# For each of the users' modules imported here: the folder searched, and its source at the time.
_imported: dict[str, tuple[Path, bytes]] = {}


def resolve(path: str, base: Path = Path()) -> Any:
    """The object that `path` names. Files are relative to `base`."""
    where, _, name = (part.strip() for part in str(path).rpartition(":"))
    if not where or not name:
        raise RobenchError(f"'{path}' does not name code. Write module:name or file.py:name.")
    try:
        if where.lower().endswith(".py"):
            found: Any = _run_file(existing_file(where, base))
        else:
            with _importing_from(base.resolve() if _holds(base, where) else Path.cwd()):
                found = importlib.import_module(where)
    except RobenchError:
        raise
    except ModuleNotFoundError as error:
        raise RobenchError(
            f"Cannot import {where}: no module '{error.name}'. Install it, or fix the name."
        ) from error
    except (Exception, SystemExit) as error:
        raise RobenchError(
            f"Importing {where} failed ({first_line(error)}). Fix it, and keep code that trains or "
            "reads arguments under `if __name__ == '__main__':`."
        ) from error
    for part in name.split("."):
        if not hasattr(found, part):
            raise unknown(f"name in {where}:", part, [n for n in dir(found) if n[0] != "_"])
        found = getattr(found, part)
    return found


def existing_file(written: str, base: Path = Path()) -> Path:
    """The file at a path as people write it, with `~` or Windows' backslashes."""
    try:
        path = base / Path(written.replace("\\", "/")).expanduser()
        if path.is_file():
            return path
        if path.is_dir():
            raise RobenchError(f"{path} is a folder. Name a file in it.")
        twins = [one for one in path.parent.glob("*") if one.name.lower() == path.name.lower()]
    except (OSError, RuntimeError) as error:
        raise RobenchError(f"Cannot open {written} ({first_line(error)}). Fix the path.") from error
    hint = f"Letter case counts: write {twins[0].name}." if twins else "Fix the path."
    raise RobenchError(f"There is no file {path.absolute()}. {hint}")


def _run_file(path: Path) -> ModuleType:
    path = path.resolve()
    # Named by its place, so that two folders may each have a net.py.
    name = "robench_plugin_" + hashlib.sha256(bytes(path)).hexdigest()[:16]
    with _importing_from(path.parent):
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = str(path)
            try:
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
    return sys.modules[name]


def _holds(folder: Path, module: str) -> bool:
    top = module.partition(".")[0]
    return (folder / f"{top}.py").is_file() or (folder / top).is_dir()


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Let imports find the modules in `folder`, as they are on disk now."""
    _forget_outdated(folder)
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        # Last place shadows nothing, and still serves imports inside functions.
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        for name in set(sys.modules) - before:
            module = sys.modules[name]
            if inspect.ismodule(module) and _is_within(module, folder):
                _imported[name] = folder, module_source(module)


def _forget_outdated(folder: Path) -> None:
    """Drop a folder's modules if one was edited, or would stand in for its namesake in `folder`."""
    outdated = {
        home
        for name, (home, source) in _imported.items()
        if (home == folder and module_source(sys.modules.get(name)) != source)
        or (home != folder and _holds(folder, name))
    }
    for name in [name for name, (home, _) in _imported.items() if home in outdated]:
        del _imported[name]
        sys.modules.pop(name, None)


def _is_within(module: ModuleType, folder: Path) -> bool:
    # A package without __init__.py has a path but no file.
    file = vars(module).get("__file__")
    places = [file] if file else vars(module).get("__path__", [])
    own = not is_installed(module)
    return own and any(Path(place).is_relative_to(folder) for place in places)


def module_source(module: ModuleType | None) -> bytes:
    """Empty for Python and torch, whose versions differ between machines that share a run."""
    if module is None or module.__name__.partition(".")[0] in _PLATFORM:
        return b""
    file = Path(vars(module).get("__file__") or "")
    readable = file.suffix.lower() == ".py" and file.is_file()
    return file.read_bytes().replace(b"\r\n", b"\n") if readable else b""


def is_installed(module: ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    folders = Path(vars(module).get("__file__") or "").parts
    known = top == "robench" or top in _PLATFORM
    return known or not {"site-packages", "dist-packages"}.isdisjoint(folders)
