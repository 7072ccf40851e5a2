"""Chart layouts for envs without a map, along the axes of the observation space or of the state names."""

import itertools
import math
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import spaces

import agents
from agents.mdp import EnvDescription, SpaceIndexer

from ..mdp import MdpEnv
from ..rendering.charts import Axis, Chart
from ..rendering.figures import MAX_PANELS
from ..rendering.line_charts import LineChart
from .envs import format_name

TitledCharts = list[tuple[str, Chart]]

MAX_CHART_CELLS = 4_000_000  # Total over the charts of one table.
MAX_LISTED_STATES = 2_000  # Above this, states are drawn by index, in rows.


def build_space_charts(description: EnvDescription) -> TitledCharts:
    """Return charts over the two longest observation axes, one per combination of the remaining axes."""
    env = description.stack.env
    indexed_env = env if isinstance(env, agents.Indexed) else agents.Indexed(env)
    space = indexed_env.env.observation_space
    env_class_name = type(description.stack.base).__name__
    states = np.arange(indexed_env.observations.size).reshape(indexed_env.observations.shape)
    action_labels = [str(indexed_env.actions.value(action)) for action in range(indexed_env.actions.size)]
    if env_class_name == "BlackjackEnv" and states.shape == (32, 11, 2):
        return _build_blackjack_charts(states)
    if env_class_name == "TaxiEnv" and states.shape == (500,):
        axes = [_make_integer_axis("row", 0, 5), _make_integer_axis("column", 0, 5)]
        axes += [Axis("passenger", [*"RGYB", "in taxi"]), Axis("destination", "RGYB")]
        return _split_into_charts(states.reshape(5, 5, 5, 4), axes, ["S", "N", "E", "W", "pick", "drop"])
    axes = list(_iter_space_axes(space, "state" if isinstance(space, spaces.Discrete) else "observation"))
    return (
        _split_into_charts(states, axes, action_labels)
        if len(axes) > 1
        else [("", _build_row_chart(axes[0], action_labels))]
    )


def build_named_state_charts(mdp: MdpEnv) -> list[tuple[str, Chart | LineChart]]:
    """Lay out the non-terminal states by name: numbers on a line, tuples on their axes, and others in a list."""
    states = np.flatnonzero(~mdp.is_terminal)
    names: list[Any] = [mdp.state_names[state] for state in states.tolist()]
    action_labels = list(map(format_name, mdp.action_names))
    if all(isinstance(name, Real) for name in names):
        order = np.argsort(names)
        return [("", LineChart(states[order], np.array(names, float)[order], action_labels))]
    if all(isinstance(name, tuple) and len(name) == len(names[0]) > 1 for name in names):
        components = list(zip(*names, strict=True))
        index_maps = [_map_values_to_indices(component) for component in components]
        shape = tuple(map(len, index_maps))
        if math.prod(shape) <= MAX_CHART_CELLS and math.prod(sorted(shape)[:-2]) <= MAX_PANELS:
            state_grid = np.full(shape, -1)
            coordinates = tuple(
                [index_map[value] for value in component]
                for index_map, component in zip(index_maps, components, strict=True)
            )
            state_grid[coordinates] = states
            titles = getattr(names[0], "_fields", [f"state[{i}]" for i in range(len(components))])
            axes = [
                Axis(title, list(map(format_name, index_map)))
                for title, index_map in zip(titles, index_maps, strict=True)
            ]
            return list(_split_into_charts(state_grid, axes, action_labels))
    list_chart = Chart(Axis("", list(map(format_name, names))), Axis("", [""]), states[:, None], action_labels)
    return [("", list_chart)] if len(names) <= MAX_LISTED_STATES else []


def _map_values_to_indices(values: Sequence[Any]) -> dict[Any, int]:
    """Map each distinct value to an index: in sorted order for numbers, otherwise in order of first occurrence."""
    distinct = sorted(set(values)) if all(isinstance(value, Real) for value in values) else dict.fromkeys(values)
    return {value: index for index, value in enumerate(distinct)}


def build_state_action_chart(mdp: MdpEnv) -> Chart:
    """Return a chart of non-terminal states by actions, whose entries index the flattened Q table."""
    states = np.flatnonzero(~mdp.is_terminal)
    state_axis = Axis("state", [format_name(mdp.state_names[state]) for state in states.tolist()])
    action_axis = Axis("action", list(map(format_name, mdp.action_names)))
    pair_indices = np.arange(mdp.legal.size).reshape(mdp.legal.shape)[states]
    if len(states) > 20 and all(isinstance(mdp.state_names[state], Real) for state in states.tolist()):
        return Chart(action_axis._replace(labels=action_axis.labels[::-1]), state_axis, pair_indices.T[::-1], [""])
    return Chart(state_axis, action_axis, pair_indices, [""])


def _build_blackjack_charts(states: Any) -> TitledCharts:
    """Return the charts of Sutton and Barto's Figure 5.2, which omit the space's unreachable and terminal sums."""
    dealer_axis = Axis("Dealer showing", ["A", *map(str, range(2, 11))])
    charts = []
    for title, has_usable_ace, min_sum in [("Usable ace", 1, 12), ("No usable ace", 0, 4)]:
        sums = list(range(21, min_sum - 1, -1))
        player_axis = Axis("Player's sum", list(map(str, sums)))
        charts.append((title, Chart(player_axis, dealer_axis, states[sums, 1:, has_usable_ace], ["stick", "hit"])))
    return charts


def _make_integer_axis(name: str, start: int, size: int) -> Axis:
    return Axis(name, list(map(str, range(start, start + size))))


def _iter_space_axes(space: Any, name: str) -> Iterator[Axis]:
    """Yield the axes of `space`, in the order in which `Indexed` flattens them."""
    if isinstance(space, spaces.Dict):
        for key, subspace in space.spaces.items():
            yield from _iter_space_axes(subspace, str(key) if name == "observation" else f"{name}.{key}")
    elif isinstance(space, spaces.Tuple):
        for i, subspace in enumerate(space.spaces):
            yield from _iter_space_axes(subspace, f"{name}[{i}]")
    else:
        indexer = SpaceIndexer(space)
        for i, (start, size) in enumerate(zip(np.ravel(indexer.value(0)).tolist(), indexer.shape, strict=True)):
            yield _make_integer_axis(f"{name}[{i}]" if len(indexer.shape) > 1 else name, int(start), size)


def _split_into_charts(states: Any, axes: list[Axis], action_labels: list[str]) -> TitledCharts:
    plotted_dims = sorted(sorted(range(len(axes)), key=lambda i: -states.shape[i])[:2])
    sliced_axes = [axis for i, axis in enumerate(axes) if i not in plotted_dims]
    slices = np.moveaxis(states, plotted_dims, [-2, -1]).reshape(-1, *(states.shape[i] for i in plotted_dims))
    if len(slices) > MAX_PANELS:
        raise ValueError(
            f"The observation space requires {len(slices):,} panels, but the limit is {MAX_PANELS} per picture."
        )
    titles = itertools.product(*([f"{axis.name} = {label}" for label in axis.labels] for axis in sliced_axes))
    rows, columns = (axes[i] for i in plotted_dims)
    return [
        (", ".join(title), Chart(rows, columns, state_slice, action_labels))
        for title, state_slice in zip(titles, slices, strict=True)
    ]


def _build_row_chart(axis: Axis, action_labels: list[str]) -> Chart:
    """Wrap a long axis into rows of width 10, 100 or more, so that a state is its row label plus column offset."""
    size = len(axis.labels)
    if size <= 20:
        return Chart(Axis("", [""]), axis, np.arange(size)[None], action_labels)
    width = 10 ** max(1, round(math.log10(size) / 2))
    states = np.pad(np.arange(size), (0, -size % width), constant_values=-1).reshape(-1, width)
    return Chart(
        Axis(axis.name, axis.labels[::width]), Axis("", [f"+{i}" for i in range(width)]), states, action_labels
    )
