"""A temporary file for images whose source cannot be read in any order."""

import hashlib
import tempfile
import threading
import weakref

from robench.spec.errors import RobenchError


class Spool:
    def __init__(self) -> None:
        self.digests: list[bytes] = []
        self._offsets = [0]
        self._lock = threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._offsets[index])
            return self._file.read(self._offsets[index + 1] - self._offsets[index])

    def append(self, content: bytes) -> None:
        try:
            self._file.seek(self._offsets[-1])
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise RobenchError(
                f"Cannot keep the images in {tempfile.gettempdir()}: {error.strerror}. "
                "Point TMPDIR at a larger disk, or set dataset.limit."
            ) from error
        self._offsets.append(self._offsets[-1] + len(content))
        self.digests.append(hashlib.sha256(content).digest())
