"""Seeds agents' generators and the global ones, and detects whether user code draws random numbers."""

import inspect
import pickle
import random
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np

from .validation import check_seed

_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)
_global_generator_lock = threading.RLock()

_default_seed = ContextVar[int | None]("default_seed", default=None)


def snapshot_generators(objects: Iterable[object]) -> bytes:
    """Serialize the states of the global generators and of those that `objects` are, store as `rng`, or reference."""
    candidates = list(objects)
    for obj in list(candidates):
        if inspect.isfunction(obj) or inspect.ismethod(obj):
            with suppress(ValueError):  # A closure variable is still unbound.
                closure = inspect.getclosurevars(obj)
                candidates += [getattr(obj, "__self__", None), *closure.nonlocals.values(), *closure.globals.values()]
    candidates += [getattr(obj, "rng", None) for obj in candidates]
    generators = [obj for obj in candidates if isinstance(obj, _GENERATOR_TYPES)]
    return pickle.dumps([generators, np.random.get_state(), random.getstate()])


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of `random`, NumPy and torch under a lock, and restore their states on exit."""
    with _global_generator_lock:
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        torch = sys.modules.get("torch")
        torch_state = torch.get_rng_state() if torch else None
        thread_count = torch.get_num_threads() if torch else None
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            if torch:
                torch.default_generator.manual_seed(seed % 2**64)
            set_torch_single_threaded()
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            if torch:
                torch.set_rng_state(torch_state)
                torch.set_num_threads(thread_count)


def set_torch_single_threaded() -> None:
    """Limit torch to one thread. More would contend with other workers, and make sums depend on the core count."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def make_agent_generator(seed: int | None) -> np.random.Generator:
    """Return a generator whose stream is independent of the one that ``env.reset(seed=seed)`` creates."""
    seed = _default_seed.get() if seed is None else check_seed(seed)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))


@contextmanager
def set_default_seed(seed: int) -> Iterator[None]:
    """Seed the agents constructed inside the block, even if their constructor does not forward a seed."""
    token = _default_seed.set(seed)
    try:
        yield
    finally:
        _default_seed.reset(token)
