"""Finding the state dict in a checkpoint, and applying all of it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from robench.spec.errors import RobenchError, unknown

WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
MAX_NESTING = 3


def load_weights(network: nn.Module, checkpoint: Any, key: str | None = None) -> None:
    """Strictly: every tensor of the network is set, and every tensor given is used."""
    expected = network.state_dict()
    own_prefix = _wrapper_prefix(expected)
    state = _choose(_descend(checkpoint, key) if key else checkpoint, key, expected)
    prefix = _wrapper_prefix(state)
    state = {own_prefix + name.removeprefix(prefix): value for name, value in state.items()}
    try:
        missing, unexpected = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        # torch lists one tensor on each line, below a heading.
        detail = str(error).splitlines()[:2][-1].strip()
        raise RobenchError(
            f"The weights do not fit the network: {detail} Check factory and args, such as the "
            "width or the number of classes."
        ) from error
    if missing or unexpected:
        faults = [
            f"{len(names)} {fault} ({', '.join(names[:3])}{', ...' * (len(names) > 3)})"
            for names, fault in ((missing, "missing from the file"), (unexpected, "left over"))
            if names
        ]
        raise RobenchError(
            f"The weights do not fit the network: {' and '.join(faults)}. Check factory and args. "
            "If the file's names have a prefix, give it as weights_key."
        )


def _wrapper_prefix(names: Iterable[str]) -> str:
    """The wrappers' prefixes that all names share. One that only some have belongs to a layer."""
    names, shared = list(names), ""
    while names:
        longer = (shared + prefix for prefix in WRAPPER_PREFIXES)
        found = [one for one in longer if all(name.startswith(one) for name in names)]
        if not found:
            break
        shared = found[0]
    return shared


def _entries(node: Any) -> dict[str, Any]:
    node = node.state_dict() if isinstance(node, nn.Module) else node
    items = node.items() if isinstance(node, Mapping) else ()
    return {name: value for name, value in items if isinstance(name, str)}


def _descend(node: Any, key: str) -> Any:
    """Each part of a dotted key is an entry, or else a prefix of tensors' names."""
    for part in [key] if key in _entries(node) else key.strip(".").split("."):
        entries = _entries(node)
        below = {n[len(part) + 1 :]: v for n, v in entries.items() if n.startswith(f"{part}.")}
        if part not in entries and not below:
            raise unknown("weights_key", part, {name.partition(".")[0] for name in entries})
        node = entries.get(part, below)
    return node


def _choose(node: Any, key: str | None, expected: Mapping[str, Any]) -> dict[str, Any]:
    endings = {name.rpartition(".")[2] for name in expected}
    found = dict(_state_dicts(node, (key,) if key else (), endings, MAX_NESTING))
    if not found:
        raise RobenchError(
            f"There is no state dict in {f'weights_key {key}' if key else 'the weights file'}. "
            "Save one with torch.save(model.state_dict(), path)."
        )
    if len(found) > 1:
        raise RobenchError(
            f"The checkpoint holds several models: {', '.join(found)}. Choose one, as in "
            f"`weights_key: {next(iter(found))}`."
        )
    return next(iter(found.values()))


def _state_dicts(
    node: Any, path: tuple[str, ...], endings: set[str], depth: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Mappings of tensors named like a network's, which optimisers' and metrics' are not."""
    entries = _entries(node)
    # `n_averaged` is the step counter of torch's averaging wrapper.
    tensors = {n: v for n, v in entries.items() if isinstance(v, Tensor) and n != "n_averaged"}
    if any(name.rpartition(".")[2] in {"weight", *endings} for name in tensors):
        yield ".".join(path), tensors | {n: v for n, v in entries.items() if "_extra_state" in n}
    elif depth:
        for name, value in entries.items():
            yield from _state_dicts(value, (*path, name), endings, depth - 1)
