"""Selects the backend of every job: the JIT-compiled loop, or the Python loop with or without Python scalars.

A job is compiled if it would cost at least as much in Python as starting numba does. Costs are estimated in steps of
TD(0), from the job alone. So neither the clock nor an earlier job can change the backend.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..algorithms.base import estimate_step_cost
from ..algorithms.loop import Run
from ..algorithms.registry import is_built_in
from ..mdp.description import EnvDescription
from ..mdp.introspection import WrapperStack
from .compiled_loop import CompiledLoop, find_jit_blocker, has_numba, try_compile_function, try_compile_replay
from .errors import NotCompilable, RuleNotCompilable
from .scalars import convert_to_python_scalars, supports_python_scalars

JIT_THRESHOLD = 500_000  # The cost of importing numba and loading a loop from its cache.
BINDING_COST = 5_000  # The cost of binding a run to a loop that is already loaded.
SCALARS_THRESHOLD = 3_000  # In steps. Checking whether an agent supports Python scalars costs a few hundred.
MAX_EXTRAPOLATION = 25  # Early episodes are the longest, so extrapolate from them by at most this factor.


def should_compile(cost: float, agent_class: type = object, job_cost: float = 0.0) -> bool:
    """Return whether to compile a part of a job that costs `cost`.

    Built-in agents give identical results in both backends, so the total `job_cost` also counts for them. A
    user-defined update rule may round differently when compiled, so its backend must depend only on `cost`.
    """
    if is_built_in(agent_class):
        cost = max(cost, job_cost)
    return cost >= JIT_THRESHOLD


class RunDispatcher:
    """Decides when a single run switches to the compiled loop. `run_length` is in episodes or steps."""

    def __init__(self, run: Run, run_length: int) -> None:
        self._run = run
        self._run_length = run_length
        self._job_cost = 0.0  # The largest estimate so far.

    def should_compile_until(self, stop: int) -> bool:
        """Return whether to compile the segment that ends when the run's progress is `stop`."""
        if stop < self._run_length and self._estimate_cost(stop) < BINDING_COST:
            return False
        cost = self._estimate_cost(self._run_length)
        self._job_cost = max(self._job_cost, cost)
        return should_compile(cost, type(self._run.agent), self._job_cost)

    def _estimate_cost(self, stop: int) -> float:
        """Estimate the remaining cost, assuming that future episodes are as long as those so far."""
        run = self._run
        if run.counts_steps:
            return (stop - run.steps) * estimate_step_cost(run.agent)
        remaining_ratio = (stop - run.episodes) / max(run.episodes, 1)
        return run.steps * min(remaining_ratio, MAX_EXTRAPOLATION) * estimate_step_cost(run.agent)


def try_compile_loop(run: Run, description: EnvDescription) -> CompiledLoop | None:
    """Return the compiled loop for `run`, or None. Warn if the agent is marked `compilable` but compilation fails."""
    if find_jit_blocker(run, description.stack) or not has_numba():
        return None
    try:
        return CompiledLoop(run, description)
    except NotCompilable as error:
        if isinstance(error, RuleNotCompilable):
            warnings.warn(f"{error} Falling back to the Python loop.", stacklevel=4)
        return None


def select_python_backend(run: Run, stack: WrapperStack) -> AbstractContextManager[None]:
    """Return the context for a long run in Python. It uses Python scalars if no wrapper or watcher reads the agent."""
    if supports_python_scalars(run.agent) and not find_jit_blocker(run, stack):
        return convert_to_python_scalars(run.agent)
    return nullcontext()


@contextmanager
def select_replay_backend(replay_run: Any, step_count: int) -> Iterator[Callable[[int], None]]:
    """Yield the function that advances `replay_run` through a dataset of `step_count` steps."""
    agent = replay_run.agent
    if step_count <= SCALARS_THRESHOLD or not supports_python_scalars(agent):
        yield replay_run.advance_in_python
    elif should_compile(step_count * estimate_step_cost(agent)) and (context := try_compile_replay(replay_run)):
        with context as run_steps:
            yield run_steps
    else:
        with convert_to_python_scalars(agent):
            yield replay_run.advance_in_python


def select_kernel[Result](
    function: Callable[..., Result], cost: float, *example_args: object
) -> Callable[..., Result] | None:
    """Return `function` compiled for the types of `example_args`, or None if the job stays in Python."""
    return try_compile_function(function, *example_args) if should_compile(cost) else None
