"""The viewer's view of an agent, with a breakdown of its latest update."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import agents
from agents.mdp import EnvDescription
from agents.utils import Floats

from ...worlds.world import World
from .views import LearnerView, SidePanelRows, TransitionTuple, format_number

EntryIndex = tuple[int, ...]  # (state,) or (state, action)

CHANGE_RTOL = 1e-12  # Changes below this fraction of the table's largest magnitude are rounding error.


@dataclass
class UpdateBreakdown:
    """One reported update, factored so that it added `error` × the product of `factors` to the entry at `index`.

    In the side panel, the new value is the old value, plus the error times each row that starts with ×, plus each row
    that starts with +.
    """

    index: EntryIndex
    update: agents.Update
    target_name: str
    error: float
    factors: dict[str, float]
    residual_name: str = "correction"
    table_index: int | None = None  # Which of Double Q-learning's two tables was updated.

    @classmethod
    def from_update(cls, update: agents.Update, agent: Any, transition: TransitionTuple) -> UpdateBreakdown:
        """Factor `update`. Call this when it is reported, while the agent's α, ρ and traces are unchanged."""
        entry = update.entry if isinstance(update.entry, tuple) else (update.entry,)
        index = entry[-2:]
        backup = getattr(agent, "learns_by", None) or agents.Backup("one-step", "own")
        target_name = "target" if backup.target != "return" else "target G"
        error = update.target - update.old
        factors: dict[str, float] = {}
        alpha = getattr(agent, "alpha", None)
        if getattr(agent, "sampling", None) == "ordinary":
            target_name = "target W × G"
        elif isinstance(agent, agents.RMaxAgent):
            target_name = "target, while unknown" if agent.sample_counts[index] < agent.m else "target, by its model"
        elif backup == ("one-step", "weighs") and (rho := _get_importance_ratio(agent, transition)) is not None:
            error = error / rho if rho else math.nan  # The reported target is V + ρ δ.
            factors["ρ"] = rho
        breakdown = cls(index, update, target_name, error, factors)

        if hasattr(agent, "features") and alpha:
            feature_vector = np.zeros(len(agent.w))
            agent.x.add_to(feature_vector, 1.0, index[0])
            factors |= {"α": alpha, "squared features": float(feature_vector @ feature_vector)}
            breakdown.residual_name = "through other features"
            return breakdown
        if isinstance(z := getattr(agent, "z", None), agents.Traces):
            factors["trace z"] = z[index[0] * agent.n_actions + index[1] if index[1:] else index[0]]
        if backup.target == "lambda-return":
            factors["α"] = agent.alpha
            breakdown.residual_name = "α (V − V_old)(z − 1)"
        elif scaled_error := float(np.nan_to_num(error)) * math.prod(factors.values()):
            step_size = (update.new - update.old) / scaled_error
            is_weighted = backup == ("return", "weighs") and target_name == "target G"
            is_alpha = alpha and math.isclose(step_size, alpha, rel_tol=1e-3)
            factors["W / C" if is_weighted else "α" if is_alpha else "step size"] = step_size
        if len(entry) == 3:
            breakdown.table_index = entry[0]
            factors["1/2, as Q is their mean"] = 0.5
        return breakdown

    def build_rows(
        self, old_value: float, new_value: float, later_update_count: int, tolerance: float
    ) -> SidePanelRows:
        """Return the rows that lead from `old_value` to `new_value`, including the effect of any later updates."""
        rows = []
        change = 0.0
        if later_update_count:
            rows.append((f"the first of {later_update_count + 1:,} updates:", ""))
        if self.table_index is not None:
            rows.append((f"in table {self.table_index + 1} of 2", format_number(self.update.old)))
        if math.isnan(self.error):
            rows.append(("ρ is 0: π never does that", ""))
        else:
            error = self.error if abs(self.error) > tolerance else 0.0
            rows += [(self.target_name, format_number(self.update.old + error)), ("error", format_number(error))]
            rows += [(f"× {name}", format_number(factor)) for name, factor in self.factors.items() if error]
            change = error * math.prod(self.factors.values())
        if abs(residual := new_value - old_value - change) > 10 * tolerance:
            rows.append(
                (f"+ {'the later updates' if later_update_count else self.residual_name}", format_number(residual))
            )
        return rows


def _get_importance_ratio(agent: Any, transition: TransitionTuple) -> float | None:
    """Return ρ for `transition`, or None if the agent has no ρ or is an on-policy linear agent."""
    if hasattr(agent, "latest_rho"):
        return float(agent.latest_rho)
    is_on_policy = hasattr(agent, "features") and np.array_equal(agent.behavior, agent.pi)
    return float(agent.rho[transition[:2]]) if hasattr(agent, "rho") and not is_on_policy else None


class AgentView(LearnerView):
    """Shows an agent's actual updates: those reported to its `watcher` or, without any, the changes in its table."""

    def __init__(self, agent: Any, title: str, description: EnvDescription, world: World) -> None:
        method = next((method for method in agents.METHODS.values() if method.agent_class is type(agent)), None)
        self.agent = agent
        self.description = description
        self._world = world
        self.title = title or (method.title if method else type(agent).__name__)
        self.estimates = agents.what_it_estimates(agent)
        backup: agents.Backup | None = getattr(agent, "learns_by", None)
        self._target_type = backup and backup.target
        self._table_before = self._table_after = self._read_table().copy()
        self._transition: TransitionTuple | None = None
        self._breakdowns: list[UpdateBreakdown] = []
        self._table_at_last_frame: Floats | None = None  # None unless a frame can span several steps.
        is_constant = (self._table_before == self._table_before.flat[0]).all()
        self.initial_value = self._table_before.flat[0] if is_constant else getattr(agent, "initial_value", None)

    def _read_table(self) -> Floats:
        if self.estimates == "v_pi":
            return agents.value_table("V", self.agent.V, self.description)
        return agents.value_table("Q", self.agent.Q, self.description)

    def begin_frame(self) -> None:
        self._table_at_last_frame = self._read_table().copy()

    def learn(self, transition: TransitionTuple) -> None:
        """Update the agent with `transition`, and record the changes."""
        self._transition = transition
        self._table_before = self._read_table().copy()
        self._breakdowns = []
        reports_updates = hasattr(self.agent, "report_update")
        if reports_updates:
            self.agent.watcher = lambda update: self._breakdowns.append(
                UpdateBreakdown.from_update(update, self.agent, transition)
            )
        self.agent.update(*transition)
        if reports_updates:
            self.agent.watcher = None
        self._table_after = self._read_table().copy()

    @property
    def gamma(self) -> float:  # type: ignore[override]
        return float(self.agent.gamma)

    @property
    def V(self) -> Floats:  # type: ignore[override]
        return self._compute_state_values(self._read_table())

    def _compute_state_values(self, table: Floats) -> Floats:
        if self.estimates == "q_pi":
            return np.asarray((self.pi * np.where(self.pi > 0, table, 0.0)).sum(axis=1))
        return table if self.estimates == "v_pi" else np.asarray(table.max(axis=1))

    @property
    def Q(self) -> Floats | None:  # type: ignore[override]
        return None if self.estimates == "v_pi" else self._read_table()

    @property
    def pi(self) -> Floats:  # type: ignore[override]
        if self.estimates == "q_star":
            return agents.greedy(self._read_table(), tie=0)
        return agents.policy_table(getattr(self.agent, "pi", None), self.description)

    @property
    def heading(self) -> str:
        hyperparameters = {symbol: getattr(self.agent, name, "") for symbol, name in [("γ", "gamma"), ("α", "alpha")]}
        parts = [f"{symbol} {value:.6g}" for symbol, value in hyperparameters.items() if isinstance(value, int | float)]
        if hyperparameters["α"] is None:
            parts.append("α 1/N")
        return ", ".join([self.title.split(",")[0], *parts])

    @property
    def _tolerance(self) -> float:
        return CHANGE_RTOL * float(np.abs(np.nan_to_num(self._table_after, posinf=0, neginf=0)).max())

    def _find_changed_entries(self, before: Floats, after: Floats) -> list[EntryIndex]:
        with np.errstate(invalid="ignore"):  # Q is −∞ for illegal actions.
            indices = np.argwhere(abs(after - before) > self._tolerance).tolist()
        return [tuple(index) for index in indices if self._world.live.flat[index[0]]]

    def find_changed_states(self, view: str) -> list[int]:
        """Return the states whose displayed values have changed since the last frame."""
        tables = (
            self._table_before if self._table_at_last_frame is None else self._table_at_last_frame,
            self._table_after,
        )
        changed_entries = self._find_changed_entries(
            *(tables if view == "Q" else map(self._compute_state_values, tables))
        )
        return sorted({index[0] for index in changed_entries})

    def build_rows(self, view: str) -> SidePanelRows:
        """Return the rows for the last update of the transition's source state, or else of the first updated entry."""
        if self._transition is None:
            return []
        changed_entries = self._find_changed_entries(self._table_before, self._table_after)
        if not (indices := [breakdown.index for breakdown in self._breakdowns] or changed_entries):
            return [(self._describe_missing_update(self._transition), "")]
        # For a linear agent, only the first update starts from the displayed value.
        is_linear = hasattr(self.agent, "features")
        index = next(
            (candidate for candidate in indices if candidate == self._transition[: len(candidate)] and not is_linear),
            indices[0],
        )
        old_value = self._table_before[index]
        new_value = self._table_after[index]
        if entry_breakdowns := [breakdown for breakdown in self._breakdowns if breakdown.index == index or is_linear]:
            breakdown_rows = entry_breakdowns[0].build_rows(
                old_value, new_value, len(entry_breakdowns) - 1, self._tolerance
            )
        else:
            breakdown_rows = [("+ change", format_number(new_value - old_value))]
        rows = [
            (f"old {self._format_entry_name(index)}", format_number(old_value)),
            *breakdown_rows,
            (f"new {self._format_entry_name(index)}", format_number(new_value)),
        ]
        if index[1:] and view == "V":
            cell_values = (
                format_number(self._compute_state_values(table)[index[0]])
                for table in (self._table_before, self._table_after)
            )
            rows.append(("its cell's " + ("max Q" if self.estimates == "q_star" else "V"), " to ".join(cell_values)))
        other_count = len({*changed_entries} - {index})
        if other_count:
            rows.append((f"{other_count:,} other {'values' if other_count > 1 else 'value'} changed", ""))
        return rows

    def _describe_missing_update(self, transition: TransitionTuple) -> str:
        if self._table_at_last_frame is not None and self._find_changed_entries(
            self._table_at_last_frame, self._table_after
        ):
            return "has learned since the last frame"
        if self._target_type is None:
            return "its table has not changed"
        if any(transition[-2:]) or self._target_type in ("one-step", "planned", "least-squares"):
            return "nothing to learn from this"
        return f"waits for {'the episode to end' if self._target_type == 'return' else 'more steps'}"

    def _format_entry_name(self, index: EntryIndex) -> str:
        row, col = self._world.to_cell(index[0])
        return f"Q({row}, {col}, {self._world.actions[index[1]]})" if index[1:] else f"V({row}, {col})"
