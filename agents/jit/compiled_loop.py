"""Loads numba on first use, compiles the training loop, and verifies it against the Python loop."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from functools import cache
from importlib import import_module
from itertools import starmap
from typing import Any

import numpy as np

from ..algorithms.base import estimate_step_cost
from ..algorithms.loop import Run
from ..mdp.description import EnvDescription
from ..mdp.introspection import WrapperStack
from ..utils.interrupts import defer_interrupt
from .analysis import Fingerprint, ObjectTypeSpec, infer_type_spec, is_marked_compilable
from .binding import Binding, BindingSnapshot, GuardedBinding, Kernel
from .errors import NotCompilable, RuleNotCompilable
from .simulator import Simulator, find_simulator_blocker
lazy from .caching import compile_for_arguments
lazy from .lowering import compile_loop

CONSISTENCY_CHECK_COST = 4_000  # In TD(0) steps.
RTOL = 1e-9  # numba's powers, sums and exponentials may differ from NumPy's in the last bit, and the error accumulates.

_kernel_cache: dict[str, Kernel | str] = {}  # Maps a fingerprint to its kernel, or to the compilation error message.
_compilation_lock = threading.Lock()


def require_numba() -> None:
    if error := _find_numba_import_error():
        raise NotCompilable(f"The compiled loop requires numba, from the extra 'fast': {error}")


def has_numba() -> bool:
    """Return whether numba can be imported. It is optional, so warn only if it is installed and fails to import."""
    error = _find_numba_import_error()
    if error and getattr(error, "name", None) != "numba":
        warn_once(f"numba failed to import, so long jobs run in the slower Python loop: {error}")
    return error is None


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


@cache
def _find_numba_import_error() -> Exception | None:
    try:
        with defer_interrupt():
            import_module(".lowering", __package__)
    except (ImportError, AttributeError, OSError) as error:  # numba also raises if the NumPy version is too new.
        return error if isinstance(error, ModuleNotFoundError) else ImportError(str(error))
    if import_module("numba").config.DISABLE_JIT:
        return ModuleNotFoundError("NUMBA_DISABLE_JIT is set", name="numba")
    return None


def try_compile_function[Result](
    function: Callable[..., Result], *example_args: object
) -> Callable[..., Result] | None:
    """Compile a function of arrays and scalars for the types of `example_args`. Return None without numba."""
    if not has_numba():
        return None
    with defer_interrupt():
        compiled_function: Callable[..., Result] = compile_for_arguments(function, example_args)
    return compiled_function


def verify_jit_consistency(binding: GuardedBinding) -> None:
    """Run the same steps in both backends, roll them back, and raise `RuleNotCompilable` if the results differ.

    This detects the differences that the static checks in `semantics` miss.
    """
    python_result = _run_and_roll_back(binding, binding.run_steps_in_python)
    compiled_result = _run_and_roll_back(binding, binding.run_steps)
    if isinstance(python_result, BindingSnapshot) and isinstance(compiled_result, BindingSnapshot):
        pairs = zip(python_result.entries, compiled_result.entries, strict=True)
        mismatched_names = [name for (_, name, expected), (_, _, actual) in pairs if not _is_close(expected, actual)]
        mismatch = f"the values of {mismatched_names[0]} differ" if mismatched_names else None
    else:
        mismatch = None if type(python_result) is type(compiled_result) else "they do not raise the same exception"
    if mismatch:
        class_name = type(binding.run.agent).__name__
        raise RuleNotCompilable(
            f"{class_name} failed the consistency check between the compiled loop and the Python loop: {mismatch}."
        )


def _run_and_roll_back(binding: GuardedBinding, run_steps: Callable[[int], None]) -> BindingSnapshot | Exception:
    """Run the steps of the consistency check, and return the resulting state or exception."""
    run = binding.run
    initial_snapshot = BindingSnapshot(binding)
    last_step = run.steps + max(10, CONSISTENCY_CHECK_COST // estimate_step_cost(run.agent))
    try:
        with np.errstate(all="ignore"):
            while run.steps < last_step and not run.is_done:
                run_steps(last_step - run.steps)
                run.pending_count = 0
        return BindingSnapshot(binding)
    except Exception as error:
        return error
    finally:
        initial_snapshot.restore()
        binding.reset_fallback()


def _is_close(expected: object, actual: object) -> bool:
    """Compare floats with tolerance `RTOL`, relative to the largest finite magnitude, and other values exactly."""
    a = np.asarray(expected)
    b = np.asarray(actual)
    if a.shape != b.shape or "f" not in (a.dtype.kind, b.dtype.kind):
        return np.array_equal(a, b) if a.dtype != object else repr(expected) == repr(actual)
    max_abs = np.abs(a[np.isfinite(a)]).max(initial=0.0)
    return np.allclose(a, b, rtol=0, atol=RTOL * max_abs, equal_nan=True)


class CompiledLoop:
    """The compiled loop for all runs that have the same env and the same agent type spec as `run`.

    The constructor raises `NotCompilable` if the results could differ from those of the Python loop.
    """

    def __init__(self, run: Run, description: EnvDescription) -> None:
        if reason := find_jit_blocker(run, description.stack):
            raise NotCompilable(reason)
        self._simulator = Simulator(description)
        simulated_run = copy(run)
        simulated_run.env = self._simulator
        self._spec = infer_type_spec(simulated_run, {"advance", "begin_episode"}, set(), set())
        self._fingerprint = Fingerprint(self._spec)
        self._is_built_in = self._spec.is_built_in
        self._kernel = _load_kernel(self._spec, self._fingerprint.digest)
        if not self._is_built_in:
            with self.bind_run(run, description.stack) as binding:
                verify_jit_consistency(binding)

    @contextmanager
    def simulate_run(self, run: Run, stack: WrapperStack) -> Iterator[Callable[[int], None]]:
        """Yield a compiled replacement for ``run.advance``. On exit, store the simulator's state in the env."""
        with self.bind_run(run, stack) as binding:
            try:
                yield binding.run_steps
            finally:
                self._simulator.store_state(stack)

    @contextmanager
    def bind_run(self, run: Run, stack: WrapperStack) -> Iterator[Any]:
        """Yield a `Binding` of `run` in its current state, with the env replaced by the simulator."""
        self._simulator.load_state(stack, run.state, run.length)
        run.state = int(run.state)
        run.env = self._simulator
        try:
            binding = (Binding if self._is_built_in else GuardedBinding)(run, self._spec, self._kernel)
            try:
                self._check_constant_aliasing(binding)
                yield binding
            finally:
                binding.release()
        finally:
            run.env = stack.env

    def _check_constant_aliasing(self, binding: Binding) -> None:
        """Raise `RuleNotCompilable` if a global array shares memory with a writable array of the run."""
        for constant in self._fingerprint.constant_arrays:
            for (_, name), value in zip(binding.slots, starmap(getattr, binding.slots), strict=True):
                if isinstance(value, np.ndarray) and value.flags.writeable and np.may_share_memory(constant, value):
                    raise RuleNotCompilable(
                        f"The update rule reads the agent's {name} through a global variable, which compiled code "
                        f"treats as a constant. Read it as self.{name}."
                    )


def _load_kernel(spec: ObjectTypeSpec, digest: str) -> Kernel:
    require_numba()
    with _compilation_lock, defer_interrupt():  # LLVM's Python callbacks would suppress a KeyboardInterrupt.
        if digest not in _kernel_cache:
            try:
                _kernel_cache[digest] = compile_loop(spec, digest)
            except NotCompilable as error:
                _kernel_cache[digest] = str(error)
    if isinstance(kernel := _kernel_cache[digest], str):
        raise RuleNotCompilable(kernel)
    return kernel


def try_compile_replay(replay_run: Any) -> AbstractContextManager[Callable[[int], None]] | None:
    """Return a context that yields a compiled ``replay_run.advance``, or None if it cannot be compiled.

    `replay_run` is a built-in object that has the methods of a `Run` and no env.
    """

    @contextmanager
    def bind_replay() -> Iterator[Callable[[int], None]]:
        binding = Binding(replay_run, spec, kernel)
        try:
            yield binding.run_steps
        finally:
            binding.release()

    if not has_numba():
        return None
    try:
        spec = infer_type_spec(replay_run, {"advance", "begin_episode", "is_done"}, set(), set())
        kernel = _load_kernel(spec, Fingerprint(spec).digest)
    except NotCompilable:
        return None
    return bind_replay()


def find_jit_blocker(run: Run, stack: WrapperStack) -> str | None:
    """Return the reason why `run` requires the Python loop, or None."""
    if reason := find_simulator_blocker(stack):
        return f"The compiled loop bypasses env.step, but {reason}."
    if not is_marked_compilable(type(run.agent)):
        return f"{type(run.agent).__name__} is not marked @compilable. Subclasses do not inherit the decorator."
    if not is_marked_compilable(type(run.checkpoints)):
        return "Compiled checkpoints require the agent's table to be a float array, and its policy to be greedy."
    if getattr(run.agent, "watcher", None) is not None:
        return "The agent has a watcher, which only the Python loop calls."
    if getattr(run.agent, "rng", None) is stack.base.np_random:
        return "agent.rng is the same object as env.np_random. Give the agent a separate generator."
    return None
