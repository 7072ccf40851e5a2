"""Speeds up built-in agents in the Python loop, where NumPy scalar overhead dominates the cost of a step.

`V` is temporarily replaced by a memoryview, which returns Python floats, and `rng` by a buffer of random samples.
The update rules are unchanged, and the results are bit-identical.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from operator import length_hint
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..algorithms.prediction import PredictionAgent
from ..algorithms.registry import is_built_in
from .analysis import infer_type_spec
from .errors import NotCompilable

_SAMPLE_BUFFER_SIZE = 1024


def supports_python_scalars(agent: Any) -> bool:
    """Return whether `agent` runs only built-in code, which uses only scalar indexing and ``rng.random()``."""
    if (
        not is_built_in(type(agent))
        or agent.watcher
        or type(getattr(agent.rng, "bit_generator", 0)) is not np.random.PCG64
    ):
        return False
    try:
        return infer_type_spec(agent, {"get_action", "update"}, set(), set()).is_built_in
    except NotCompilable:  # A method has been patched.
        return False


@contextmanager
def convert_to_python_scalars(agent: Any) -> Iterator[None]:
    """Replace `agent.V` and `agent.rng` with faster proxies. No other code may access the agent in this context."""
    rng = agent.rng
    sample_buffer = iter(list[float]())
    V = agent.V if isinstance(agent, PredictionAgent) and isinstance(agent.V, np.ndarray) else None
    initial_rng_state = rng.bit_generator.state

    def generate_buffers() -> Iterator[Iterator[float]]:
        nonlocal sample_buffer
        while True:
            yield (sample_buffer := iter(rng.random(_SAMPLE_BUFFER_SIZE).tolist()))

    try:
        agent.rng = SimpleNamespace(random=chain.from_iterable(generate_buffers()).__next__)
        if V is not None and V.dtype == float:
            agent.V = V.data
        yield
    finally:
        agent.rng = rng
        if V is not None:
            agent.V = V
        # Rewind past the unused samples. `advance` discards the generator's cached uint32, so restore that.
        rng.bit_generator.advance(-length_hint(sample_buffer))
        rng.bit_generator.state = initial_rng_state | {"state": rng.bit_generator.state["state"]}
