"""The processes of one torchrun job. They share counters, and never wait on each other's chunks."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from torch import distributed

from robench.spec.errors import RobenchError, first_line

HEARTBEAT_SECONDS = 1.0
SILENCE_SECONDS = 60.0


class Ranks:
    """A single process, which needs no one."""

    rank, count, local_rank = 0, 1, 0

    def __init__(self) -> None:
        self._done = 0

    def agree(self, key: str, value: int) -> int:
        """The value that the first rank to ask has proposed."""
        return value

    def advance(self, images: int) -> int:
        """Add to the images done by all ranks, and return their number."""
        self._done += images
        return self._done

    def finish(self, waiting: Callable[[], object]) -> None:
        """Rank 0 returns when all ranks have finished."""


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
        self.stopped = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def agree(self, key: str, value: int) -> int:
        return int(self._store.compare_set(key, "", str(value)))

    def advance(self, images: int) -> int:
        if self._store.check(["error"]):
            raise RobenchError(self._store.get("error").decode())
        return self._store.add("done", images)

    def finish(self, waiting: Callable[[], object]) -> None:
        self._store.set(f"finished/{self.rank}", "")
        heard = {rank: (0, time.monotonic()) for rank in range(1, self.count) if self.rank == 0}
        while heard:
            waiting()
            for rank, (beats, since) in list(heard.items()):
                if self._store.check([f"finished/{rank}"]):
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
