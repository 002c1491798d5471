"""Records and manifests on disk. `docs/format.md` describes them."""

from robench.store.folder import Store
from robench.store.identity import same_behaviour
from robench.store.memory import MemoryStore
from robench.store.privacy import scrub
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
from robench.store.writing import refuse_foreign, write_atomically, write_files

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
    "refuse_foreign",
    "same_behaviour",
    "scrub",
    "write_atomically",
    "write_files",
]
