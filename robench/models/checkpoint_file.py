"""Reading a checkpoint without running code from it."""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from robench.spec.errors import RobenchError, first_line


class _Ignored:
    """Takes the place of training metadata, so that none of its own code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _empty_dict(*arguments: object) -> dict[object, object]:
    return {}


_METADATA = {
    "argparse": "Namespace",
    "builtins": "bool dict float frozenset int list range slice str tuple",
    "datetime": "date datetime timedelta timezone",
    "numpy": "dtype float32 float64 int32 int64 ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.core.multiarray": "_reconstruct scalar",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode FloatNode IntegerNode StringNode",
    "pathlib": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "torch.torch_version": "TorchVersion",
    "types": "SimpleNamespace",
    "typing": "Any",
}
_STAND_INS: list[Any] = [
    *((_Ignored, f"{home}.{name}") for home, names in _METADATA.items() for name in names.split()),
    (_empty_dict, "collections.defaultdict"),
    (OrderedDict, "easydict.EasyDict"),
    (OrderedDict, "lightning.fabric.utilities.data.AttributeDict"),
    (OrderedDict, "pytorch_lightning.utilities.parsing.AttributeDict"),
]
_LEGACY_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")


def read_checkpoint(path: Path, unsafe_pickle: bool = False) -> Any:
    """The content of a safetensors or `torch.save` file, known by its bytes and not its name."""
    try:
        with path.open("rb") as file:
            head = file.read(256)
            file.seek(0)
            if head[6:9] == b"\0\0{":
                return safetensors.torch.load_file(path)
            if not head.startswith(b"PK") and _LEGACY_TORCH_MAGIC not in head:
                raise RobenchError(f"{path} {_what_else(head)}")
            if unsafe_pickle:
                return torch.load(file, map_location="cpu", weights_only=False)
            with torch.serialization.safe_globals(_STAND_INS):
                return torch.load(file, map_location="cpu", weights_only=True)
    except RobenchError:
        raise
    except Exception as error:
        raise RobenchError(f"{path} {_why_unreadable(error, unsafe_pickle)}") from error


def _what_else(head: bytes) -> str:
    if not head:
        return "is empty. Download or copy it again."
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in its repository."
    if re.search(rb"<(!doctype|html|head|\?xml)", head, re.IGNORECASE):
        return "is a web page, not the weights. Download them by a direct link, or in a browser."
    return (
        "is not a checkpoint, or is cut off. Give a whole file from torch.save or safetensors, "
        "unpacked if it came in an archive."
    )


def _why_unreadable(error: Exception, unsafe_pickle: bool) -> str:
    text = str(error)
    if isinstance(error, PermissionError):
        return "may not be read. Change its permissions."
    if "TorchScript" in text:
        return (
            "is a TorchScript program. Load it in a factory with torch.jit.load, and write "
            "`weights: null`."
        )
    if re.search("not in a subdirectory|locating file|hasRecord", text):
        return "is an archive, not a checkpoint. Unpack it, and name the checkpoint inside."
    if isinstance(error, ImportError | AttributeError) and unsafe_pickle:
        return (
            f"needs code that is not here ({first_line(error)}). Make that importable, or save "
            "the state_dict() alone."
        )
    if isinstance(error, pickle.UnpicklingError) and not unsafe_pickle:
        needed = re.search(r"GLOBAL (\S+)", text)
        return (
            f"holds more than weights{f' ({needed[1]})' if needed else ''}, and loading that can "
            "run any code. Save the state_dict() alone or, if you trust the file, add "
            "`unsafe_pickle: true` to the card."
        )
    return f"is cut off or damaged ({first_line(error).split('. ')[0]}). Download or copy it again."
