"""Read-only containers, which raise on a mutation that the env would ignore. Copies of them are mutable."""

from typing import Any, NoReturn

import numpy as np


def reject_mutation(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "This object is a read-only description of the env. To change the env, assign a new world: "
        "env.unwrapped.world = load_world(env.unwrapped.world, step_reward=-1). "
        "For a mutable copy, use copy.deepcopy."
    )


class ReadOnlyDict(dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = reject_mutation
    append = clear = extend = insert = pop = remove = reverse = sort = reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def make_read_only_view[Array: np.ndarray[Any, Any]](array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
