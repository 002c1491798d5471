"""Replays the engine's steps as CUDA graphs, so that small batches do not wait on launches."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch

from robench.runtime.rows import count, mapped, take
from robench.search.sizes import BatchSizes
from robench.spec.errors import first_line

Advance = Callable[[Any], Any]  # from one of the engine's batches to the next
Capture = Callable[[Advance, Any], Callable[[], Any]]

CALLS_BEFORE_CAPTURE = 6  # recording and checking a graph costs about as much


class CudaCapture:
    """Records `advance(batch)`. The result replays it on whatever `batch` holds by then."""

    def __init__(self) -> None:
        # One pool will do: graphs run one at a time, and their outputs are copied at once.
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()  # torch's own belongs to the first GPU that was used

    def __call__(self, advance: Advance, batch: Any) -> Callable[[], Any]:
        # A failed capture can leave the generator and the allocator in capture mode. So a model
        # that waits for the device must fail here, in the warm-up.
        self._stream.wait_stream(torch.cuda.current_stream())
        before = torch.cuda.get_sync_debug_mode()
        try:
            torch.cuda.set_sync_debug_mode("error")
            with torch.cuda.stream(self._stream):
                advance(batch)
        finally:
            torch.cuda.set_sync_debug_mode(before)
            torch.cuda.current_stream().wait_stream(self._stream)
        graph = torch.cuda.CUDAGraph()
        options: Any = {"stream": self._stream, "capture_error_mode": "thread_local"}
        # A failed capture leaves its stream current; the outer context puts ours back.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=self._pool, **options),
        ):
            outputs = advance(batch)

        def replay() -> Any:
            graph.replay()
            return outputs

        return replay


class Graphs:
    """Runs a function eagerly until it has recurred often enough, and then from a recording."""

    def __init__(
        self,
        capture: Capture,
        sizes: BatchSizes,
        launch_bound: Callable[[int], bool],
        refused: dict[str, str],
    ) -> None:
        self._capture, self._sizes, self._launch_bound = capture, sizes, launch_bound
        self._refused = refused
        self._calls: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, tuple[Any, Callable[[], Any]]] = {}
        self._functions: list[object] = []

    def suit(self, rows: int) -> bool:
        return "graphs" not in self._refused and self._launch_bound(self._sizes.shape_for(rows))

    def run(self, function: object, advance: Advance, batch: Any) -> Any:
        """`function` must differ for any two that compute differently. It need not be hashable."""
        size, shape = count(batch), self._sizes.shape_for(count(batch))
        key = (self._number(function), shape, tuple(sorted(batch.job)))
        self._calls[key] += 1
        if self._calls[key] == CALLS_BEFORE_CAPTURE:
            self._record(key, advance, batch, shape)
        if key not in self._recorded:
            return advance(batch)
        inputs, replay = self._recorded[key]
        mapped(lambda kept, values: kept[:size].copy_(values), inputs, batch)
        return mapped(lambda values: values[:size].clone(), replay())

    def _number(self, function: object) -> int:
        if function not in self._functions:
            self._functions.append(function)
        return self._functions.index(function)

    def _record(self, key: Hashable, advance: Advance, batch: Any, shape: int) -> None:
        inputs = take(batch, torch.arange(shape, device=batch.own["point"].device) % count(batch))
        try:
            replay = self._capture(advance, inputs)
            # On other rows than it recorded, to expose any value that was baked in.
            mapped(lambda values: values.copy_(values.roll(1, 0)), inputs)
            expected, replayed = advance(inputs).own["point"], replay().own["point"]
        except Exception as error:  # a model that reads values on the host, or no memory to spare
            self._refused["graphs"] = first_line(error)
            return
        # cuDNN's sums are unordered, so a few gradient signs may differ between any two runs.
        moved = (expected - inputs.own["point"]).abs().mean()
        if (replayed - expected).abs().mean() <= 0.1 * moved:
            self._recorded[key] = inputs, replay
        else:
            self._refused["a graph"] = "its replay differed from the steps that it recorded"
