"""Passes a run's state to the compiled loop and back, and falls back to Python for steps whose results could differ."""

from collections.abc import Callable
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from ..algorithms.checkpoints import Checkpoints
from ..algorithms.loop import Run
from ..utils.interrupts import defer_interrupt
from .analysis import ObjectTypeSpec
from .array_memory import ArrayMemory

MEMORY_CAPACITY_PER_STEP = 8  # Each Memory reserves this many items per step of a kernel call.
MAX_STEPS_WITH_MEMORY = 2**16  # Per kernel call, which bounds the reserved capacity.
FALLBACK_STEPS = 1_000  # The steps that run in Python after a step fails in compiled code.

NEXT_RUN, RUN_COUNT, REMAINING_STEPS = range(3)  # Indices into the state array of a `RunBatch`.
EMPTY_BATCH = (np.empty((0, 4), np.int64), np.empty((0, 4), np.int64), np.zeros(3, np.int64))


class Kernel(NamedTuple):
    """A compiled loop. ``entry_point(values, steps, *batch)`` returns the new slot values at `output_indices`."""

    entry_point: Callable[..., tuple[Any, ...]]
    output_indices: list[int]


class Binding:
    """A run bound to a kernel. Until `release`, each `Memory` of the agent is replaced by an `ArrayMemory`."""

    def __init__(self, run: Run, spec: ObjectTypeSpec, kernel: Kernel) -> None:
        self.run = run
        self._kernel = kernel
        self._memories: list[ArrayMemory] = []
        self.slots = spec.collect_slots(run, self._memories)
        for memory in self._memories:
            memory.set_proxy()

    def release(self) -> None:
        for memory in self._memories:
            memory.restore_memory()

    def run_steps(self, steps: int) -> None:
        """Advance the run by at most `steps` steps."""
        with defer_interrupt():  # Until the agent's scalars are consistent with its arrays.
            self._store_outputs(self.call_kernel(steps))

    def run_steps_in_python(self, steps: int) -> None:
        self.release()
        try:
            self.run.advance(steps)
        finally:
            for memory in self._memories:
                memory.set_proxy()

    def call_kernel(self, steps: int, batch: tuple[Any, ...] = EMPTY_BATCH) -> tuple[Any, ...]:
        """Call the kernel, which updates the arrays in place. Return the new scalars without storing them."""
        steps = min(steps, MAX_STEPS_WITH_MEMORY) if self._memories else steps
        for memory in self._memories:
            memory.reserve(MEMORY_CAPACITY_PER_STEP * steps + 1024)
        return self._kernel.entry_point(tuple(starmap(getattr, self.slots)), steps, *batch)

    def _store_outputs(self, outputs: tuple[Any, ...]) -> None:
        for index, value in zip(self._kernel.output_indices, outputs, strict=True):
            setattr(*self.slots[index], value)


class GuardedBinding(Binding):
    """A binding for a user-defined update rule, which may divide by zero, compute log(0), overflow or raise.

    Python then raises or returns infinity, depending on operand types that compiled code does not preserve. So a
    failing chunk is rolled back and bisected until only the failing step remains, and that step runs in Python.
    """

    def __init__(self, run: Run, spec: ObjectTypeSpec, kernel: Kernel) -> None:
        super().__init__(run, spec, kernel)
        self.reset_fallback()

    def reset_fallback(self) -> None:
        self._fallback_end_step = 0
        self._max_chunk_steps = 2**62

    def run_steps(self, steps: int) -> None:
        if self.run.steps < self._fallback_end_step:
            self.run_steps_in_python(min(steps, self._fallback_end_step - self.run.steps))
            return
        steps = min(steps, self._max_chunk_steps)
        with defer_interrupt():
            snapshot = BindingSnapshot(self)
            try:
                self._store_outputs(_call_with_float_checks(lambda: self.call_kernel(steps)))
                self._max_chunk_steps = max(self._max_chunk_steps, 2 * steps)
            except Exception:
                snapshot.restore()
                self._max_chunk_steps = max(1, steps // 2)
                if steps == 1:
                    self._fallback_end_step = self.run.steps + FALLBACK_STEPS


def _call_with_float_checks(function: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
    """Call `function` as a ufunc, so that NumPy raises if it sets the CPU's floating-point exception flags."""
    with np.errstate(all="raise", under="ignore"):
        result: Any = np.frompyfunc(lambda _: function(), 1, 1)(0)
    return tuple(result)


class BindingSnapshot:
    """A copy of all state that a step can modify and that later steps depend on."""

    def __init__(self, binding: Binding) -> None:
        self.entries: list[tuple[object, str, Any]] = []
        for owner, name in binding.slots:
            value = getattr(owner, name)
            if isinstance(value, np.random.Generator):
                self.entries.append((value.bit_generator, "state", value.bit_generator.state))
            elif not isinstance(value, np.ndarray):
                self.entries.append((owner, name, value))
            elif isinstance(owner, ArrayMemory):
                self.entries.append((owner, name, value[: owner.length].copy()))
            elif value.flags.writeable and not isinstance(owner, Run | Checkpoints):  # Their arrays are only outputs.
                self.entries.append((owner, name, value.copy()))

    def restore(self) -> None:
        for owner, name, value in self.entries:
            if isinstance(value, np.ndarray) and not isinstance(owner, ArrayMemory):
                getattr(owner, name)[...] = value
            else:
                setattr(owner, name, value.copy() if isinstance(value, np.ndarray) else value)
