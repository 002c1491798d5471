"""Records and manifests on disk. `docs/format.md` describes them."""

from robench.store.folder import Store, write_atomically
from robench.store.identity import same_behaviour
from robench.store.memory import MemoryStore
from robench.store.schema import (
    FORMAT_VERSION,
    RECORDS,
    SKIPPED,
    Check,
    Example,
    Manifest,
    Run,
    digest,
)

__all__ = [
    "FORMAT_VERSION",
    "RECORDS",
    "SKIPPED",
    "Check",
    "Example",
    "Manifest",
    "MemoryStore",
    "Run",
    "Store",
    "digest",
    "same_behaviour",
    "write_atomically",
]
