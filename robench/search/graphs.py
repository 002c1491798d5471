"""Replays the engine's steps as CUDA graphs, so that small models do not wait on launches."""

from collections import Counter
from collections.abc import Callable, Hashable

import torch

from robench.runtime.rows import Rows, count

Advance = Callable[[Rows], Rows]
Capture = Callable[[Advance, Rows], Callable[[], Rows]]

CALLS_BEFORE_CAPTURE = 6  # recording and checking a graph costs about as much
SMALLEST_BUCKET = 32


class CudaCapture:
    """Records `advance(rows)`. The result replays it on whatever `rows` hold by then."""

    def __init__(self) -> None:
        # One pool will do: graphs run one at a time, and their outputs are copied at once.
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, advance: Advance, rows: Rows) -> Callable[[], Rows]:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            advance(rows)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # A failed capture leaves its stream current; the outer context puts ours back.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"),
        ):
            outputs = advance(rows)

        def replay() -> Rows:
            graph.replay()
            return outputs

        return replay


class Graphs:
    """Runs a function eagerly until it has recurred often enough, and then from a recording.

    Batches are padded to a power of two, so a shrinking one needs few recordings.
    """

    def __init__(self, capture: Capture, batch_size: int) -> None:
        self._capture, self._batch_size = capture, batch_size
        self._calls: Counter[Hashable] = Counter()
        self._recorded: dict[Hashable, tuple[Rows, Callable[[], Rows]]] = {}
        self.failed = False

    def run(self, name: Hashable, advance: Advance, rows: Rows) -> Rows:
        """`name` must tell apart any two functions that compute differently."""
        size = count(rows)
        bucket = min(max(1 << (size - 1).bit_length(), SMALLEST_BUCKET), self._batch_size)
        key = (name, bucket, tuple(sorted(rows)))
        self._calls[key] += 1
        if self._calls[key] == CALLS_BEFORE_CAPTURE and not self.failed:
            self._record(key, advance, rows, bucket)
        if key not in self._recorded:
            return advance(rows)
        inputs, replay = self._recorded[key]
        for column, values in rows.items():
            inputs[column][:size] = values
        return {column: values[:size].clone() for column, values in replay().items()}

    def _record(self, key: Hashable, advance: Advance, rows: Rows, bucket: int) -> None:
        padding = torch.arange(bucket, device=rows["point"].device) % count(rows)
        inputs = {column: values[padding] for column, values in rows.items()}
        try:
            replay = self._capture(advance, inputs)
            # On other rows than it recorded, to expose any value that was baked in.
            for values in inputs.values():
                values.copy_(values.roll(1, 0))
            expected, replayed = advance(inputs)["point"], replay()["point"]
        except Exception:  # a model that reads values on the host, or no memory to spare
            self.failed = True
            return
        # cuDNN's sums are unordered, so a few gradient signs may differ between any two runs.
        moved = (expected - inputs["point"]).abs().mean()
        if (replayed - expected).abs().mean() <= 0.1 * moved:
            self._recorded[key] = inputs, replay
