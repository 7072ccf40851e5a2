"""``gridworld_gym/Mdp-v0``: any finite Markov decision process, from a dict, a function or matrices."""

import reprlib
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .problems.matrices import is_single_matrix, is_sparse, read_matrices
from .problems.named import OutcomesByAction, parse_json_key, read_transition_dict, read_transition_function
from .problems.outcomes import SUM_TOLERANCE
from .tabular import TabularEnv
from .worlds.read_only import make_read_only_view
from .worlds.validation import UnknownKeywordError, WorldError, check_unit_interval


def _reject_assignment(*_: object) -> None:
    raise AttributeError("The transitions, rewards, start and terminal of an MDP are immutable. Create a new env.")


class MdpEnv(TabularEnv):
    """A finite MDP, which supports the same stepping, solvers and JIT compilation as a grid world.

    Observations and actions are indices into `state_names` and `action_names`. `is_terminal` is the mask of terminal
    states.

    Integer names are sorted, and other names keep their order of appearance. In a terminal state, every action is legal
    and has no effect. To serialize the env's spec as JSON, as Minari does, pass a dict, or lists instead of arrays.

    Args:
        transitions: A dict that maps each state to ``{action: [(probability, next state, reward, terminated), ...]}``,
            or a function of the state that returns the same. A state with no actions is terminal.
            Alternatively ``T[a, s, s′]``, dense or as one sparse matrix per action; or ``P[s, s′]``, for a Markov
            reward process.
        rewards: With matrices, ``R[s]``, ``R[s, a]`` or ``R[a, s, s′]``. An ``R[s, a]`` of −∞ marks an illegal action.
        start: A state, ``{state: probability}``, or an array with the probability of each state. None selects the
            first non-terminal state or, if that state's name is a number, the lowest one.
        terminal: Additional states that terminate an episode on entry. Their own transitions and rewards are
            ignored. The exception is a non-zero ``R[s]``: that state has one more step, with this reward, and
            terminates on exit.
        gamma: The problem's conventional discount factor, and the default on the command line.
        render_mode: Must be None.

    Raises:
        WorldError: If an argument is invalid or the problem exceeds the size limit. For `render_mode`, the error is
            also a TypeError.
    """

    follows_model = "draw for draw"
    features: NDArray[np.float64]  # Shape (n_states, n_features). Set only for problems with published features.
    transitions = rewards = start = terminal = property(None, _reject_assignment)

    def __init__(
        self,
        transitions: ArrayLike | Mapping[Any, OutcomesByAction] | Callable[[Any], OutcomesByAction],
        rewards: ArrayLike | None = None,
        start: Any = None,
        terminal: Collection[Hashable] = (),
        gamma: float = 0.9,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:  # Stable-Baselines3 passes a render_mode, and retries without it after a TypeError.
            raise UnknownKeywordError(f"render_mode must be None, got {render_mode!r}. An MDP cannot be rendered.")
        is_single_name = isinstance(terminal, str) or not isinstance(terminal, Collection)
        terminal_names: list[Any] = [terminal] if is_single_name else list(terminal)
        terminal_states = {name for name in terminal_names if isinstance(name, Hashable)}
        if (
            (callable(transitions) or isinstance(transitions, Mapping))
            and not is_sparse(transitions)
            and rewards is not None
        ):
            raise WorldError(
                "rewards must be None if transitions is a dict or a function, which includes the rewards, "
                f"got {type(rewards).__name__}. Omit rewards."
            )
        if callable(transitions):
            if start is None or not isinstance(start, Mapping | Hashable):
                raise WorldError(
                    "start must be a state or {state: probability} if transitions is a function, "
                    f"got {reprlib.repr(start)}."
                )
            initial_states = start if isinstance(start, Mapping) else [start]
            outcomes = read_transition_function(transitions, initial_states, terminal_states)
        elif rewards is not None or is_sparse(transitions) or is_single_matrix(transitions):
            outcomes, exit_states = read_matrices(transitions, rewards, terminal_states)
            terminal_names = [
                name for name in terminal_names if not (isinstance(name, Hashable) and name in exit_states)
            ]
        else:
            transitions = _restore_numeric_keys(transitions)
            outcomes = read_transition_dict(transitions, terminal_states)
            if start is None and isinstance(transitions, Mapping):
                first_state = next(
                    (state for state in transitions if transitions[state] and state not in terminal_states), None
                )
                start = None if isinstance(first_state, Real) else first_state

        self.state_names = outcomes.state_names
        self.action_names = outcomes.action_names
        self.gamma = check_unit_interval("gamma", gamma)
        self._state_indices = {name: index for index, name in enumerate(self.state_names)}
        is_terminal = np.asarray(~outcomes.legal.any(axis=1))
        is_terminal[[self._get_state_index("terminal must contain states", name) for name in terminal_names]] = True
        self.is_terminal = make_read_only_view(is_terminal)
        super().__init__(outcomes.build_tables(is_terminal, self._build_start_distribution(start)))

    def _get_state_index(self, error_prefix: str, name: Any) -> int:
        with suppress(KeyError, TypeError):
            if not isinstance(name, bool | np.bool_) or isinstance(self.state_names[self._state_indices[name]], bool):
                return self._state_indices[name]
        raise WorldError(f"{error_prefix}, such as {self.state_names[0]!r}, got {reprlib.repr(name)}.")

    def _can_be_state(self, name: object) -> bool:
        """Return whether `name` is a tuple, as some state's name is. It is then never read as probabilities."""
        return isinstance(name, tuple) and any(isinstance(state, tuple) for state in self.state_names)

    def _build_start_distribution(self, start: Any) -> NDArray[np.float64]:
        probabilities: Any = np.zeros(len(self.state_names))
        if isinstance(start, Mapping):
            for key, probability in start.items():
                # JSON serializes numeric keys as strings.
                name = key if key in self._state_indices else parse_json_key(key)
                probabilities[self._get_state_index("start must have states as keys", name)] = check_unit_interval(
                    f"start[{name!r}]", probability
                )
        elif isinstance(start, list | np.ndarray) or (_is_numeric_vector(start) and not self._can_be_state(start)):
            probabilities = np.asarray(start) if np.ndim(start) else np.arange(len(probabilities)) == start
        else:
            index = (
                self.is_terminal.argmin() if start is None else self._get_state_index("start must be a state", start)
            )
            probabilities[index] = 1
        is_valid = (
            probabilities.shape == self.is_terminal.shape
            and probabilities.dtype.kind in "biuf"
            and (probabilities >= 0).all()
        )
        if not is_valid or not abs(probabilities.sum() - 1) < SUM_TOLERANCE:
            raise WorldError(
                f"start must be a state, or probabilities of the {len(self._state_indices)} states that sum to 1, "
                f"got {reprlib.repr(start)}."
            )
        if probabilities[self.is_terminal].any():
            name = self.state_names[np.argmax(probabilities * self.is_terminal)]
            raise WorldError(f"start must include only non-terminal states, got the terminal state {name!r}.")
        return np.asarray(probabilities.astype(float) / probabilities.sum(dtype=float))

    def _parse_start_option(self, options: dict[str, Any]) -> int:
        if set(options) != {"start"}:
            raise ValueError(f'options must be {{"start": state}}, got {reprlib.repr(options)}.')
        state = self._get_state_index("start must be a state", options["start"])
        if self.is_terminal[state]:
            raise ValueError(f"start must be a non-terminal state, got the terminal state {options['start']!r}.")
        return state

    def _make_action_error(self, action: object) -> ValueError:
        if self._state < 0 or self.legal.all():
            return super()._make_action_error(action)
        legal_actions = np.flatnonzero(self.action_masks()).tolist()
        choices = ", ".join(f"{index} ({self.action_names[index]!r})" for index in legal_actions)
        state = self.state_names[self._state]
        return ValueError(
            f"Action {reprlib.repr(action)} is not legal in state {state!r}. Pass one of these indices: {choices}."
        )


def _is_numeric_vector(value: Any) -> bool:
    with suppress(ValueError):  # A state name may be a ragged tuple.
        return np.ndim(value) == 1 and np.asarray(value).dtype.kind in "biuf"
    return False


def _parse_json_keys(mapping: Any) -> Any:
    if not isinstance(mapping, Mapping):
        return mapping
    return {parse_json_key(key): value for key, value in mapping.items()}


def _restore_numeric_keys(P: Any) -> Any:
    """Restore the numeric keys that JSON serialized as strings. Numeric next states show that they were numbers."""
    if not isinstance(P, Mapping):
        return [_parse_json_keys(actions) for actions in P] if isinstance(P, list) else P
    if any(parse_json_key(state) is not state for state in P) and not any(isinstance(state, Real) for state in P):
        with suppress(AttributeError, LookupError, TypeError):  # `read_transition_dict` reports malformed input.
            rows = (
                row for actions in P.values() for row in (actions.values() if isinstance(actions, Mapping) else actions)
            )
            if any(isinstance(outcome[1], Real) for row in rows for outcome in row):
                return {state: _parse_json_keys(actions) for state, actions in _parse_json_keys(P).items()}
    return P
