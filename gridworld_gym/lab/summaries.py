"""Policy evaluation, planning and training, with results that can be printed, plotted or read as data."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

import agents
from agents.mdp import EnvDescription, PolicyLike, describe_env
from agents.utils import Env, Floats, format_columns

from ..rendering.ansi import format_policy, format_values, make_number_formatter
from ..rendering.color_scale import Scale
from ..rendering.panels import Panel
from ..rendering.picture import Picture
from .envs import format_name, get_named_mdp, world_of
from .pictures import draw_panels

MAX_PRINTED_STATES = 1_000  # states
MAX_PRINTED_ACTIONS = 12


@dataclass(frozen=True, repr=False)
class Summary:
    """The result of `evaluate`, `variances`, `solve` or `train`. Its repr shows the tables as text.

    Args:
        env: The env that the tables belong to.
        panels: The tables to print or draw, with their titles and captions.
        data: The numeric results, under the same keys as in the command line's JSON output.
        notes: The lines printed above the tables.
    """

    env: Env
    panels: list[Panel]
    data: dict[str, Any]
    notes: list[str] = field(default_factory=list)

    def picture(self) -> Picture:
        """Draw the tables as heat maps with a shared color scale.

        Returns:
            The picture, with the panels side by side.
        """
        return draw_panels(describe_env(self.env), self.panels)

    def as_text(self, heading: str = "") -> str:
        """Format the notes and tables as text.

        Args:
            heading: An optional first line.

        Returns:
            The text. The tables are omitted if the env has more than 1,000 states.
        """
        header = "\n".join(filter(None, [heading, *self.notes]))
        return "\n\n".join(filter(None, [header, *format_panels(describe_env(self.env), self.panels)]))

    def __repr__(self) -> str:
        return self.as_text()


def evaluate(
    env: Env, learners: Mapping[str, agents.PredictionAgent], *, episodes: int, seed: int | None = None
) -> Summary:
    """Train prediction agents on the same policy, and compare their estimates with the exact values.

    Args:
        env: The env to train in.
        learners: The agents, by title. They are trained in place.
        episodes: The number of training episodes per agent.
        seed: The random seed, which is the same for every agent.

    Returns:
        A summary whose `data` has the keys "episodes", "seed", "agents" and "exact". Without a model, "exact" and each
        agent's "rms_error" are None.

    Raises:
        ValueError: If `learners` is empty, or the agents differ in `gamma` or target policy.
    """
    first_agent, *other_agents = learners.values()
    if any(
        other_agent.gamma != first_agent.gamma or not np.array_equal(other_agent.pi, first_agent.pi)
        for other_agent in other_agents
    ):
        raise ValueError("All agents in learners must evaluate the same policy with the same gamma.")
    description = describe_env(env)
    try:
        reference = agents.Reference.of(first_agent, description)
    except agents.NoModelError as error:
        reference = None
        no_model_note = (
            str(error) if description.has_model else "This env has no model, so exact values are unavailable."
        )

    panels = []
    estimates = {}
    for title, agent in learners.items():
        truncated_count = agents.train(agent, env, episodes=episodes, seed=seed).truncated.sum()
        rms_error = reference.rms_error(agent.V) if reference else None
        caption = ("" if rms_error is None else f"RMS error {rms_error:.3g}, ") + f"{truncated_count:,} truncated"
        panels.append(Panel(V=agent.V, title=title, caption=caption, initial_value=_get_initial_value(agent)))
        estimates[title] = {
            "V": agent.V,
            "alpha": getattr(agent, "alpha", None),
            "rms_error": rms_error,
            "truncated": truncated_count,
        }
    data = {"episodes": episodes, "seed": seed, "agents": estimates, "exact": reference and reference.values}
    if reference is None:
        return Summary(env, panels, data, [no_model_note])
    is_uniform = np.allclose(first_agent.pi, agents.policy_table(None, description))
    exact_panel = Panel(V=reference.values, policy=None if is_uniform else first_agent.pi, title="Exact (DP)")
    return Summary(env, [*panels, exact_panel], data)


def variances(env: Env, *, gamma: float, policy: PolicyLike = None, n: Sequence[int | None] = (1, 4, None)) -> Summary:
    """Compute the exact variance of the n-step target in each state.

    Args:
        env: An env with a model.
        gamma: The discount factor.
        policy: The policy to evaluate. None is the uniform random policy.
        n: The step counts of the targets. 1 is TD(0), and None is Monte Carlo.

    Returns:
        A summary with a panel per entry of `n`. ``data["variance"]`` has the tables, keyed by ``str(n)``, or by
        "return" for Monte Carlo.

    Raises:
        NoModelError: If `env` has no model.
    """
    titles = {1: "TD(0)", None: "Monte Carlo"}
    description = describe_env(env)
    tables = {steps: agents.target_variance(description, gamma=gamma, policy=policy, n=steps) for steps in n}
    panels = [
        Panel(V=table, title=f"{titles.get(steps, f'{steps}-step TD')}: variance") for steps, table in tables.items()
    ]
    return Summary(env, panels, {"variance": {str(steps or "return"): table for steps, table in tables.items()}})


def solve(env: Env, *, gamma: float) -> Summary:
    """Compute V*, Q* and an optimal policy.

    Args:
        env: An env with a model.
        gamma: The discount factor.

    Returns:
        A summary whose `data` has the keys "start_value", "V", "Q" and "pi".

    Raises:
        NoModelError: If `env` has no model.
    """
    description = describe_env(env)
    solution = agents.value_iteration(description, gamma=gamma)
    caption = "" if solution.start_value is None else f"{solution.start_value:.6g} at the start"
    panels = [Panel(V=solution.V, policy=solution.pi, title="V*", caption=caption), Panel(Q=solution.Q, title="Q*")]
    if get_named_mdp(description) and solution.Q.shape[1] == 1:  # A Markov reward process has only one action.
        panels = [Panel(V=solution.V, title="V", caption=caption)]
    return Summary(
        env, panels, {"start_value": solution.start_value, "V": solution.V, "Q": solution.Q, "pi": solution.pi}
    )


def train(
    agent: agents.ControlAgent,
    env: Env,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    title: str = "",
) -> Summary:
    """Train a control agent, and summarize its Q, its greedy policy and path, and that policy's exact score.

    Args:
        agent: The agent, which is trained in place.
        env: The env to train in.
        episodes: The number of training episodes.
        steps: The number of training steps, instead of `episodes`.
        seed: The random seed.
        title: The agent's name in the panel title. The default is its class name.

    Returns:
        A summary whose `data` has the keys "seed", "episodes", "steps", "truncated", "Q", "pi" and "score". The score
        is None if it cannot be computed exactly.

    Raises:
        ValueError: If `agents.train` rejects `episodes`, `steps` or `seed`.
    """
    history = agents.train(agent, env, episodes=episodes, steps=steps, seed=seed)
    description = describe_env(env)
    try:
        score = agents.score(agent, description, gamma=agent.gamma) if description.has_model else None
        score_note = (
            f"Exact score of the greedy policy: {score}" if score else "This env has no model, so no exact score."
        )
    except ValueError as error:  # Report the learned values even without a score.
        score = None
        score_note = f"There is no exact score. {error}"
    counts = {"episodes": len(history.lengths), "steps": history.lengths.sum(), "truncated": history.truncated.sum()}
    notes = [
        "{episodes:,} episodes ({truncated:,} truncated), {steps:,} steps".format(**counts),
        score_note,
    ]
    caption = f"exact value {score.value:.4g}, optimal {score.optimal_value:.4g}" if score else ""
    world = world_of(description)
    initial_value = _get_initial_value(agent)
    show_path = world is not None and world.has_single_start
    panels = [
        Panel(agent.V, None, agent.pi, f"{title or type(agent).__name__}: max Q", caption, show_path, initial_value),
        Panel(Q=agent.Q, title="Q", initial_value=initial_value),
    ]
    data = {"seed": seed, **counts, "Q": agent.Q, "pi": agent.pi, "score": score and asdict(score)}
    return Summary(env, panels, data, notes)


def _get_initial_value(agent: object) -> float | None:
    return getattr(agent, "initial_value", None)


def format_panels(description: EnvDescription, panels: Sequence[Panel]) -> list[str]:
    """Format `panels` as a list of text paragraphs."""
    tables = [np.asarray(panel.V if panel.Q is None else panel.Q, float) for panel in panels]
    captions = [f"{panel.title}: {panel.caption}" for panel in panels if panel.caption]
    if len(tables[0]) > MAX_PRINTED_STATES:
        return [
            *captions,
            f"{len(tables[0]):,} states are too many to print (limit {MAX_PRINTED_STATES:,}). Use --out or --json.",
        ]
    max_abs = Scale.from_tables(tables).max_abs
    world = world_of(description)
    if world is None:
        return [_format_state_table(description, panels, tables, max_abs), *captions]
    blocks = []
    for panel, table in zip(panels, tables, strict=True):
        if panel.Q is None:
            blocks.append([panel.title, *format_values(world, table, max_abs), *panel.caption.split(", ")])
            if panel.policy is not None:
                blocks.append(["Policy", *format_policy(world, panel.policy)])
        else:
            for action_index, action in enumerate(world.actions):
                blocks.append([f"{panel.title}, {action}", *format_values(world, table[:, action_index], max_abs)])
    return _join_text_blocks(blocks)


def _join_text_blocks(blocks: list[list[str]]) -> list[str]:
    """Arrange `blocks` side by side, in rows that fit the terminal width."""
    rows: list[list[str]] = []
    terminal_width = shutil.get_terminal_size((110, 24)).columns
    for block in blocks:
        indent = max(map(len, rows[-1])) + 5 if rows else terminal_width
        if indent + max(map(len, block)) > terminal_width:
            rows.append(block)
        else:
            rows[-1] = [left.ljust(indent) + right for left, right in zip_longest(rows[-1], block, fillvalue="")]
    return ["\n".join(line.rstrip() for line in row).rstrip() for row in rows]


def _format_state_table(
    description: EnvDescription, panels: Sequence[Panel], tables: Sequence[Floats], max_abs: float
) -> str:
    """Format a row per state that has a value, for an env without a map. "." marks an illegal action."""
    format_number = make_number_formatter(max_abs, digits=4)
    mdp = get_named_mdp(description)
    env = description.stack.env
    actions = list(map(format_name, mdp.action_names if mdp else range(env.action_space.n)))
    columns: dict[str, Floats] = {}
    for panel, table in zip(panels, tables, strict=True):
        if panel.Q is None:
            columns[panel.title] = table
        elif len(actions) <= MAX_PRINTED_ACTIONS or not mdp:
            columns |= {f"Q({action})": action_values for action, action_values in zip(actions, table.T, strict=True)}
    states = np.flatnonzero(~mdp.is_terminal if mdp else np.any(list(columns.values()), axis=0)).tolist()
    get_observation = env.observations.value if isinstance(env, agents.Indexed) else int
    rows = [["state", *columns]]
    for state in states:
        cells = [
            "." if column[state] == -np.inf and name[:2] == "Q(" else format_number(column[state])
            for name, column in columns.items()
        ]
        rows.append([format_name(mdp.state_names[state] if mdp else get_observation(state)), *cells])
    pi = next((np.asarray(panel.policy) for panel in panels if panel.policy is not None), None)
    if pi is not None:
        action_column = [
            "action",
            *(",".join(actions[action_index] for action_index in np.flatnonzero(pi[state])) for state in states),
        ]
        rows = [[*row, action] for row, action in zip(rows, action_column, strict=True)]
    text = format_columns(rows, str.rjust)
    if len(columns) < len(panels):
        text += f"\nQ has too many actions to print (limit {MAX_PRINTED_ACTIONS}). Use --out or --json."
    return text
