"""What can be read off a network, attack or loss without running it: tensors, source, settings."""

import enum
import functools
import hashlib
import inspect
import logging
import marshal
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from robench.models.holding import unwrapped
from robench.spec.plugins import is_installed, module_source
from robench.store.schema import digest

_HOOKS = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks"}
_BOOKKEEPING = set(vars(nn.Module())) - _HOOKS
_BOOKKEEPING |= {"_compiled_call_impl", "_learnt"}  # what torch and `Pipeline` note at run time
_TOLD_BY_TEXT = Number | PurePath | enum.Enum | bytes | range | slice | torch.dtype
_MAX_DEPTH, _MAX_READABLE = 6, 200


def weights_hash(network: nn.Module) -> str:
    """Of the state dict and of buffers left out of it, whatever their device and layout."""
    return _tensors_hash(sorted((dict(network.named_buffers()) | network.state_dict()).items()))


def network_hashes(network: nn.Module) -> tuple[str, str]:
    """Of its source, and of its layers with their weights and settings (empty without tensors)."""
    reader = _Reader()
    layers = digest(reader.layers(network, _MAX_DEPTH))
    return digest([reader.source_digest(), layers]), layers if reader.saw_tensors else ""


def fingerprint(code: Any) -> tuple[str, dict[str, Any], bool]:
    """A digest of the source behind a callable, the values that it holds, and whether that is all.

    The source is the defining file with the user's own modules that it imports. In a script or
    notebook it is the definition and what that refers to, so other lines may change freely.
    """
    reader = _Reader()
    state = reader.state(code, _MAX_DEPTH)
    for name, value in state.items():
        state[name] = value if len(repr(value)) <= _MAX_READABLE else f"<{digest(value)}>"
    return reader.source_digest(), state, reader.complete


class _Reader:
    """Turns objects into JSON that is free of addresses, and gathers their source on the way."""

    def __init__(self) -> None:
        self.complete, self.saw_tensors = True, False
        self._sources: dict[object, bytes] = {}
        self._known: dict[int, tuple[object, object]] = {}  # holds the object, to reserve its id

    def source_digest(self) -> str:
        return hashlib.sha256(b"\0".join(sorted(self._sources.values()))).hexdigest()[:16]

    def layers(self, network: nn.Module, depth: int) -> list[object]:
        self.saw_tensors |= bool(network.state_dict())
        described: list[object] = [weights_hash(network)]
        self._known[id(network)] = network, type(network).__name__
        for name, layer in network.named_modules():
            self._read(type(layer))
            own = _settings(layer)
            if unwrapped(layer) is not layer:  # wrappers hold caches and counters
                own = {}
            elif isinstance(layer, torch.jit.ScriptModule):  # freezing makes weights constants
                text, constants = getattr(layer, "code_with_constants", ("", None))
                own = {"code": text, **(constants.const_mapping if constants else {})}
            elif isinstance(layer, torch.fx.GraphModule):
                own = {key: value for key, value in own.items() if isinstance(value, Tensor)}
                own["code"] = layer.code
            weights = [v for _, v in _held_by(type(layer)) if isinstance(v, Tensor | nn.Module)]
            described.append([name, type(layer).__name__, self.describe([own, weights], depth)])
        return described

    def state(self, code: Any, depth: int) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for name, value in self._parts(code):
            described = self.describe(value, depth)
            while state.setdefault(name, described) != described:
                name += "'"
        return state

    def describe(self, value: Any, depth: int) -> object:
        if isinstance(value, _TOLD_BY_TEXT) and type(value) not in (bool, int, float):
            return str(value)
        if isinstance(value, float) and not math.isfinite(value):  # NaN would not equal itself
            return str(value)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, np.ndarray | np.generic):
            if value.size <= _MAX_READABLE or value.dtype.hasobject:
                return self.describe(value.tolist(), depth + value.ndim)
            self.saw_tensors = True
            return f"<array {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()[:16]}>"
        if isinstance(value, Tensor):
            self.saw_tensors = True
            return f"<tensor {_tensors_hash([('', value)])}>"
        if isinstance(value, ModuleType):
            self._read(value)
            own = vars(value).items() if _is_own_code(value) else ()
            return {k: repr(v) for k, v in own if k[0] != "_" and isinstance(v, int | float | str)}
        if id(value) not in self._known:
            self._known[id(value)] = value, type(value).__name__  # what a cycle will find
            self.complete &= depth > 0
            if depth and not isinstance(value, torch.device | logging.Logger):
                self._known[id(value)] = value, self._inside(value, depth - 1)
        return self._known[id(value)][1]

    def _inside(self, value: Any, depth: int) -> object:
        if isinstance(value, nn.Module):
            return f"<{type(value).__name__} {digest(self.layers(value, depth))}>"
        if isinstance(value, Mapping):
            # torch numbers hooks in the order in which the whole process registered them.
            if value and all(isinstance(k, int) and callable(v) for k, v in value.items()):
                return [self.describe(hook, depth) for hook in value.values()]
            return {str(self.describe(k, depth)): self.describe(v, depth) for k, v in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.describe(item, depth) for item in value]
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        name = getattr(value, "__name__", type(value).__name__)
        name += f" {digest(_definition(value).hex())}" if name == "<lambda>" else ""
        return {str(name): state} if (state := self.state(value, depth)) else name

    def _parts(self, code: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(code, functools.partial):
            yield from ((f"argument {at}", value) for at, value in enumerate(code.args))
            yield from code.keywords.items()
            yield from (part for part in self._parts(code.func) if part[0] not in code.keywords)
        elif inspect.ismethod(code):
            yield from self._parts(code.__func__)
            yield "self", code.__self__
        elif inspect.isroutine(code) or inspect.isclass(code):
            self._read(code)
            yield from _held_by(code)
        else:
            kind = type(code)
            made_in_python = kind.__new__ is object.__new__ or kind is SimpleNamespace
            in_dict = hasattr(code, "__dict__") and not getattr(kind, "__slots__", ())
            self.complete &= made_in_python and in_dict
            self._read(kind)
            own = dict(getattr(code, "__dict__", {}))
            if isinstance(code, nn.Module):
                own = _settings(code) | dict(code.named_children())
                own |= dict(code.named_parameters(recurse=False))
                own |= dict(code.named_buffers(recurse=False))
            yield from own.items()
            yield from _held_by(kind, leave_out={"__init__", *own})

    def _read(self, code: Any) -> None:
        if code in self._sources:
            return
        home = _home(code)
        self._sources[code] = getattr(code, "__qualname__", "").encode()
        used = list(getattr(code, "__bases__", ())) if inspect.isclass(code) else []
        if isinstance(code, ModuleType):
            self._sources[code] = module_source(home)
            used += [] if is_installed(code) else filter(_is_own_code, vars(code).values())
        elif home and home.__name__ != "__main__":
            self._sources[code] += _definition(code) if code.__name__ == "<lambda>" else b""
            used.append(home)
        else:
            held = list(_held_by(code))
            constants = [part for part in held if isinstance(part[1], int | float | str)]
            texts = [repr(constants).encode(), *map(_definition, _functions(code).values())]
            self._sources[code] += b"\0".join(texts)
            used += [v for f in _functions(code).values() for _, v in _refers_to(f)]
        for one in used:
            if one is home or _is_own_code(one) or (inspect.isclass(one) and inspect.isclass(code)):
                self._read(one)


def _settings(layer: nn.Module) -> dict[str, Any]:
    own = {key: value for key, value in vars(layer).items() if key not in _BOOKKEEPING}
    return {key: value for key, value in own.items() if key not in _HOOKS or value}


def _home(code: Any) -> ModuleType | None:
    return code if inspect.ismodule(code) else sys.modules.get(getattr(code, "__module__", ""))


def _is_own_code(value: object) -> bool:
    code = isinstance(value, ModuleType | type | FunctionType)
    return code and ((home := _home(value)) is None or not is_installed(home))


def _functions(code: Any) -> dict[str, FunctionType]:
    """A function, or a class's own methods, from behind properties and libraries' decorators."""
    members = dict(vars(code)) if inspect.isclass(code) else {"": code}
    for name, member in members.items():
        member = member.fget if isinstance(member, property) else member
        members[name] = inspect.unwrap(member, stop=_is_own_file) if callable(member) else member
        members[name] = getattr(member, "__func__", members[name])
    return {name: member for name, member in members.items() if inspect.isfunction(member)}


def _is_own_file(function: Any) -> bool:
    return _is_own_code(sys.modules.get(getattr(function, "__globals__", {}).get("__name__", "")))


def _held_by(code: Any, leave_out: Iterable[str] = ()) -> Iterator[tuple[str, Any]]:
    """Class attributes, defaults, closure values and globals, but for the names of libraries."""
    for part in filter(_is_own_code, code.__mro__) if inspect.isclass(code) else [code]:
        for name, value in vars(part).items() if inspect.isclass(part) else ():
            is_data = not (name.startswith(("__", "_abc")) or hasattr(value, "__get__"))
            if is_data and name not in leave_out:
                yield name, value
        for name, function in _functions(part).items():
            if name not in leave_out:
                parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
                yield from ((p.name, p.default) for p in parameters if p.default is not p.empty)
                yield from _refers_to(function)


def _refers_to(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield from [(name, cell.cell_contents)] * (name != "__class__")
    if not _is_own_code(function):
        return
    # `co_names` also lists attributes, which the text tells apart by their dot.
    words = set(re.findall(r"(?<![.\w])\w+", _text(function)))
    for name in sorted(_names(function.__code__) & function.__globals__.keys()):
        value = function.__globals__[name]
        is_code = inspect.isroutine(value) or isinstance(value, ModuleType | type)
        if (name in words or not words) and (_is_own_code(value) or not is_code):
            yield name, value


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _text(function: FunctionType) -> str:
    try:
        return inspect.getsource(function.__code__)
    except (OSError, SyntaxError):
        return ""


def _definition(function: FunctionType) -> bytes:
    """A lambda may share its line with another, and what is typed at a prompt has no text."""
    text = "" if function.__name__ == "<lambda>" else _text(function)
    placeless = function.__code__.replace(co_filename="", co_firstlineno=1)
    return text.encode() or marshal.dumps(placeless, 2)


def _tensors_hash(tensors: Iterable[tuple[str, object]]) -> str:
    hasher = hashlib.sha256()
    for name, entry in tensors:
        for tensor in _unpacked(entry):
            dense = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
            hasher.update(f"{name} {dense.dtype} {tuple(dense.shape)}".encode())
            hasher.update(dense.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()[:16]


def _unpacked(entry: Any) -> Iterator[Tensor]:
    """int8 layers keep their weights in tuples, or in objects of torch's own."""
    if isinstance(entry, torch.ScriptObject) and cast(Any, entry)._has_method("__getstate__"):
        entry = entry.__getstate__()
    if isinstance(entry, list | tuple):
        for item in entry:
            yield from _unpacked(item)
    elif isinstance(entry, Tensor) and not nn.parameter.is_lazy(entry):
        yield entry
