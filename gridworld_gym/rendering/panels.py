"""The contents of one panel of a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from ..worlds.world import World
from .color_scale import Scale
from .colors import INITIAL_VALUE_COLOR, Pixels
from .value_tables import Bools, Floats, TableLike, read_action_values, read_state_values

PathSpec = bool | Sequence[int] | Sequence[tuple[int, int]] | NDArray[np.integer] | None


@dataclass(frozen=True)
class Panel:
    """The data for one panel: `Q` if it is set, otherwise the map with optional `V` and `policy` arrows.

    Entries equal to `initial_value` are drawn gray to mark them as not yet learned.
    """

    V: TableLike | None = None
    Q: TableLike | None = None
    policy: TableLike | None = None
    title: str = ""
    caption: str = ""
    path: PathSpec = None
    initial_value: float | None = None

    @property
    def is_map_only(self) -> bool:
        return self.V is None and self.Q is None and self.policy is None

    def read_table(self, world: World) -> Floats | None:
        if self.Q is not None:
            return read_action_values(world, self.Q)
        return None if self.V is None else read_state_values(world, self.V)

    def is_unlearned(self, table: Floats) -> Bools:
        return np.asarray(table == (self.initial_value if isinstance(self.initial_value, Real) else np.nan))

    def select_learned(self, table: Floats) -> Floats:
        return table[~self.is_unlearned(table)]

    def compute_colors(self, table: Floats, scale: Scale) -> Pixels:
        fill = scale.compute_colors(table)
        fill[self.is_unlearned(table)] = INITIAL_VALUE_COLOR
        return fill
