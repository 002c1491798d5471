"""The processes of one torchrun job. They share counters, and never wait on each other's chunks."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from typing import Any

import numpy as np
from torch import distributed

from robench.spec.errors import RobenchError, first_line

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 60.0


class Ranks:
    """A single process, which needs no one."""

    rank, count = 0, 1
    local_rank: int | None = None

    def __init__(self) -> None:
        self._done = 0

    def agree(self, value: Any) -> Any:
        """The JSON that the first rank to ask has proposed. All ranks must ask in one order."""
        return json.loads(json.dumps(value))

    def advance(self, images: int) -> int:
        """Add to the images done by all ranks since they last gathered, and return their number."""
        self._done += images
        return self._done

    def gather(self, value: Any, waiting: Callable[[], object] = int) -> list[Any]:
        """Wait for all ranks, and return the JSON that each has brought."""
        self._done = 0
        return [self.agree(value)]

    def chunks(self, missing: np.ndarray, size: int) -> list[np.ndarray]:
        """This rank's share of the images that are `missing`, by position, in even chunks.

        Ranks take images in turn, so that sorted data loads them alike. A chunk's bounds do not
        depend on what is missing, so ranks need not agree on that.
        """
        own = np.arange(self.rank, len(missing), self.count)
        stretches = np.array_split(own, max(-(-len(own) // size), 1))
        return [chunk for stretch in stretches if len(chunk := stretch[missing[stretch]])]

    def leave(self) -> None:
        """Rank 0, which may hold what they share, goes last."""


class TorchrunRanks(Ranks):
    def __init__(self) -> None:
        store, self.rank, self.count = next(
            distributed.rendezvous("env://", timeout=timedelta(minutes=10))
        )
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        # The store outlives restarts and evaluations, so each gets keys of its own.
        prefix = f"robench/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        turn = store.add(f"{prefix}/turn/{self.rank}", 1)
        self._store = distributed.PrefixStore(f"{prefix}/{turn}", store)
        self._agreements, self._gatherings = count(), 0
        self.stopped = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def agree(self, value: Any) -> Any:
        return json.loads(
            self._store.compare_set(f"agreed/{next(self._agreements)}", "", json.dumps(value))
        )

    def advance(self, images: int) -> int:
        if self._store.check(["error"]):
            raise RobenchError(self._store.get("error").decode())
        return self._store.add(f"done/{self._gatherings}", images)

    def gather(self, value: Any, waiting: Callable[[], object] = int) -> list[Any]:
        key = f"gathered/{self._gatherings}"
        self._store.set(f"{key}/{self.rank}", json.dumps(value))
        self._wait_for(key, waiting)
        self._gatherings += 1
        return [json.loads(self._store.get(f"{key}/{rank}")) for rank in range(self.count)]

    def leave(self) -> None:
        self._store.set(f"left/{self.rank}", "")
        if self.rank == 0:
            self._wait_for("left", int)

    def _wait_for(self, key: str, waiting: Callable[[], object]) -> None:
        heard = {rank: (0, time.monotonic()) for rank in range(self.count)}
        while heard:
            self.advance(0)  # raises another rank's error
            waiting()
            for rank, (beats, since) in list(heard.items()):
                if self._store.check([f"{key}/{rank}"]):
                    del heard[rank]
                elif (latest := self._store.add(f"beats/{rank}", 0)) != beats:
                    heard[rank] = latest, time.monotonic()
                elif time.monotonic() - since > SILENCE_SECONDS:
                    raise RobenchError(f"Rank {rank} has died. Repeat the command to go on.")
            time.sleep(0.05)

    def fail(self, error: Exception) -> None:
        """For ranks on other machines, which torchrun does not stop."""
        self._store.compare_set("error", "", f"Rank {self.rank} failed: {first_line(error)}")

    def _beat(self) -> None:
        while not self.stopped.wait(HEARTBEAT_SECONDS):
            self._store.add(f"beats/{self.rank}", 1)


@contextmanager
def join_ranks(wanted: bool) -> Iterator[Ranks]:
    if not (wanted and "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1):
        yield Ranks()
        return
    try:
        ranks = TorchrunRanks()
        try:
            yield ranks
        except Exception as error:
            ranks.fail(error)
            raise
        finally:
            ranks.stopped.set()
    except distributed.DistError as error:
        raise RobenchError(
            f"The other ranks are out of reach ({first_line(error)}). Repeat the command to go on."
        ) from error
