"""Adapters for the interfaces that a submission may have: a class, an update function, or a training loop."""

import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from ..algorithms.registry import Method
from ..utils.parameters import accepts_keyword, accepts_positional_args, get_signature
from ..utils.seeding import seed_global_generators
from ..utils.types import Floats
from .recorder import AdaptedSubmission, SubmissionRecording, read_table, record_agent, validate_action
from .scenario import (
    MAP_SHAPE,
    N_ACTIONS,
    N_STATES,
    PADDING_STATE,
    TERMINAL_STATE,
    ScriptedStep,
    SpacesOnlyEnv,
    generate_script,
)
from .signatures import (
    Function,
    call_by_name,
    check_required_parameters,
    find_member,
    get_canonical_parameters,
    get_table,
    matches_parameter_order,
)
from .verdict import InterfaceMismatchError

AgentOptions = dict[str, Any]  # Keyed by the parameter names of the built-in agents.

SPACE_SIZES = {"n_states": N_STATES, "n_actions": N_ACTIONS}
TRANSITION_FIELDS = ("state", "action", "reward", "next_state")

N_EPISODES = 100  # Passed in every call, since a training loop may log progress every `episodes // 100` episodes.
# A one-step episode that changes no checked value.
PADDING_STEP = ScriptedStep(PADDING_STATE, 0, 0.0, TERMINAL_STATE, terminated=True)


@dataclass
class SubmissionInterface:
    """The base class of the adapters.

    `default_options` has a value for each option that the submission may accept. It must accept `required_options`.
    """

    submission: Any
    method: Method
    default_options: AgentOptions
    required_options: list[str]

    uses_done_flag = True  # A single flag cannot distinguish truncation from termination.
    checks_termination = False  # If false, the submission may rely on terminal states having value 0.

    def format_signature(self) -> str:
        """Describe the signature that the submission must implement."""
        raise NotImplementedError

    def verify_signature(self) -> None:
        """Raise InterfaceMismatchError if the submission does not implement this interface."""
        if missing := [name for name in self.required_options if not self.accepts_option(name)]:
            raise InterfaceMismatchError(f"parameter `{missing[0]}` is missing")

    def build_agent(self, options: AgentOptions) -> AdaptedSubmission:
        raise NotImplementedError

    def accepts_option(self, option: str) -> bool:
        return option in get_canonical_parameters(self.submission) or accepts_keyword(self.submission, option)

    def record_runs(self, options: AgentOptions) -> list[SubmissionRecording]:
        """Run the submission. The last recording covers the full script, and any others cover prefixes of it."""
        with_long_episode = self.method.name in ("mc", "mc-control")
        is_mc_control = self.method.is_monte_carlo and self.method.is_control  # No textbook defines its truncation.
        with_truncation = not (self.uses_done_flag or is_mc_control)
        steps = generate_script(with_long_episode, with_truncation, terminates_anywhere=self.checks_termination)
        return [record_agent(partial(self.build_agent, options), steps, self.method, self.uses_done_flag)]

    @property
    def table_name(self) -> str:
        return self.method.table_name

    def _build_submission(self, options: AgentOptions) -> Any:
        """Call the submission's constructor. An unrecognized first parameter receives the env."""
        factory = self.submission
        first_parameter = next(iter(get_signature(factory).parameters.values()), None)
        is_positional = first_parameter is not None and first_parameter.kind < inspect.Parameter.KEYWORD_ONLY
        if is_positional and not any(get_canonical_parameters(factory)[:1]):
            factory = partial(factory, SpacesOnlyEnv())
        # Gymnasium's Blackjack tutorial has these two parameters.
        if {"epsilon_decay", "final_epsilon"} <= get_signature(factory).parameters.keys():
            factory = partial(factory, epsilon_decay=0.0, final_epsilon=0.0)
        check_required_parameters(factory, ["env", *SPACE_SIZES, *self.default_options])
        extra_kwargs = {
            name: value
            for name, value in options.items()
            if name not in get_canonical_parameters(factory) and accepts_keyword(factory, name)
        }
        arguments = {"env": SpacesOnlyEnv(), **SPACE_SIZES, **self.default_options, **options}
        return call_by_name(factory, arguments, **extra_kwargs)


@dataclass
class UpdateMethodInterface(SubmissionInterface):
    """A class with an `update` method. `shape` selects its parameter order, and None accepts any supported order."""

    shape: str | None = None

    def _list_parameter_orders(self) -> list[tuple[str, ...]]:
        next_action = ("next_action",) if self.method.chooses_next_action else ()
        done_orders = [(*TRANSITION_FIELDS, "terminated"), (*TRANSITION_FIELDS, *next_action, "terminated")]
        if (backup := self.method.agent_class.learns_by) and backup.target == "one-step":
            done_orders += [(*TRANSITION_FIELDS, *next_action), TRANSITION_FIELDS]
        orders_by_shape: dict[str, list[tuple[str, ...]]] = {
            "standard": [ScriptedStep._fields],
            "done": done_orders,
            "blackjack": [(*TRANSITION_FIELDS[:3], "terminated", "next_state")],
        }
        return [order for shape, orders in orders_by_shape.items() if self.shape in (None, shape) for order in orders]

    def format_signature(self) -> str:
        parameters = ", ".join(self._list_parameter_orders()[0])
        if self.shape == "done":
            parameters = parameters.replace("terminated", "done")
        constructor = f"__init__(self, env, {', '.join(self.required_options)})"
        return f"{constructor}, self.{self.table_name} and update(self, {parameters})"

    def verify_signature(self) -> None:
        super().verify_signature()
        agent = self._build_submission({name: self.default_options[name] for name in self.required_options})
        if (update := find_member(agent, "update")) is None:
            raise InterfaceMismatchError("method `update` is missing")
        if not (orders := [order for order in self._list_parameter_orders() if matches_parameter_order(update, order)]):
            raise InterfaceMismatchError(f"`update` has the unsupported signature {get_signature(update)}")
        self._parameter_order = orders[0]
        self.checks_termination = "truncated" in orders[0]
        self.uses_done_flag = not self.checks_termination

    def build_agent(self, options: AgentOptions) -> AdaptedSubmission:
        agent = self._build_submission(options)
        update_method = find_member(agent, "update")
        action_method = find_member(agent, "get_action")

        def call_update(step: ScriptedStep, next_action: int = 0) -> None:
            arguments = step._asdict() | {"next_action": next_action}
            update_method(*(arguments[name] for name in self._parameter_order))

        # One version of the Blackjack tutorial passes the env to get_action.
        if action_method and get_canonical_parameters(action_method)[:1] == ["env"]:
            action_method = partial(action_method, SpacesOnlyEnv())
        update = wait_for_next_action(call_update) if "next_action" in self._parameter_order else call_update
        get_action: Function | None = (
            action_method if action_method and accepts_positional_args(action_method, 1) else None
        )
        return AdaptedSubmission(update, partial(get_table, agent, self.table_name), get_action)


class SaitohInterface(SubmissionInterface):
    """The classes of Saitoh's *Deep Learning from Scratch 4*. Options are attributes, and states are (row, col)."""

    @property
    def _method_signatures(self) -> dict[str, tuple[str, ...]]:
        """The parameters of each required method. The first is called every step, and the others at termination."""
        if self.method.is_monte_carlo:
            return {"add": TRANSITION_FIELDS[:3], "update" if self.method.is_control else "eval": (), "reset": ()}
        if self.method.chooses_next_action:
            return {"update": (*TRANSITION_FIELDS[:3], "done"), "reset": ()}
        if self.method.is_control:
            return {"update": (*TRANSITION_FIELDS, "done")}
        return {"eval": ("state", "reward", "next_state", "done")}

    def format_signature(self) -> str:
        methods = [
            f"{name}({', '.join(['self', *parameters])})" for name, parameters in self._method_signatures.items()
        ]
        attributes = f"{', '.join(self.required_options)} and a dict {self.table_name}"
        return f"__init__(self), which sets {attributes}; {', '.join(methods)}"

    def verify_signature(self) -> None:
        for name, parameters in self._method_signatures.items():
            order = [parameter.replace("done", "terminated") for parameter in parameters]
            agent = self._default_instance
            if not hasattr(agent, name) or not matches_parameter_order(getattr(agent, name), order):
                raise InterfaceMismatchError(f"method {name}({', '.join(parameters)}) is missing")
        super().verify_signature()

    @cached_property
    def _default_instance(self) -> object:
        return self._build_submission({})

    def accepts_option(self, option: str) -> bool:
        return option in get_canonical_parameters(self.submission) or hasattr(self._default_instance, option)

    def build_agent(self, options: AgentOptions) -> AdaptedSubmission:
        agent = self._build_submission(options)
        for name in filter(partial(hasattr, agent), options):
            setattr(agent, name, options[name])
        get_action = (lambda state: agent.get_action(_to_row_col(state))) if hasattr(agent, "get_action") else None
        return AdaptedSubmission(
            partial(self._update_agent, agent), partial(get_table, agent, self.table_name), get_action
        )

    def _update_agent(self, agent: Any, step: ScriptedStep) -> None:
        """Call the methods of `agent` in the same order as Saitoh's training loops."""
        arguments = step._asdict() | {"state": _to_row_col(step.state), "next_state": _to_row_col(step.next_state)}
        (step_method, parameters), *episode_end_methods = self._method_signatures.items()
        getattr(agent, step_method)(*(arguments[name.replace("done", "terminated")] for name in parameters))
        if step.terminated:
            if self.method.chooses_next_action:
                agent.update(arguments["next_state"], None, None, None)
            for name, _ in episode_end_methods:
                getattr(agent, name)()


def _to_row_col(state: int) -> tuple[int, int]:
    return divmod(state, MAP_SHAPE[1])


def wait_for_next_action(update: Callable[[ScriptedStep, int], object]) -> Callable[[ScriptedStep], None]:
    """Wrap `update` to buffer each step until the next one provides A′. An episode's last step gets a dummy A′."""
    pending_steps: list[ScriptedStep] = []

    def process_step(step: ScriptedStep) -> None:
        if pending_steps:
            update(pending_steps.pop(), step.action)
        if step.ends_episode:
            update(step, 0)
        else:
            pending_steps.append(step)

    return process_step


class FunctionInterface(SubmissionInterface):
    """The base class of the adapters for submissions that are functions."""

    optional_parameters: ClassVar[tuple[str, ...]]

    def _list_required_parameters(self) -> list[str]:
        raise NotImplementedError

    def accepts_option(self, option: str) -> bool:
        return option in get_canonical_parameters(self.submission)

    def verify_signature(self) -> None:
        parameters = self._list_required_parameters()
        available_names = [*parameters, *self.optional_parameters, *SPACE_SIZES, *self.default_options]
        check_required_parameters(self.submission, available_names)
        if missing := [name for name in [*parameters, *self.required_options] if not self.accepts_option(name)]:
            raise InterfaceMismatchError(f"parameter `{missing[0]}` is missing")


class UpdateFunctionInterface(FunctionInterface):
    """A function that receives the table and updates it in place, or returns the new table or the new entry."""

    optional_parameters = ScriptedStep._fields

    def _list_required_parameters(self) -> list[str]:
        if self.method.is_monte_carlo:
            return [self.table_name, "episode", "alpha"]
        action = ["action"] if self.method.is_control else []
        next_action = ["next_action"] if self.method.chooses_next_action else []
        return [self.table_name, "state", *action, "reward", "next_state", *next_action, "alpha"]

    def format_signature(self) -> str:
        return f"f({', '.join(dict.fromkeys([*self._list_required_parameters(), *self.required_options]))})"

    def verify_signature(self) -> None:
        if (backup := self.method.agent_class.learns_by) and backup.target not in ("one-step", "return"):
            raise InterfaceMismatchError(
                f"{self.method.title} stores data between updates, so it requires a class or a full training loop"
            )
        super().verify_signature()
        self.uses_done_flag = (
            not self.accepts_option("truncated") or self.method.is_monte_carlo or self.method.chooses_next_action
        )

    def build_agent(self, options: AgentOptions) -> AdaptedSubmission:
        table = np.zeros((N_STATES, N_ACTIONS) if self.method.is_control else N_STATES)
        episode: list[tuple[int, int, float]] = []
        returns_entry: bool | None = None

        def call_update(step: ScriptedStep, next_action: int = 0) -> None:
            nonlocal returns_entry
            arguments = {self.table_name: table, "next_action": next_action, "episode": list(episode), **step._asdict()}
            result = call_by_name(self.submission, arguments | SPACE_SIZES | self.default_options | options)
            if returns_entry is None:  # An in-place update makes the table nonzero on the first step.
                returns_entry = isinstance(result, Real) and not table.any()
            if returns_entry:
                table[(step.state, step.action)[: table.ndim]] = result
            elif np.shape(result) == table.shape:
                table[...] = result

        def update_at_episode_end(step: ScriptedStep) -> None:
            episode.append((step.state, step.action, step.reward))
            if step.ends_episode:
                call_update(step)
                episode.clear()

        update = wait_for_next_action(call_update) if self.method.chooses_next_action else call_update
        return AdaptedSubmission(update_at_episode_end if self.method.is_monte_carlo else update, lambda: table, None)


class TrainingLoopInterface(FunctionInterface):
    """A function that runs its own episodes. Its env follows the script regardless of the actions."""

    optional_parameters = ("policy",)

    def _list_required_parameters(self) -> list[str]:
        return ["env", "episodes"]

    def format_signature(self) -> str:
        return f"f(env, episodes, {', '.join(self.required_options)}), which returns {self.table_name}"

    def record_runs(self, options: AgentOptions) -> list[SubmissionRecording]:
        """Run the loop on increasingly long prefixes of the script, since only its returned table is observable."""
        _, initial_table = self._run_loop(_ScriptedEnv(0), options)  # Padding alone leaves the initial values.
        unvisited_state = PADDING_STATE - 1
        recordings = []
        for episode_count in (1, 2, 3, 4, 8, 32, N_EPISODES):
            steps, final_table = self._run_loop(_ScriptedEnv(episode_count), options)
            if not np.array_equal(initial_table[unvisited_state], final_table[unvisited_state], equal_nan=True):
                raise InterfaceMismatchError(
                    f"the initial values of {self.table_name} differ between calls. "
                    "Sample them from the global np.random generator"
                )
            tables = [initial_table, *[None] * (len(steps) - 1), final_table]
            recordings.append(
                SubmissionRecording(
                    self.table_name,
                    steps,
                    tables,
                    uses_done_flag=True,
                    is_next_action_known=True,
                    has_final_table_only=True,
                )
            )
        return recordings

    def _run_loop(self, env: _ScriptedEnv, options: AgentOptions) -> tuple[list[ScriptedStep], Floats]:
        arguments = {"env": env, "episodes": N_EPISODES, "policy": lambda state: state % N_ACTIONS}
        with seed_global_generators(0):  # A randomly initialized table must be identical in every call.
            try:
                result = call_by_name(self.submission, arguments | SPACE_SIZES | self.default_options | options)
            except Exception as error:
                if env.is_in_episode or env.history:
                    error.add_note(f"Raised after {len(env.history):,} steps.")
                raise
        if (episode_count := sum(step.ends_episode for step in env.history)) != N_EPISODES:
            raise ValueError(f"The training loop was called with episodes={N_EPISODES}, but ran {episode_count}.")
        table = read_table(result[0] if isinstance(result, tuple) else result, self.table_name)
        return [step for step in env.history if step.state != PADDING_STATE], table


class _ScriptedEnv(SpacesOnlyEnv):
    """An env that replays the first `episode_count` episodes of the script, followed by padding episodes.

    No episode is truncated, because many training loops have their own step limit.
    """

    def __init__(self, episode_count: int) -> None:
        super().__init__()
        steps = generate_script(with_long_episode=False, with_truncation=False, terminates_anywhere=False)
        episode_boundaries = [0, *(t + 1 for t, step in enumerate(steps) if step.ends_episode)]
        self._steps = itertools.chain(steps[: episode_boundaries[episode_count]], itertools.repeat(PADDING_STEP))
        self._next_step = next(self._steps)
        self.is_in_episode = False
        self.history: list[ScriptedStep] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self.history and not self.history[-1].ends_episode:
            raise RuntimeError("env.reset was called before the episode terminated.")
        self.is_in_episode = True
        return self._next_step.state, {}

    def step(self, action: Any) -> Any:
        if not self.is_in_episode:
            raise RuntimeError("env.step was called after the episode terminated, or before env.reset.")
        self.history.append(step := self._next_step._replace(action=validate_action(action)))
        self._next_step = next(self._steps)
        self.is_in_episode = not step.ends_episode
        return step.next_state, step.reward, step.terminated, step.truncated, {}
