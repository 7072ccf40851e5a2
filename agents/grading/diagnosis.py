"""Compares a recording with the correct update rules. If none matches, finds the best-matching known error."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..algorithms.registry import Method
from ..utils.types import Bools, Floats
from . import known_errors
from .known_errors import CandidateRule, ForcedActionMixin, generate_candidate_rules
from .recorder import ActionSelection, SubmissionRecording
from .scenario import LONG_EPISODE_INITIAL_STATE, N_ACTIONS, PADDING_STATE, SpacesOnlyEnv

MAX_REPORTED_ENTRIES = 6
MIN_EXTRA_MATCHING_STEPS = 8  # A known error must match this many more steps than the best correct rule.
MAX_CANDIDATE_TABLES = 1_000  # Bounds the search over the unobservable A′ of a training loop.

Z_SCORE_THRESHOLD = 7
MIN_SELECTION_COUNT = 100
EXPLORATION_TOLERANCE = 0.3  # The allowed non-greedy fraction above ε. A minimum ε of 0.1 uses a quarter of it.


class GradingFailure(NamedTuple):
    details: str
    mistake: str | None


class RuleMatch(NamedTuple):
    """The number of leading steps on which a rule matches, and the rule's table before and after the next step."""

    step_count: int
    previous_table: Floats
    expected_table: Floats


@dataclass
class RecordingAnalyzer:
    """Finds the first failure in a recording. `options` are the submission's arguments, by canonical name."""

    recording: SubmissionRecording
    method: Method
    options: dict[str, Any]

    def find_failure(self) -> GradingFailure | None:
        if self.recording.shares_table:
            return GradingFailure("Updating one instance changed the table of another.", known_errors.SHARED_TABLE)
        return self._check_updates() or self._check_sarsa_targets() or self._check_action_selection()

    def _check_updates(self) -> GradingFailure | None:
        rules = list(generate_candidate_rules(self.method, self.options.get("visits", "every")))
        correct_matches = (self._simulate_rule(rule) for rule in rules if not rule.mistake)
        best_match = max(correct_matches, key=lambda rule_match: rule_match.step_count)
        if best_match.step_count == len(self.recording.steps):
            return None
        details = self._describe_mismatch(best_match)
        error_matches = [(self._simulate_rule(rule).step_count, rule.mistake) for rule in rules if rule.mistake]
        candidates = [
            (step_count, mistake)
            for step_count, mistake in error_matches
            if step_count >= self._get_min_matching_steps(mistake, best_match.step_count)
        ]
        if candidates:
            return GradingFailure(details, max(candidates, key=lambda candidate: candidate[0])[1])
        if self.recording.has_final_table_only:
            return GradingFailure(details, None)
        _, previous_table, expected_table = best_match
        initial_table, final_table, actual_table = (
            self.recording.tables[t] for t in (0, -1, best_match.step_count + 1)
        )
        state = LONG_EPISODE_INITIAL_STATE
        if (expected_table != previous_table)[state].any() and np.array_equal(initial_table[state], final_table[state]):
            return GradingFailure(details, known_errors.BOUNDED_EPISODE_BUFFER)
        updated_states, expected_states = (
            set(np.nonzero(~_compare_tables(previous_table, table))[0]) for table in (actual_table, expected_table)
        )
        updates_wrong_state = updated_states - expected_states and expected_states - updated_states
        return GradingFailure(details, known_errors.WRONG_STATE if updates_wrong_state else None)

    def _get_min_matching_steps(self, mistake: str | None, correct_step_count: int) -> int:
        """Return the number of steps that must match before `mistake` is reported.

        While a table is mostly zeros, many rules match by coincidence, especially one that accepts any A′.
        """
        total_steps = len(self.recording.steps)
        if mistake == known_errors.SINGLE_ACTION_INSTEAD_OF_MAX:
            return total_steps
        return min(total_steps, correct_step_count + MIN_EXTRA_MATCHING_STEPS)

    @property
    def _is_next_action_hidden(self) -> bool:
        """Whether SARSA selects A′ internally. Any single target may then be valid, but hundreds reveal its policy."""
        return self.method.name == "sarsa" and not self.recording.is_next_action_known and self.options["gamma"] > 0

    def _check_sarsa_targets(self) -> GradingFailure | None:
        """Detect a submission whose A′ is deterministic although its policy explores."""
        if self._is_next_action_hidden and self.options.get("epsilon") != 0:
            for rule in known_errors.DETERMINISTIC_NEXT_ACTION_RULES:
                if self._simulate_rule(rule).step_count == len(self.recording.steps):
                    details = "Each target is consistent with some A′, but A′ is never sampled at random."
                    return GradingFailure(details, rule.mistake)
        return None

    def _check_action_selection(self) -> GradingFailure | None:
        recording = self.recording
        actions = self._infer_selections() if recording.has_final_table_only else recording.selections
        next_actions: list[ActionSelection] = []
        if self._is_next_action_hidden:
            self._simulate_rule(CandidateRule(known_errors.ForcedActionSarsaAgent), next_actions)
        for selections, description, mistake in [
            (actions, "the action selection", known_errors.NOT_EPSILON_GREEDY),
            (recording.initial_selections, "the first action of each episode", known_errors.STALE_ACTION),
            (next_actions, "the A′ in the targets", known_errors.OFF_POLICY_NEXT_ACTION),
        ]:
            if reason := find_epsilon_greedy_violation(selections, self.options.get("epsilon")):
                return GradingFailure(f"The updates are correct, but {description} is not: {reason}.", mistake)
        return None

    def _infer_selections(self) -> list[ActionSelection]:
        """Recover Q at each action of a training loop whose updates are correct, by running the reference rule."""
        if self.recording.table_name == "V":
            return []
        agent = next(generate_candidate_rules(self.method)).agent_class(SpacesOnlyEnv(), **self.options)
        agent.Q[...] = self.recording.tables[0]
        steps = self.recording.steps
        selections = []
        previous_Q = agent.Q.copy()
        for t, step in enumerate(steps):
            # The loop may have selected the action before the previous update, so skip rows that it changed.
            if np.array_equal(previous_Q[step.state], agent.Q[step.state]):
                selections.append(ActionSelection(agent.Q[step.state].copy(), step.action))
            previous_Q = agent.Q.copy()
            agent.forced_action = 0 if step.ends_episode else steps[t + 1].action
            agent.update(*step)
        return selections

    def detect_resampled_next_action(self) -> str | None:
        """Return the known error of a failing SARSA loop whose table matches some A′ other than the actions taken."""
        if self.method.name != "sarsa" or not self.recording.has_final_table_only:
            return None
        steps = self.recording.steps
        candidates = self.recording.tables[0][None]
        for t, (s, a, reward, s2, terminated, _) in enumerate(steps):
            targets = reward + self.options["gamma"] * candidates[:, s2].ravel() * (not terminated)
            candidates = candidates.repeat(N_ACTIONS, axis=0)
            candidates[:, s, a] += self.options["alpha"] * (targets - candidates[:, s, a])
            if all(later_step[:2] != (s, a) for later_step in steps[t + 1 :]):
                candidates = candidates[np.isclose(candidates[:, s, a], self.recording.tables[-1][s, a], 1e-4, 1e-4)]
            if len(candidates := np.unique(candidates, axis=0)[:MAX_CANDIDATE_TABLES]) == 0:
                return None
        return known_errors.RESAMPLED_NEXT_ACTION

    def _simulate_rule(self, rule: CandidateRule, next_actions: list[ActionSelection] | None = None) -> RuleMatch:
        """Run `rule` on the recorded steps until its table differs from the submission's.

        Each A′ that the submission's table uniquely determines is appended to `next_actions`.
        """
        agent = rule.agent_class(SpacesOnlyEnv(), **(self.options | rule.options))
        table_name = self.recording.table_name
        getattr(agent, table_name)[...] = self.recording.tables[0]
        # Each candidate A′ needs a copy of the tables and buffers. Sharing the other attributes is 3 times faster.
        copy_memo = {id(value): value for key, value in vars(agent).items() if key not in ("Q", "N", "recent", "z")}
        for t, step in enumerate(self.recording.steps):
            previous_table = getattr(agent, table_name).copy()
            actual_table = self.recording.tables[t + 1]
            matching_actions = []
            *other_actions, reported_action = self._list_possible_next_actions(rule, t)
            agent_copies = [(deepcopy(agent, dict(copy_memo)), action) for action in other_actions]
            for candidate, action in [*agent_copies, (agent, reported_action)]:
                candidate.forced_action = action
                candidate.update(*rule.transform_step(step, self.options["gamma"]))
                if actual_table is None or _compare_tables(getattr(candidate, table_name), actual_table).all():
                    matching_actions.append(action)
            if not matching_actions:
                return RuleMatch(t, previous_table, getattr(agent, table_name))
            if next_actions is not None and len(matching_actions) == 1 and not step.terminated:
                next_actions.append(ActionSelection(previous_table[step.next_state], matching_actions[0]))
            if actual_table is not None:
                getattr(agent, table_name)[...] = actual_table  # Accumulated rounding error would cause false failures.
        return RuleMatch(len(self.recording.steps), previous_table, previous_table)

    def _list_possible_next_actions(self, rule: CandidateRule, t: int) -> list[int]:
        """Return the candidates for SARSA's A′ at step `t`. The report shows the last one."""
        step = self.recording.steps[t]
        executed_action = 0 if step.ends_episode else self.recording.steps[t + 1].action
        is_known = self.recording.is_next_action_known and not step.ends_episode and not rule.resamples_next_action
        uses_next_action = not step.terminated and issubclass(rule.agent_class, ForcedActionMixin)
        if is_known or not uses_next_action or self.recording.tables[t + 1] is None:
            return [executed_action]
        return sorted(range(N_ACTIONS), key=lambda action: action == executed_action)

    def _describe_mismatch(self, rule_match: RuleMatch) -> str:
        t, previous_table, expected_table = rule_match
        table_name = self.recording.table_name
        steps = self.recording.steps
        actual_table = self.recording.tables[t + 1]
        step = steps[t]
        entries = list(map(tuple, np.argwhere(~_compare_tables(expected_table, actual_table))[:MAX_REPORTED_ENTRIES]))
        labels = {entry: f"{table_name}[{', '.join(map(str, entry))}]" for entry in entries}
        comparisons = {
            entry: f"expected {expected_table[entry]:.6g}, got {actual_table[entry]:.6g}" for entry in entries
        }
        if self.recording.has_final_table_only:
            lines = [f"{table_name} is incorrect after {len(steps):,} steps."]
            if len(steps) <= 12:
                lines += [transition.format_arguments(uses_done_flag=True) for transition in steps]
            lines += [f"{labels[entry]}: {comparisons[entry]}" for entry in entries]
            return "\n  ".join(lines)
        lines = [
            f"The first incorrect update is number {t + 1}: {step.format_arguments(self.recording.uses_done_flag)}"
        ]
        if self.method.is_monte_carlo:
            episode = steps[max((i + 1 for i in range(t) if steps[i].ends_episode), default=0) : t + 1]
            states = [transition.state for transition in episode]
            rewards = [transition.reward for transition in episode]
            summary = f"states {states}, rewards {rewards}" if len(episode) <= 20 else f"{len(episode):,} steps"
            lines.append(f"This episode: {summary}")
        if not (self.method.is_monte_carlo and step.terminated):
            next_values = previous_table[step.next_state].round(6).tolist()
            lines.append(f"Before the update, {table_name}[{step.next_state}] = {next_values}")
        lines += [f"{labels[entry]} was {previous_table[entry]:.6g}: {comparisons[entry]}" for entry in entries]
        return "\n  ".join(lines)


def _compare_tables(expected: Floats, actual: Floats) -> Bools:
    """Return a mask of the matching entries. The tolerance admits float32 tables, and is far below any known error."""
    is_close: Bools = abs(expected - actual) <= 1e-4 * (1 + abs(expected))
    is_close[PADDING_STATE:] = True
    return is_close


def find_epsilon_greedy_violation(selections: Sequence[ActionSelection], epsilon: float | None) -> str | None:
    """Return why `selections` do not fit an ε-greedy policy, or None. `epsilon` is None if the agent accepts no ε.

    ε may decay or have a lower bound, so the exact exploration rate is not tested. The thresholds are wide enough
    that sampling noise does not fail a correct agent.
    """
    untied = [selection for selection in selections if np.diff(np.sort(selection.action_values))[-1] > 1e-3]
    greedy_actions = np.array([selection.action_values.argmax() for selection in untied], int)
    actions = np.array([selection.action for selection in untied], int)
    is_exploratory = actions != greedy_actions
    sample_count = len(untied)
    greedy_count = sample_count - is_exploratory.sum()
    observation = f"it selected the greedy action {greedy_count} times out of {sample_count}"

    if sample_count < MIN_SELECTION_COUNT:
        return None
    if epsilon is not None and is_exploratory.mean() > epsilon + EXPLORATION_TOLERANCE:
        return f"at ε = {epsilon:g} the agent must {'mostly ' if epsilon > 0 else ''}act greedily, but {observation}"
    if epsilon == 1 and not is_exploratory.any():
        return f"at ε = 1 the agent must act at random, but {observation}"
    if _compute_z_score(greedy_count, sample_count, 1 / N_ACTIONS) < -Z_SCORE_THRESHOLD:
        return f"{observation}, but even a uniform random policy selects it with probability 1/{N_ACTIONS}"
    for action in range(N_ACTIONS):
        is_eligible = is_exploratory & (greedy_actions != action)
        trial_count = is_eligible.sum()
        count = (actions[is_eligible] == action).sum()
        if trial_count >= 50 and abs(_compute_z_score(count, trial_count, 1 / (N_ACTIONS - 1))) > Z_SCORE_THRESHOLD:
            return (
                f"the agent must explore uniformly, but it selected action {action} "
                f"in {count} of {trial_count} exploratory steps"
            )
    return None


def _compute_z_score(success_count: int, trial_count: int, probability: float) -> float:
    """Return the z-score of `success_count` under a binomial distribution."""
    return float((success_count - trial_count * probability) / np.sqrt(trial_count * probability * (1 - probability)))
