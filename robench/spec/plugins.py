"""Users' own code, named as `module:name` or `file.py:name`."""

import dis
import functools
import hashlib
import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, ModuleType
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


def source_hash(obj: Any) -> str:
    """A hash of the code behind a function, class or instance, wherever its files lie.

    It covers the defining file and the user's own modules that the file imports. In a script or
    notebook it covers the definition and what that refers to, so other lines may change freely.
    """
    bound = []
    while isinstance(obj, functools.partial):
        bound.append(_plain([obj.args, list(obj.keywords.items())]))
        obj = obj.func
    obj = inspect.unwrap(obj) if inspect.isroutine(obj) else obj
    obj = obj if inspect.isroutine(obj) or inspect.isclass(obj) else type(obj)
    # A file's lambdas all share one name.
    name: object = getattr(obj, "__qualname__", "")
    name = _bytecode(obj.__code__) if str(name).endswith("<lambda>") else name
    content = b"\0".join([repr([name, bound]).encode(), *sorted(_sources(obj, set()))])
    return hashlib.sha256(content).hexdigest()[:16]


def _sources(obj: Any, seen: set[int]) -> Iterator[bytes]:
    module = obj if inspect.ismodule(obj) else sys.modules.get(getattr(obj, "__module__", ""))
    scripted = obj is not module and (module is None or module.__name__ == "__main__")
    unit = obj if scripted else module
    if id(unit) in seen:
        return
    seen.add(id(unit))
    used: list[Any] = []
    if scripted:
        members = vars(obj).values() if inspect.isclass(obj) else [obj]
        for function in filter(inspect.isfunction, map(_function_in, members)):
            yield repr([_bytecode(function.__code__), _plain(function.__defaults__)]).encode()
            names = _global_names(function.__code__) & function.__globals__.keys()
            values = [function.__globals__[name] for name in sorted(names)]
            yield repr(_plain(values)).encode()
            used += values
        used += getattr(obj, "__bases__", ())
    elif module:
        yield module_source(module)
        used = [] if is_installed(module) else list(vars(module).values())
    for value in used:
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isfunction(value):
            home = value if inspect.ismodule(value) else sys.modules.get(value.__module__)
            if home is None or not is_installed(home):
                yield from _sources(value, seen)


def _function_in(member: Any) -> Any:
    """The function behind a method, be it static, decorated or a property."""
    if isinstance(member, property):
        return member.fget
    return inspect.unwrap(member) if inspect.isroutine(member) else None


def _bytecode(code: CodeType) -> list[object]:
    """What a function does. Unlike its text, this is at hand in every interactive session."""
    constants = [_bytecode(c) if isinstance(c, CodeType) else _plain(c) for c in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _global_names(code: CodeType) -> set[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_global_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | str) else None
