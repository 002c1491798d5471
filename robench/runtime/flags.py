"""torch's global flags, changed for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def temporarily(owner: Any, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def float32_as(precision: str) -> Iterator[None]:
    """`ieee`, or `tf32` on a GPU, which keeps no more digits than float16 does.

    torch has an old and a new set of flags, and reading an old one raises if the two disagree.
    """
    backends: Any = torch.backends
    on_gpu = (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    on_cpu = (backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul)
    with ExitStack() as stack:
        for kind in (*on_gpu, *on_cpu):
            stack.callback(setattr, kind, "fp32_precision", kind.fp32_precision)
        with suppress(RuntimeError):
            stack.enter_context(temporarily(backends.cudnn, "allow_tf32", precision == "tf32"))
        with suppress(RuntimeError):
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if precision == "tf32" else "highest")
        for kind in (*on_gpu, *on_cpu):
            kind.fp32_precision = precision if kind in on_gpu else "ieee"
        yield
