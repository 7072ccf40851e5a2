"""Plots of values and policies for any env."""

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

import agents
from agents.mdp import EnvDescription, PolicyLike, describe_env, ensure_indexed, is_callable_policy, predict_action
from agents.utils import Env, Floats

from ..rendering.color_scale import ScaleLike
from ..rendering.panels import Panel, PathSpec
from ..rendering.picture import Picture
from ..rendering.value_tables import TableLike
from .envs import get_named_mdp, world_of
lazy from ..rendering.charts import Chart
lazy from ..rendering.figures import build_figure
lazy from .axes import MAX_LISTED_STATES, build_named_state_charts, build_space_charts, build_state_action_chart


def picture(
    env: Env,
    V: TableLike | None = None,
    Q: TableLike | None = None,
    policy: PolicyLike = None,
    *,
    title: str | None = None,
    caption: str | None = None,
    scale: ScaleLike | None = None,
    path: PathSpec = None,
    initial_value: float | None = None,
) -> Picture:
    """Draw a heat map of `V` with the actions of `policy`, or a heat map of `Q`.

    Grid worlds, FrozenLake and CliffWalking are drawn as maps, an `MdpEnv` by its state names, and any other env along
    the axes of its observation space.

    Numeric state names produce a line plot of V, tuples a grid over their components, and other names a list. A space
    with several axes is drawn along the two longest, with a panel for each combination of the others. A `Discrete`
    space is drawn as rows of states, and so is a map whose states a wrapper reindexes. Without a map, each cell is
    labeled with its action, and Q has one panel per action. Dicts may be keyed by the env's observations.

    Args:
        env: The env that the tables belong to.
        V: The state values.
        Q: The action values. Cannot be combined with `V` or `policy`.
        policy: The policy whose actions are drawn.
        title: The text above the panel.
        caption: The text below the panel.
        scale: The color range, as ``(low, high)`` or one number x for ±x. None derives it from the values.
        path: A list of states or cells to draw on the map. True follows the policy from the initial state.
        initial_value: Entries that still equal this value are gray, so that unvisited states do not look optimal.

    Returns:
        The picture, which can be saved, shown or displayed in a notebook.

    Raises:
        ValueError: If `Q` is combined with `V` or `policy`, a table does not match `env`, `path` is set for an env
            without a map, or the observation space requires too many panels.
    """
    if Q is not None and (V is not None or policy is not None):
        raise ValueError("Q cannot be combined with V or policy. Draw two pictures, and join them with side_by_side.")
    description = describe_env(env)
    has_map = world_of(description) is not None
    if not has_map:
        description, V, Q, policy = _convert_tables_to_indices(description, V, Q, policy)
    # On a map, a policy table is passed unchanged to the parser of `render_v`, which requires no entries for walls.
    is_table = isinstance(policy, Mapping | Sequence | np.ndarray) and has_map and description.stack.action_mask is None
    if (
        Q is not None
        and isinstance(description.observation_space, Discrete)
        and description.stack.action_mask is not None
    ):
        Q = agents.value_table("Q", Q, description)  # This masks illegal actions.
    pi: Any = policy if policy is None or is_table else agents.policy_table(policy, description)
    return draw_panels(description, [Panel(V, Q, pi, title or "", caption or "", path, initial_value)], scale)


def _convert_tables_to_indices(
    description: EnvDescription, V: Any, Q: Any, policy: Any
) -> tuple[EnvDescription, Floats | None, Floats | None, PolicyLike]:
    """Convert tables keyed by observations, such as Blackjack's (sum, dealer, ace), to tables by state index."""
    env = description.stack.env
    indexed_env = ensure_indexed(env)
    if isinstance(indexed_env, agents.Indexed):
        state_indexer = indexed_env.observations
        original_policy = policy
        # Under Indexed, an integer key is already a state index.
        if indexed_env is not env or not isinstance(indexed_env.env.observation_space, Discrete):
            V, Q, policy = (state_indexer.convert_table_keys(table) for table in (V, Q, policy))
        if indexed_env is not env and is_callable_policy(original_policy):
            get_action = (
                partial(predict_action, original_policy) if hasattr(original_policy, "predict") else original_policy
            )
            policy = {state: get_action(state_indexer.value(state)) for state in range(state_indexer.size)}
        if indexed_env is not env and isinstance(policy, Mapping):
            # States that are missing from the dict get the uniform distribution.
            uniform_row = np.full(indexed_env.actions.size, 1 / indexed_env.actions.size)
            policy = {
                state: _convert_policy_entry(policy[state], indexed_env)
                if state in policy or isinstance(policy, defaultdict)
                else uniform_row
                for state in range(state_indexer.size)
            }
    if indexed_env is not env:
        description = describe_env(indexed_env)
    V = None if V is None else agents.value_table("V", V, description)
    Q = None if Q is None else agents.value_table("Q", Q, description)
    return description, V, Q, policy


def _convert_policy_entry(entry: Any, indexed_env: agents.Indexed) -> Any:
    """Convert an inner env's action, or a dict of action probabilities, to action indices. Leave rows unchanged."""
    if isinstance(entry, Mapping):
        return {indexed_env.actions.index(action): probability for action, probability in entry.items()}
    return indexed_env.actions.index(entry) if np.ndim(entry) == 0 or entry in indexed_env.env.action_space else entry


def side_by_side(pictures: Iterable[Picture], *, columns: int | None = None, scale: ScaleLike | None = None) -> Picture:
    """Combine pictures into one figure with a shared color scale.

    Args:
        pictures: One or more pictures, as returned by `picture` or ``render_v``.
        columns: The number of panels per row. None selects it automatically.
        scale: The range of the color scale. None spans the fixed scales of `pictures` or, without any, their values.

    Returns:
        The combined picture.

    Raises:
        ValueError: If `pictures` is empty or contains anything but a `Picture`, or `columns` or `scale` is invalid.
    """
    pictures = list(pictures)
    if not pictures or not all(isinstance(subfigure, Picture) for subfigure in pictures):
        raise ValueError(
            f"pictures must contain one or more Picture objects, got {reprlib.repr(pictures)}. "
            "Create them with render_v or lab.picture."
        )
    if scale is None and (fixed_scales := [subfigure.scale for subfigure in pictures if subfigure.scale]):
        scale = (
            min(fixed_scale.low for fixed_scale in fixed_scales),
            max(fixed_scale.high for fixed_scale in fixed_scales),
        )
    return build_figure([part for subfigure in pictures for part in subfigure.parts], scale, columns)


def draw_panels(description: EnvDescription, panels: Sequence[Panel], scale: ScaleLike | None = None) -> Picture:
    if world := world_of(description):
        return build_figure([(world, panel) for panel in panels], scale)
    if any(panel.path is not None and panel.path is not False for panel in panels):
        raise ValueError("path requires a map, but the states of this env are not grid cells.")
    mdp = get_named_mdp(description)
    charts: Any = (mdp and build_named_state_charts(mdp)) or build_space_charts(description)
    has_axes = hasattr(charts[0][1], "columns") and charts[0][1].columns.name != ""
    parts = []
    for panel in panels:
        if panel.Q is None:
            parts += [(chart, _append_title(panel, title)) for title, chart in charts]
        elif mdp and not has_axes and mdp.nS <= MAX_LISTED_STATES:
            parts.append(_mask_illegal_actions(build_state_action_chart(mdp), panel, np.ravel(np.asarray(panel.Q))))
        else:  # Actions without directions cannot be drawn as wedges, so each gets its own panel.
            for action, values in zip(charts[0][1].actions, np.transpose(np.asarray(panel.Q)), strict=True):
                action_panel = replace(panel, title=f"{panel.title or 'Q'}: {action}")
                for title, chart in charts if has_axes else build_space_charts(description):
                    parts.append(_mask_illegal_actions(chart, _append_title(action_panel, title), values))
    return build_figure(parts, scale)


def _append_title(panel: Panel, title: str) -> Panel:
    return replace(panel, title=", ".join(filter(None, [panel.title, title])))


def _mask_illegal_actions(chart: Chart, panel: Panel, values: Floats) -> tuple[Chart, Panel]:
    """Return a chart and panel for a slice of Q, with empty cells for illegal actions."""
    states = np.where(values[chart.states] == -np.inf, -1, chart.states)
    return replace(chart, states=states), replace(panel, V=values, Q=None)
