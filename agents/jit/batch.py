"""Executes many short runs in one call of the compiled loop, since constructing an agent costs more than such a run.

A built-in agent has the same initial state in every run, except for its random generator, so one instance serves all
runs. Its initial arrays and the generator states are copied in before each run, and the checkpoints out after it.
"""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algorithms.base import estimate_step_cost
from ..algorithms.checkpoints import Checkpoints
from ..algorithms.loop import Run
from ..utils.interrupts import defer_interrupt
from .array_memory import ArrayMemory
from .binding import MAX_STEPS_WITH_MEMORY, NEXT_RUN, REMAINING_STEPS, Binding
from .errors import NotCompilable
from .simulator import Simulator

MAX_COST_PER_CALL = 2**21  # In TD(0) steps. Ctrl-C is handled between calls.
_PCG64_STATE_BYTES = 32  # Two 128-bit integers.

Array = NDArray[Any]


def get_max_batched_steps(agent: object) -> int:
    """Return the maximum step count of a batched run. In a longer run, constructing the agent is a negligible cost."""
    return min(MAX_STEPS_WITH_MEMORY, MAX_COST_PER_CALL // estimate_step_cost(agent))


class RunBatch:
    """A batch of runs that reuse `binding`, which must hold an unstarted run of a built-in agent.

    Row i of `agent_states` and `env_states` is run i's generator state, from `serialize_generator_states`. Row i of
    each array in `records` receives that run's `Checkpoints` array of the same name.
    """

    def __init__(self, binding: Binding, agent_states: Array, env_states: Array, records: Mapping[str, Array]) -> None:
        run: Any = binding.run
        self._binding = binding
        self._run_count = len(env_states)
        # Only these need a reset: the other arrays are constant, or are written before they are read.
        agent_arrays = [
            value
            for owner, name in binding.slots
            if not isinstance(owner, Run | Checkpoints | Simulator | ArrayMemory)
            and isinstance(value := getattr(owner, name), np.ndarray)
            and value.flags.writeable
        ]
        self._input_copies = [
            (array, np.broadcast_to(array.copy(), (self._run_count, *array.shape))) for array in agent_arrays
        ]
        self._input_copies += [
            (_get_state_buffer(run.agent.rng), agent_states),
            (_get_state_buffer(run.env.rng), env_states),
        ]
        self._output_copies = [(getattr(run.checkpoints, name), rows) for name, rows in records.items()]

    def advance(self, callback: Callable[[], None]) -> Iterator[int]:
        """Execute the runs, and call `callback` after each kernel call.

        Yield the indices that the caller must execute individually: each run that raises FloatingPointError, and all
        runs from the first one that exceeds the step limit.
        """
        agent = self._binding.run.agent
        copy_tables = (_build_copy_table(self._input_copies), _build_copy_table(self._output_copies))
        batch_state = np.array([0, self._run_count, 0], np.int64)
        while batch_state[NEXT_RUN] < self._run_count:
            batch_state[REMAINING_STEPS] = MAX_COST_PER_CALL // estimate_step_cost(agent)
            has_raised = True
            with suppress(FloatingPointError), defer_interrupt():
                self._binding.call_kernel(get_max_batched_steps(agent), (*copy_tables, batch_state))
                has_raised = False
            callback()
            if has_raised:
                yield int(batch_state[NEXT_RUN])
                batch_state[NEXT_RUN] += 1
            elif batch_state[REMAINING_STEPS] > 0:
                yield from range(batch_state[NEXT_RUN], self._run_count)
                return


def _build_copy_table(copies: list[tuple[Array, Array]]) -> Array:
    """Return (array address, first row address, byte count, row stride) for each (array, rows) pair in `copies`."""
    for array, rows in copies:
        if not (array.flags.c_contiguous and rows[0].flags.c_contiguous and array.nbytes == rows[0].nbytes):
            raise NotCompilable(
                "A batched array and its rows must be C-contiguous and equal in size, "
                f"got shapes {array.shape} and {rows[0].shape} with strides {array.strides} and {rows[0].strides}."
            )
    return np.array([(array.ctypes.data, rows.ctypes.data, array.nbytes, rows.strides[0]) for array, rows in copies])


def serialize_generator_states(generators: Iterable[np.random.Generator]) -> Array:
    """Return the PCG64 state of each generator as a row of bytes."""
    scratch_generator = np.random.default_rng(0)
    state_buffer = _get_state_buffer(scratch_generator)
    rows = []
    for generator in generators:
        scratch_generator.bit_generator.state = generator.bit_generator.state
        rows.append(state_buffer.tobytes())
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, _PCG64_STATE_BYTES)


def _get_state_buffer(generator: np.random.Generator) -> Array:
    """Return a writable view of the state of `generator`. numba can sample from a generator, but cannot seed one.

    NumPy's pcg64_state struct begins with a pointer to the state. Verify that it points inside the object, and that
    the bytes there match the reported state.
    """
    bit_generator: Any = generator.bit_generator
    address = ctypes.c_size_t.from_address(bit_generator.ctypes.state_address).value
    max_offset = type(bit_generator).__basicsize__ - _PCG64_STATE_BYTES
    if type(bit_generator) is np.random.PCG64 and 0 < address - id(bit_generator) <= max_offset:
        state_buffer = np.ctypeslib.as_array((ctypes.c_uint8 * _PCG64_STATE_BYTES).from_address(address))
        reported_state: Any = bit_generator.state["state"]
        expected_words = [word for integer in reported_state.values() for word in divmod(integer, 2**64)]
        if sorted(state_buffer.view(np.uint64).tolist()) == sorted(expected_words):
            return state_buffer
    raise NotCompilable(
        f"The state of {type(bit_generator).__name__} has an unsupported memory layout in NumPy {np.__version__}."
    )
