"""The array-backed implementation of `Memory` that compiled code uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..algorithms.compilable import Memory, compilable


@compilable
class ArrayMemory:
    """A proxy for the `Memory` in attribute `name` of `owner`, backed by a preallocated array."""

    def __init__(self, owner: object, name: str) -> None:
        self._owner = owner
        self._name = name
        self._memory: Memory[Any] = getattr(owner, name)
        self._load_items()

    def _load_items(self) -> None:
        self.items: NDArray[Any] = np.array(self._memory, np.int64 if self._memory.item_type is int else np.float64)
        self.length = len(self._memory)

    def set_proxy(self) -> None:
        """Copy the items of the `Memory`, and replace it with this proxy."""
        self._load_items()
        setattr(self._owner, self._name, self)

    def restore_memory(self) -> None:
        """Copy the items back to the `Memory`, and restore the attribute."""
        if getattr(self._owner, self._name) is self:
            self._memory[:] = self.items[: self.length].tolist()
            setattr(self._owner, self._name, self._memory)

    def reserve(self, extra_capacity: int) -> None:
        """Ensure capacity for `extra_capacity` more items, since compiled code cannot resize the array."""
        extra_capacity += self._memory.reserve_per_step
        if self.length + extra_capacity > len(self.items):
            items = np.empty(2 * self.length + extra_capacity, self.items.dtype)
            items[: self.length] = self.items[: self.length]
            self.items = items

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, i: int) -> Any:
        return self.items[self._normalize_index(i)]

    def __setitem__(self, i: int, item: float) -> None:
        self.items[self._normalize_index(i)] = item

    def append(self, item: float) -> None:
        if self.length == len(self.items):
            raise IndexError("Memory capacity exceeded: compiled code cannot resize the array.")
        self.items[np.uint64(self.length)] = item
        self.length += 1

    def pop(self, i: int = -1) -> Any:
        item = self[i]
        for j in range(np.int64(self._normalize_index(i)) + 1, self.length):
            self.items[np.uint64(j - 1)] = self.items[np.uint64(j)]
        self.length -= 1
        return item

    def clear(self) -> None:
        self.length = 0

    def _normalize_index(self, i: int) -> np.uint64:
        """Return `i` as a bounds-checked unsigned index, so that numba omits its own negative-index check."""
        index = np.uint64(i + self.length if i < 0 else i)
        if index >= np.uint64(self.length):
            raise IndexError("Memory index out of range")
        return index
