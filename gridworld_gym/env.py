"""The Gymnasium grid world environment."""

import reprlib
import warnings
from dataclasses import asdict, fields, replace
from typing import Any, Self

from gymnasium.error import ResetNeeded

from .dynamics import build_transition_tables, check_same_spaces, parse_start_option
from .rendering.color_scale import ScaleLike
from .rendering.image_io import encode
from .rendering.panels import Panel, PathSpec
from .rendering.picture import Picture
from .rendering.renderer import RENDER_MODES, Renderer
from .rendering.value_tables import TableLike, tabulate_policy
from .tabular import TabularEnv
from .worlds import frozen_lake
from .worlds.loading import WorldLike, load_world
from .worlds.read_only import reject_mutation
from .worlds.world import World
lazy from .rendering.figures import build_figure
lazy from .rendering.window import get_key_code

FIELD_NAMES = [*(field.name for field in fields(World)), *(name for name in frozen_lake.KEYWORDS if name != "desc")]


class WorldFieldsMixin:
    """Exposes each field of an env's assignable `world` as a property of the env.

    ``env.slip = 0.1`` therefore assigns a new world, in both the env and the vector env.
    """

    def __new__(cls, *_: Any, **__: Any) -> Self:
        for name in FIELD_NAMES:
            if (member := getattr(cls, name)) is not getattr(WorldFieldsMixin, name) and not callable(member):
                raise TypeError(
                    f"The class attribute {cls.__name__}.{name} has no effect on the world. "
                    f"Pass {name}= to super().__init__."
                )
        return super().__new__(cls)


def _make_field_property(name: str) -> property:
    def set_field(env: Any, value: object) -> None:
        if not hasattr(env, "_world"):
            raise AttributeError(f"Cannot set {name} before the env is initialized. Pass {name}= to super().__init__.")
        env.world = load_world(env.world, **{name: value})

    return property(lambda env: getattr(env.world, name), set_field)


for _name in FIELD_NAMES:
    setattr(WorldFieldsMixin, _name, _make_field_property(_name))


class GridWorldEnv(TabularEnv, WorldFieldsMixin):
    """A grid world. The observation is ``row * width + col``; see docs/environment.md.

    An action that is not a Python or NumPy integer in range raises ValueError and leaves the env unchanged. A step
    after termination warns once, and returns the same state with reward 0. If an episode terminates on leaving a cell,
    the next state has value 0 only because `terminated` is True.

    After an assignment to `s`, the episode continues from that state, even if it had terminated. A new `world` must
    have the same numbers of cells and actions. The agent keeps its state; if that state is now a wall, the next step
    terminates the episode with reward 0.

    In the "human" render mode, the episode continues without display if the window is closed. A Qt console cannot
    animate inline, so it also uses a window.

    Args:
        world: A preset name, a map, a file path, a dict of fields or a `World`; see `load_world`.
        render_mode: "human", "rgb_array", "ansi" or None.
        **fields: Overrides of the world's fields, such as ``slip=0.2``.

    Raises:
        WorldError: If `world` or `fields` is invalid.
        ValueError: If `render_mode` is unknown.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 8}  # noqa: RUF012
    follows_model = "draw for draw"

    def __init__(self, world: WorldLike = "book", render_mode: str | None = None, **fields: Any) -> None:
        self._world = load_world(world, **fields)
        self._renderer = Renderer(self._world, render_mode)
        super().__init__(build_transition_tables(self._world))
        self.nrow, self.ncol = self.shape = self._world.shape
        self.metadata = dict(self.metadata)
        self.render_mode = render_mode

    @property
    def world(self) -> World:
        """The current world. Assigning one with the same spaces takes effect immediately and keeps the state."""
        return self._world

    @world.setter
    def world(self, value: WorldLike) -> None:
        self.set_world(load_world(value))
        if self.spec is not None:  # Minari, for example, rebuilds the env from its spec.
            kwargs = {name: value for name, value in self.spec.kwargs.items() if name == "render_mode"}
            self.spec = replace(self.spec, kwargs=kwargs | {"world": asdict(self._world)})

    def set_world(self, world: World) -> None:
        """Replace the world without changing `spec`, for a wrapper whose own spec describes the change.

        Args:
            world: A world with the same numbers of cells and actions.
        """
        check_same_spaces(self._world, world)
        self._set_tables(build_transition_tables(world))
        self._renderer.set_world(world)
        self._world = world
        self.nrow, self.ncol = self.shape = world.shape

    desc = property(lambda self: self.world.desc, reject_mutation, doc="The map as a bytes array, as in FrozenLake.")

    @property
    def render_mode(self) -> str | None:
        """The render mode, which can be reassigned at any time."""
        return self._renderer.mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._renderer.set_mode(mode)
        self._is_human_mode = mode == "human"

    def to_state(self, row: int, col: int) -> int:
        """Convert cell coordinates to a state index.

        Args:
            row: The 0-based row, from the top.
            col: The 0-based column, from the left.

        Returns:
            ``row * width + col``.

        Raises:
            ValueError: If `row` or `col` is not an integer within the map.
        """
        return self.world.to_state(row, col)

    def to_cell(self, state: int) -> tuple[int, int]:
        """Convert a state index to cell coordinates.

        Args:
            state: The state index.

        Returns:
            ``(row, col)``.

        Raises:
            ValueError: If `state` is not an integer in the observation space.
        """
        return self.world.to_cell(state)

    def get_keys_to_action(self) -> dict[tuple[int], int]:
        """Return the key bindings for ``gymnasium.utils.play``.

        Returns:
            A dict from a 1-tuple containing a pygame key code to an action index.
        """
        return {(get_key_code(name),): action for action, name in enumerate(self.world.actions)}

    def render(self) -> Any:
        """Render the current state in `render_mode`. Warn if `render_mode` is None.

        Returns:
            An RGB array in the "rgb_array" mode, a string in the "ansi" mode, and otherwise None.

        Raises:
            ResetNeeded: If `render_mode` is set and `reset` has not been called.
        """
        if self.render_mode is None:
            warnings.warn(
                "render() requires a render_mode, got None. Set one, as in gym.make(..., render_mode='human').",
                stacklevel=2,
            )
            return None
        if self._state < 0:
            raise ResetNeeded("Call env.reset() before env.render().")
        return self._renderer.render([self._state], self.metadata["render_fps"])[0]

    def overlay(self, agent: object, table: str = "V") -> None:
        """Make `render` draw the agent's current value table under the agent marker.

        Args:
            agent: An object with the attribute that `table` names. None removes the overlay.
            table: "V" or "Q".

        Raises:
            ValueError: If `table` is neither, `agent` lacks that attribute, or its shape does not match the world.
        """
        self._renderer.overlay(agent, table)

    def render_v(
        self,
        V: TableLike | None = None,
        policy: Any = None,
        *,
        title: str | None = None,
        scale: ScaleLike | None = None,
        path: PathSpec = None,
        initial_value: float | None = None,
    ) -> Picture:
        """Draw a heat map of state values, with arrows for the policy's most probable actions.

        Value labels are omitted if they do not fit. In small cells, a corner flag marks a reward (red or blue) or the
        initial state (violet).

        Args:
            V: The state values. None omits the heat map.
            policy: A table, a function of the state, an object with `pi` or `Q`, or a model with `predict`. None
                omits the arrows.
            title: The title. Scripts other than Latin, Greek and Cyrillic require an output format that matplotlib
                renders, and a ``font.family`` that has their glyphs.
            scale: Fixed limits of the color scale: (minimum, maximum), or a number x for (−x, x). A limit that the
                values exceed is labeled with ≤ or ≥.
            path: The states or (row, col) cells to draw a line through. True follows the policy from the initial
                state, without slip or noise, and breaks ties by the first action. A cell that the path never leaves
                is outlined.
            initial_value: Entries equal to this value are gray, to distinguish them from learned values.

        Returns:
            A `Picture`, which can be saved or displayed.

        Raises:
            ValueError: If `V`, `policy` or `path` does not match the world, `scale` is invalid, or the map is too
                large to draw.
        """
        return self._build_picture(
            Panel(V, None, tabulate_policy(self.world, policy), title or "", "", path, initial_value), scale
        )

    def render_q(
        self,
        Q: TableLike,
        *,
        title: str | None = None,
        scale: ScaleLike | None = None,
        path: PathSpec = None,
        initial_value: float | None = None,
    ) -> Picture:
        """Draw a heat map of action values, with one wedge per action and a box around the greedy actions.

        Args:
            Q: The action values.
            title: The title, as in `render_v`.
            scale: Fixed limits of the color scale, as in `render_v`.
            path: The line to draw, as in `render_v`. True follows the greedy policy.
            initial_value: Entries equal to this value are gray, as in `render_v`.

        Returns:
            A `Picture`, which can be saved or displayed.

        Raises:
            ValueError: If `Q` or `path` does not match the world, `scale` is invalid, or the map is too large to draw.
        """
        return self._build_picture(Panel(None, Q, None, title or "", "", path, initial_value), scale)

    def _build_picture(self, panel: Panel, scale: ScaleLike | None) -> Picture:
        return build_figure([(self.world, panel)], scale)

    def _repr_png_(self) -> bytes:
        return encode(self._renderer.render_frame(None if self._state < 0 else self._state), "png")

    def close(self) -> None:
        """Close the render window, if one is open."""
        self._renderer.close()

    def _validate_state(self, state: int) -> int:
        cell = self.world.to_cell(state)
        if self.world.walls[cell]:
            raise ValueError(f"state must not be a wall, got {state}, which is the wall at {cell}.")
        return int(state)

    def _parse_start_option(self, options: dict[str, Any]) -> int:
        return parse_start_option(self.world, options)

    def _make_action_error(self, action: object) -> ValueError:
        choices = ", ".join(f"{index} ({name})" for index, name in enumerate(self.world.actions))
        return ValueError(f"Invalid action {reprlib.repr(action)}: must be one of the integers {choices}.")

    def _render_step(self) -> None:
        self._renderer.show_step([self._state], self.metadata["render_fps"])
