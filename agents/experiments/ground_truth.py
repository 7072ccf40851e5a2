"""The ground truth of an experiment: the env's own model, another env's model, or a table of true values."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from ..algorithms.base import Estimate
from ..mdp.description import EnvDescription
from ..mdp.graph import find_reachable_states
from ..mdp.model import Model, NoModelError
from ..mdp.policies import PolicyLike, as_policy
from ..mdp.spaces import Indexed
from ..mdp.tables import TableLike, as_table
from ..solvers.action_gaps import ActionGaps
from ..solvers.fixed_point import compute_limit_values
from ..solvers.reference import Reference
from ..utils.types import Floats
from .scoring import PolicyScorer

INDUCTION_COST_THRESHOLD = 100_000_000  # outcomes × steps


class GroundTruth:
    """The exact values and scorers of the env `scoring`. Each is computed once, and shared by all agents."""

    def __init__(
        self,
        training: EnvDescription,
        reference: EnvDescription | TableLike | None,
        gamma: float,
        horizon: int | None,
        weights: TableLike | None,
    ) -> None:
        self.training = training
        self.scoring = reference if isinstance(reference, EnvDescription) else training
        self.table = None if isinstance(reference, EnvDescription) else reference
        self.gamma = gamma
        self._horizon = horizon
        self._weights = weights
        self._reference_cache: dict[tuple[Estimate, bytes], Reference] = {}
        for name, scoring_space, training_space in [
            ("observation_space", self.scoring.observation_space, training.observation_space),
            ("action_space", self.scoring.action_space, training.action_space),
        ]:
            if scoring_space is not training_space and scoring_space != training_space:
                raise ValueError(
                    f"reference must have the same {name} as env ({training_space}), got {scoring_space}. "
                    "Apply the same observation and action wrappers to both."
                )

    @cached_property
    def _model(self) -> Model | None:
        return self._read_model(lambda: self.scoring.model)

    @cached_property
    def observation_scorer(self) -> PolicyScorer | None:
        """The scorer for policies with one row per observation."""
        return PolicyScorer(self._model, self.gamma, self._horizon) if self._model else None

    @cached_property
    def state_scorer(self) -> PolicyScorer | None:
        """The scorer for policies with one row per state, regardless of the observation wrappers."""
        model = self._read_model(lambda: self.scoring.state_model)
        return PolicyScorer(model, self.gamma, self._horizon) if model else None

    def get_observation_gaps(self, ignore_cost: bool) -> ActionGaps | None:
        """Return the action gaps by observation, or None if they are unavailable or too expensive.

        Backward induction can take many seconds, which a fixed policy's regret does not justify. So above the cost
        threshold it requires `ignore_cost` or an explicit horizon.
        """
        if self._model is None:
            return None
        is_below_threshold = self._model.next_state.size * (self._effective_horizon or 1) <= INDUCTION_COST_THRESHOLD
        return self._observation_gaps if is_below_threshold or ignore_cost or self._horizon else None

    @cached_property
    def _observation_gaps(self) -> ActionGaps | None:
        return self._compute_action_gaps(self._model)

    @cached_property
    def state_gaps(self) -> ActionGaps | None:
        return self._compute_action_gaps(self.state_scorer.model if self.state_scorer else None)

    @property
    def _effective_horizon(self) -> int | None:
        return self.training.clip_horizon(self._horizon)

    def _compute_action_gaps(self, model: Model | None) -> ActionGaps | None:
        """Return the action gaps, or None if V* is not finite. That case is no error for a prediction agent."""
        with suppress(ValueError):
            if model and (gaps := ActionGaps(model, self.gamma, self._effective_horizon)).create_accumulator():
                return gaps
        return None

    def _read_model(self, get_model: Callable[[], Model]) -> Model | None:
        try:
            model = get_model()
            model.start  # noqa: B018  errors cover only reachable states, so the initial distribution must be known
        except NoModelError as error:
            if self.scoring is not self.training:
                raise NoModelError(f"reference must have a valid model. {error}") from None
            if self.scoring.has_model and self.table is None:
                warnings.warn(f"{error} Only returns are recorded, unless you pass reference=.", stacklevel=2)
            return None
        return model

    @property
    def has_true_values(self) -> bool:
        return self._model is not None or self.table is not None

    def get_reference(self, estimates: Estimate, policy: PolicyLike) -> Reference:
        """Return the true values for a table that evaluates `policy`. This requires `has_true_values`."""
        pi = as_policy(None if estimates == "q_star" else policy, self.scoring.layout.drop_names())
        if (key := (estimates, pi.tobytes())) not in self._reference_cache:
            if self.table is not None:
                self._reference_cache[key] = self._convert_table_to_reference(estimates, pi)
            elif self._model:
                self._reference_cache[key] = self._solve_reference(estimates, self._model, pi)
        reference = self._reference_cache[key]
        return reference.apply_weights(self._weights) if reference.error_mask.any() else reference

    def compute_asymptotic_error(self, agent: Any, reference: Reference) -> float | None:
        """Return the RMS error that a built-in linear agent converges to, or None if it cannot be computed."""
        if not reference.error_mask.any():
            return None
        with suppress(ValueError):  # the training env may have no model
            V = compute_limit_values(agent, self.training.model, self.training.step_limit)
            if V is not None:
                return reference.rms_error(V) if np.isfinite(V).all() else np.inf
        return None

    def _solve_reference(self, estimates: Estimate, model: Model, pi: Floats) -> Reference:
        """Solve for the infinite-horizon values, which a table estimates at any horizon since it has no time index."""
        try:
            return Reference.solve(estimates, model, pi, self.gamma)
        except ValueError:
            if self._horizon is None:
                raise
        # The infinite-horizon return is not finite, so no entry is compared. Regrets are still reported.
        values = np.zeros(model.n_states if estimates == "v_pi" else pi.shape)
        return Reference(estimates, values, np.zeros(pi.shape if estimates == "q_pi" else len(pi), bool), model.layout)

    def _convert_table_to_reference(self, estimates: Estimate, pi: Floats) -> Reference:
        if self._reference_cache:
            raise ValueError(
                "reference is a single table, so all agents must estimate the same value function. "
                "Pass an env as reference, or compare the agents separately."
            )
        values = self._read_table(estimates)
        layout = self.scoring.layout
        is_known = ~np.isnan(values.max(axis=1) if estimates == "q_star" else values)
        if self._model:  # as with values from the model, only reachable entries are compared
            is_reachable = find_reachable_states(self._model, pi)
            is_known &= is_reachable[:, None] & (pi > 0) if estimates == "q_pi" else is_reachable
        reference = Reference(estimates, values, is_known, layout)
        if not is_known.any() or not np.isfinite(reference.select_compared(values)).all():
            raise ValueError(
                "reference must contain a value for at least one reachable state, and all such values must be finite."
            )
        return reference

    def _read_table(self, estimates: Estimate) -> Floats:
        """Return `table` as an array with NaN for missing entries. V* suffices for Q*, as the error is of max Q."""
        table: Any = self.table
        layout = self.scoring.layout
        if isinstance(table, Mapping):
            table = dict(table)  # treat a defaultdict's missing keys as unknown, and ignore its default
        if isinstance(env := self.scoring.stack.env, Indexed):
            table = env.observations.convert_table_keys(table)
        try:
            return as_table("V" if estimates == "v_pi" else "Q", table, layout, missing=np.nan)
        except (TypeError, ValueError) as error:
            table_error = ValueError(f"reference must be an env or a table of true values. {error}")
        if estimates == "q_star":
            try:
                return as_table("V", table, layout, missing=np.nan)[:, None].repeat(layout.n_actions, axis=1)
            except TypeError, ValueError:
                pass
        raise table_error
