"""The global generators, for draws that are not robench's: a model's, or a user's attack's."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from robench.runtime.device import profile_of


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """torch's, NumPy's and Python's start from `seed`, and are put back afterwards."""
    profile, python_state, numpy_state = (
        profile_of(device),
        random.getstate(),
        np.random.get_state(),
    )
    seed %= 2**63
    try:
        with profile.forked_generators():
            profile.seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def generator_states(device: torch.device) -> bytes:
    """Changes with every draw."""
    own = [np.asarray(state) for state in profile_of(device).generator_states()]
    return pickle.dumps([own, random.getstate(), np.random.get_state()])
