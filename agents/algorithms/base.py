"""The agent interface, and the update that all tabular agents share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from ..mdp.description import describe_env
from ..mdp.tables import TableLike, as_table
from ..utils.parameters import restore_properties, store_arguments, with_arguments
from ..utils.seeding import make_agent_generator
from ..utils.types import Env, Floats
from ..utils.validation import check_finite, check_unit_interval
from .compilable import mark_jit_substitute

Entry = int | tuple[int, ...]  # A table index: a state, or (state, action).
Estimate = Literal["v_pi", "q_pi", "q_star"]

NON_FINITE_MESSAGE = "A reward is NaN or infinite, or the estimates overflowed. Check the rewards, or reduce alpha."


class AgentLike(Protocol):
    """The interface that `train` requires of an agent."""

    def get_action(self, state: int, /) -> int: ...

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool, /
    ) -> None: ...


class Update(NamedTuple):
    """A record of one update to one estimate.

    Args:
        entry: the table index: a state, or a tuple that ends in (state, action).
        old: the estimate before the update.
        target: the update target.
        new: the estimate after the update.
    """

    entry: Entry
    old: float
    target: float
    new: float


class Backup(NamedTuple):
    """Describes an algorithm's update target and off-policy correction.

    Args:
        target: "one-step" for R plus the discounted next estimate; "planned" for the same target on simulated
            transitions too; "n-step" for an n-step return; "traces" for the TD error with eligibility traces;
            "lambda-return" for the λ-return; or "return" for the full return. "least-squares" has no incremental
            update: the agent solves for its values.
        actions: "own" if the agent learns only from its own policy's actions; "weighs" if it corrects for another
            policy by the importance sampling ratio ρ; or "any" if it needs no correction.
    """

    target: Literal["one-step", "planned", "n-step", "traces", "lambda-return", "return", "least-squares"]
    actions: Literal["own", "weighs", "any"]


@with_arguments
class Agent:
    """Base class of agents, which select actions in `get_action` and learn from transitions in `update`.

    `estimates` declares what the values converge to: "v_pi" or "q_pi" for the policy `pi`, or "q_star".
    `learns_by` declares the type of update, as a `Backup`.
    If you set `watcher` to a function, it is called with an `Update` after each update.

    Args:
        env: the environment. Only its spaces are read, and they must be `Discrete`.
        gamma: the discount factor γ, in [0, 1].
        seed: the seed of the agent's random generator.
    """

    if TYPE_CHECKING:
        env: Env = field(kw_only=False)
    gamma: float
    seed: int | None = None

    estimates: ClassVar[Estimate | None]
    learns_by: ClassVar[Backup | None] = None

    def __init__(self, env: Env, **arguments: Any) -> None:
        self._layout = describe_env(env).layout
        stored_arguments = store_arguments(self, arguments)
        # Compiled code cannot read strings, so `set_up` converts these to flags. Later assignments have no effect.
        self._string_arguments = {
            name: stored_arguments[name] for name in ("visits", "traces", "sampling") if name in stored_arguments
        }
        self.set_up(env)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        restore_properties(cls)

    def set_up(self, env: Env) -> None:
        """Validate the arguments, which are already attributes, and initialize the agent's state.

        Args:
            env: the environment that was passed to the constructor.

        Raises:
            ValueError: if an argument is invalid.
        """
        self.n_states = self._layout.n_states
        self.n_actions = self._layout.n_actions
        self.gamma = check_unit_interval("gamma", self.gamma)
        self.rng = make_agent_generator(self.seed)
        self.watcher: Callable[[Update], object] | None = None

    def get_action(self, state: int) -> int:
        """Select an action.

        Args:
            state: the current state S.

        Returns:
            The action A.
        """
        raise NotImplementedError(f"{type(self).__name__} must define get_action.")

    def update(
        self, state: int, action: int, reward: float, next_state: int, terminated: bool, truncated: bool
    ) -> None:
        """Learn from one transition.

        Args:
            state: the state S.
            action: the action A that was taken in S.
            reward: the reward R.
            next_state: the next state S′.
            terminated: whether S′ is terminal, and so has value 0.
            truncated: whether the episode was truncated, as by a time limit. The target still bootstraps from S′.

        Raises:
            FloatingPointError: if an update target is NaN or infinite.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update.")

    def forget_episode(self) -> None:
        """Reset the per-episode state. Call this if you abandon an episode before it ends."""

    @mark_jit_substitute(lambda self, entry, old, target, new: None)  # An agent with a watcher is never compiled.
    def report_update(self, entry: Entry, old: float, target: float, new: float) -> None:
        """Call the `watcher`, if one is set. `learn` does this, so only a rule that bypasses `learn` needs it.

        Args:
            entry: the table index that was updated.
            old: the estimate before the update.
            target: the update target.
            new: the estimate after the update.
        """
        if self.watcher is not None:
            self.watcher(Update(entry, float(old), float(target), float(new)))

    def work_per_step(self) -> int:
        """Estimate the cost of one step in Python, which determines when the loop is JIT-compiled.

        Returns:
            The cost, as a multiple of one TD(0) step.
        """
        return 1


@with_arguments
class TabularAgent(Agent):
    """Base class of agents that store their estimates in a table.

    Args:
        alpha: the step size α. None means 1/N, which makes each estimate the sample average of its targets.
        alpha_power: with alpha=None, α is 1 / N ** alpha_power. Below 1, such as 0.6, recent targets get more weight.
        initial_value: the initial estimate: a scalar for all entries, or a table.
    """

    alpha: float | None = None
    alpha_power: float = 1.0
    initial_value: float | TableLike = 0.0

    _table_name = "V"

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self.alpha = None if self.alpha is None else check_unit_interval("alpha", self.alpha, allow_zero=False)
        self.alpha_power = check_unit_interval("alpha_power", self.alpha_power, allow_zero=False)
        if self.alpha_power != 1 and self.alpha is not None:
            raise ValueError(
                f"alpha_power={self.alpha_power} applies only to the step size 1 / N ** alpha_power, "
                f"got alpha={self.alpha}. Pass alpha=None."
            )
        if np.ndim(self.initial_value) == 0 and not isinstance(self.initial_value, Mapping):  # type: ignore[arg-type]
            self.initial_value = check_finite("initial_value", self.initial_value)
        else:
            self.initial_value = as_table(self._table_name, self.initial_value, self._layout).copy()
            values = self.initial_value[self._layout.get_action_masks() if self._table_name == "Q" else ...]
            if not np.isfinite(values).all():
                raise ValueError(f"initial_value must contain finite numbers, got {values[~np.isfinite(values)][0]}.")

    def new_table(self, *shape: int) -> Floats:
        """Create a table of estimates, and reset the update counts `N` to zeros of the same shape.

        Args:
            *shape: the table's dimensions.

        Returns:
            An array filled with `initial_value`.
        """
        self.N = np.zeros(shape)  # Update counts, for the step size 1/N.
        return np.full(shape, self.initial_value)

    def _has_update_counts(self, table: Floats) -> bool:
        """Return whether `N` holds the update counts of `table`."""
        return True

    def learn(self, table: Floats, entry: Entry, target: float) -> None:
        """Update one entry: estimate ← estimate + α [target − estimate].

        Args:
            table: the table to update in place, such as `V` or `Q`.
            entry: the index into `table`.
            target: the update target.

        Raises:
            FloatingPointError: if `target` is NaN or infinite.
            ValueError: if `alpha` is None and `table` is not the agent's own.
        """
        if not math.isfinite(target):
            raise FloatingPointError(NON_FINITE_MESSAGE)
        alpha = self.alpha
        if alpha is None:
            if not self._has_update_counts(table):
                raise ValueError("alpha=None counts updates for the agent's own table only. Pass a numeric alpha.")
            self.N[entry] += 1
            alpha = compute_step_size(self.N[entry], self.alpha_power)
        estimate = table[entry]
        table[entry] = estimate + alpha * (target - estimate)
        if self.watcher is not None:
            self.report_update(entry, estimate, target, table[entry])


def compute_step_size(N: float, power: float) -> float:
    """Return 1 / N ** power."""
    return 1 / N if power == 1 else 1 / math.pow(N, power)


def get_stored_tables(agent: object) -> dict[str, Floats]:
    """Return the agent's `Q` and `V` arrays by name, excluding computed properties."""
    names = [name for name in "QV" if not hasattr(type(agent), name)]
    return {name: table for name in names if isinstance(table := getattr(agent, name, None), np.ndarray)}


def estimate_step_cost(agent: object) -> int:
    """Return the estimated cost of one step of any agent, in TD(0) steps."""
    return agent.work_per_step() if isinstance(agent, Agent) else 1


def make_read_only(values: Floats) -> Floats:
    """Mark a computed array read-only, so that assigning to its elements raises instead of having no effect."""
    values.flags.writeable = False
    return values
