"""`check`: runs a submission on fixed test cases, and reports its first error."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from unittest.mock import patch

import numpy as np

from ..algorithms.registry import METHODS
from ..utils.parameters import accepts_keyword, accepts_positional_args
from ..utils.seeding import seed_global_generators
from ..utils.validation import check_choice
from . import planning
from .adapters import (
    AgentOptions,
    SaitohInterface,
    SubmissionInterface,
    TrainingLoopInterface,
    UpdateFunctionInterface,
    UpdateMethodInterface,
)
from .diagnosis import GradingFailure, RecordingAnalyzer
from .recorder import SubmissionRecording
from .scenario import N_ACTIONS, N_STATES, ScriptedStep, SpacesOnlyEnv, format_kwargs
from .signatures import ALGORITHM_OPTIONS, Function, get_canonical_name, get_canonical_parameters, get_named_parameters
from .verdict import TERMINATION_NOT_CHECKED, InterfaceMismatchError, Report, format_submission_traceback

# Double Q-learning and Dyna-Q are excluded, because their updates are stochastic.
LEARNING_ALGORITHMS = {name: method for name, method in METHODS.items() if name not in ("double-q", "dyna-q")}
SUPPORTED_ALGORITHMS = (*LEARNING_ALGORITHMS, *planning.PLANNING_ALGORITHMS)
SHAPES = ("standard", "done", "blackjack", "book", "function")

_ALGORITHMS_WITH_EPSILON_IN_UPDATE = ("expected-sarsa", "off-policy-sarsa", "off-policy-mc-control")
_OFF_POLICY_OPTIONS = {
    "policy": np.array([np.roll([0.5, 0.3, 0.2, 0.0], state) for state in range(N_STATES)]),
    "behavior": np.array([np.roll([0.3, 0.25, 0.25, 0.2], -state) for state in range(N_STATES)]),
}

AlgorithmLike = str | Callable[..., object]
ShapeLike = str | Function | None

GAMMA_ALPHA_PAIRS = [(0.9, 0.5), (0.5, 0.1), (1.0, 0.25), (0.0, 1.0)]
NON_DEFAULT_OPTIONS = {"n": 2, "lambda_": 0.5, "planning_steps": 2}  # These detect hard-coded values.
ENV_STUB_HINT = f"The grader's env provides only its spaces and their sizes: {N_STATES} states and {N_ACTIONS} actions."


def check(student: Function, like: AlgorithmLike = "td", shape: ShapeLike = None) -> Report:
    """Check a class or function against a textbook algorithm.

    The code is executed in this process, without a sandbox. See docs/homework.md.

    Args:
        student: the submitted class or function.
        like: the reference algorithm. Either a built-in tabular agent, by name or class, except Double Q and Dyna-Q,
            whose updates are stochastic; or "policy-evaluation", "value-iteration" or "policy-iteration".
            Fix an agent's options as in ``partial(McAgent, visits="first")``.
        shape: the required interface: "standard", "done", "blackjack", "book" or "function". None accepts any of
            them. An adapter ``shape(student, ...)`` accepts the arguments of one of them, and calls `student`.

    Returns:
        The report. An exception in `student` has the result "could-not-run".

    Raises:
        ValueError: if `student` is not callable, if `like` or `shape` is not supported, or if `like` fixes an
            unsupported option or an invalid value.
    """
    assignment = Assignment.read(like, shape)
    if not callable(student):
        raise ValueError(f"student must be callable, got {reprlib.repr(student)}. Pass the class or function itself.")
    return assignment.check_submission(student, getattr(student, "__name__", "The agent"))


@dataclass(frozen=True)
class Assignment:
    """The algorithm and interface that students must implement. `fixed_options` apply to every test configuration."""

    like: str
    shape: ShapeLike
    fixed_options: AgentOptions = field(default_factory=dict)

    @classmethod
    def read(cls, like: AlgorithmLike, shape: ShapeLike) -> Self:
        """Validate the `like` and `shape` arguments of `check`, and return their assignment."""
        is_planning = isinstance(like, str) and like in planning.PLANNING_ALGORITHMS
        if shape is not None and not callable(shape):
            check_choice("shape", shape, *(["function"] if is_planning else SHAPES))
        if is_planning:
            return cls(str(like), shape)
        name_or_class = getattr(like, "func", like)
        fixed_options = getattr(like, "keywords", {})
        matches = [
            method for method in LEARNING_ALGORITHMS.values() if name_or_class in (method.name, method.agent_class)
        ]
        if not matches:
            raise ValueError(
                f"like must be one of {', '.join(SUPPORTED_ALGORITHMS)}, or the corresponding built-in agent class, "
                f"got {reprlib.Repr(maxstring=80, maxother=80).repr(like)}."
            )
        if unsupported := fixed_options.keys() - {"alpha", "epsilon", *ALGORITHM_OPTIONS}:
            raise ValueError(
                f"like can fix only the options alpha, epsilon, {', '.join(ALGORITHM_OPTIONS)}, "
                f"got {', '.join(unsupported)}."
            )
        method = matches[0]
        fixed_options = {**fixed_options, **(_OFF_POLICY_OPTIONS if method.accepts_behavior else {})}
        method.agent_class(SpacesOnlyEnv(), gamma=1.0, **{**method.defaults, **fixed_options})  # Validates the values.
        return cls(method.name, shape, fixed_options)

    @property
    def required_options(self) -> list[str]:
        """The options that a submitted learning algorithm must accept."""
        method = LEARNING_ALGORITHMS[self.like]
        names = ["gamma"]
        if not method.is_monte_carlo:
            names.append("alpha")
        if self.like in _ALGORITHMS_WITH_EPSILON_IN_UPDATE and "epsilon" not in self.fixed_options:
            names.append("epsilon")
        return [*names, *method.defaults, *(_OFF_POLICY_OPTIONS if method.accepts_behavior else ())]

    def check_submission(self, submission: Function, name: str) -> Report:
        """Grade `submission`. The global random generators are seeded, so that the grade is reproducible."""
        # A class without an env parameter may read a global env, as in the first version of the Blackjack tutorial.
        has_no_env = isinstance(submission, type) and "env" not in get_canonical_parameters(submission)
        module_globals = getattr(submission.__init__, "__globals__", {}) if has_no_env else {}
        with seed_global_generators(0), patch.dict(module_globals, env=SpacesOnlyEnv()):
            try:
                return self.select_checker(submission, name)()
            except InterfaceMismatchError as mismatch:
                return Report.from_error(f"{name} does not match a supported interface: {mismatch}.")
            except (Exception, SystemExit) as error:
                return Report.from_error(f"{name} could not be run.\n{format_submission_traceback(error)}")

    def select_checker(self, submission: Function, name: str) -> Callable[[], Report]:
        """Return a function that grades `submission`, or raise the mismatch error of its most likely interface."""
        submission = partial(self.shape, submission) if callable(self.shape) else submission
        if self.like in planning.PLANNING_ALGORITHMS:
            planning.verify_signature(submission, self.like)
            return partial(planning.check_planner, name, submission, self.like)
        mismatches = []
        for interface in self._list_candidate_interfaces(submission):
            try:
                interface.verify_signature()
                return partial(LearnerChecker(name, interface).grade_submission, self.fixed_options)
            except InterfaceMismatchError as mismatch:
                mismatches.append(f"{mismatch}.\nImplement {interface.format_signature()}, or use an adapter")
        raise InterfaceMismatchError(mismatches[0])

    def _list_candidate_interfaces(self, submission: Function) -> list[SubmissionInterface]:
        """Return the interfaces that `submission` may implement, most likely first."""
        method = LEARNING_ALGORITHMS[self.like]
        parameters = set(get_canonical_parameters(submission))
        shape = self.shape if isinstance(self.shape, str) else None
        default_options = {"gamma": 0.9, "alpha": 0.5, "epsilon": 0.5, "visits": "every", **method.defaults}
        args = submission, method, default_options | self.fixed_options, self.required_options
        is_class = isinstance(submission, type)
        if shape == "function" or (not shape and not is_class and parameters & {"episodes", "episode", "state"}):
            is_update_function = bool(parameters & {"episode", "state"})
            return [UpdateFunctionInterface(*args) if is_update_function else TrainingLoopInterface(*args)]
        if shape or not is_class:
            return [SaitohInterface(*args) if shape == "book" else UpdateMethodInterface(*args, shape)]
        interfaces = [UpdateMethodInterface(*args), SaitohInterface(*args)]
        argument_count = 1 + len(ScriptedStep._fields)  # Includes self.
        is_standard = accepts_positional_args(getattr(submission, "update", lambda: None), argument_count)
        if is_standard or "gamma" in parameters or accepts_keyword(submission, "gamma"):
            return interfaces
        return interfaces[::-1]


@dataclass
class LearnerChecker:
    """Grades a submitted learning algorithm under several hyperparameter configurations."""

    name: str
    interface: SubmissionInterface

    def grade_submission(self, fixed_options: AgentOptions) -> Report:
        update_count = 0
        recordings_by_epsilon: dict[float | None, SubmissionRecording] = {}
        rejected_configurations: list[AgentOptions] = []
        for options in self._list_configurations(fixed_options):
            try:
                recordings = self.interface.record_runs(options)
            except InterfaceMismatchError:
                raise
            except (Exception, SystemExit) as error:
                if recordings_by_epsilon and _is_boundary_rejection(error, options):
                    rejected_configurations.append(options)
                    continue
                hint = f"\n{ENV_STUB_HINT}" if isinstance(error, AttributeError) else ""
                return Report.from_error(
                    f"{self.name} raised an exception, with {format_kwargs(options)}.\n"
                    f"{format_submission_traceback(error)}{hint}"
                )
            recording = recordings[-1]
            # Pool the action selections, since one recording is too small a sample for the statistical tests.
            if previous_recording := recordings_by_epsilon.get(options.get("epsilon")):
                recording.selections += previous_recording.selections
                recording.initial_selections += previous_recording.initial_selections
            recordings_by_epsilon[options.get("epsilon")] = recording
            if failure := self._find_failure(recordings, options):
                details = f"{self.name}, with {format_kwargs(options)}.\n{failure.details}"
                return Report.from_failure(details, failure.mistake)
            update_count += len(recording.steps)
        unchecked = self._list_unchecked_behaviors(recording)
        if rejected_configurations:
            unchecked.append(f"hyperparameters that it rejects, such as {format_kwargs(rejected_configurations[0])}")
        reference_name = self.interface.method.agent_class.__name__
        summary = f"{self.name} matches the reference {reference_name} on all {update_count:,} updates"
        return Report.from_success(summary, unchecked)

    def _list_configurations(self, fixed_options: AgentOptions) -> list[AgentOptions]:
        submission = self.interface.submission
        method = self.interface.method
        configurations: list[AgentOptions] = [
            {"gamma": gamma, "alpha": alpha, **method.defaults} for gamma, alpha in GAMMA_ALPHA_PAIRS
        ]
        configurations[1] |= {name: NON_DEFAULT_OPTIONS[name] for name in method.defaults}
        if method.is_monte_carlo:
            sample_average_configurations = [options | {"alpha": None} for options in configurations]
            if not self.interface.accepts_option("alpha"):
                configurations = sample_average_configurations
            elif any(
                get_canonical_name(parameter.name) == "alpha" and parameter.default is None
                for parameter in get_named_parameters(submission)
            ):
                configurations = sample_average_configurations + configurations
            accepts_visits = "visits" in get_canonical_parameters(submission)
            if accepts_visits and submission.__init__ is not method.agent_class.__init__:
                configurations = [
                    options | {"visits": visits} for visits in ("every", "first") for options in configurations
                ]
        if method.is_control and self.interface.accepts_option("epsilon"):
            # At ε = 1 the agent must often select a non-greedy action, and at ε = 0 it must not.
            epsilons = (1.0, 0.3 if "epsilon" in self.interface.required_options else 0.0)
            configurations = [options | {"epsilon": epsilon} for epsilon in epsilons for options in configurations]
        return [options | fixed_options for options in configurations]

    def _find_failure(self, recordings: list[SubmissionRecording], options: AgentOptions) -> GradingFailure | None:
        """Combine the details of the shortest failing recording with the diagnosis of the longest.

        The shortest is the easiest to read, and the longest best discriminates between known errors.
        """
        analyzers = [RecordingAnalyzer(recording, self.interface.method, options) for recording in recordings]
        if not (failures := [(analyzer, failure) for analyzer in analyzers if (failure := analyzer.find_failure())]):
            return None
        first_analyzer, first_failure = failures[0]
        _, last_failure = failures[-1]
        mistake = last_failure.mistake or first_analyzer.detect_resampled_next_action()
        return GradingFailure(first_failure.details, mistake)

    def _list_unchecked_behaviors(self, recording: SubmissionRecording) -> list[str]:
        if not self.interface.method.is_control:
            unchecked = ["the policy that it follows"]
        elif not (recording.selections or recording.has_final_table_only):
            unchecked = ["action selection, since it has no get_action method"]
        elif not self.interface.accepts_option("epsilon"):
            unchecked = ["the exploration rate, since it has no epsilon parameter"]
        else:
            unchecked = ["the exact exploration rate", "tie-breaking"]
        if not self.interface.checks_termination:
            unchecked.append(TERMINATION_NOT_CHECKED)
        if not any(step.truncated for step in recording.steps):
            unchecked.append("truncation")
        if not recording.has_final_table_only:
            unchecked.append("its training loop")
        return unchecked


def _is_boundary_rejection(error: BaseException, options: AgentOptions) -> bool:
    """Return whether `error` rejects a boundary value in `options`, as ``assert 0 < gamma < 1`` does.

    An exception raised after training started has a note, and does not count.
    """
    has_boundary_value = options["gamma"] in (0, 1) or options.get("epsilon") == 0
    return has_boundary_value and isinstance(error, AssertionError | ValueError) and not hasattr(error, "__notes__")
