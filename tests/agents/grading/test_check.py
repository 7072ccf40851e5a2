"""Tests of `check` on submissions with the standard interface."""

import inspect
import random
import re
import sys
from collections import defaultdict
from functools import partial

import pytest
import students

import agents
from agents import ExpectedSarsaAgent, McAgent, QLearningAgent, SarsaAgent, TdAgent, check, check_file
from agents.grading.checker import LEARNING_ALGORITHMS

FIRST_VISIT = partial(McAgent, visits="first")


def inject_bug(cls, bug):
    return type(cls.__name__, (cls,), {"bug": bug})


@pytest.mark.parametrize(
    ("agent", "like"),
    [
        *((agent_class, agent_class) for agent_class in (TdAgent, McAgent, SarsaAgent, QLearningAgent)),
        (McAgent, FIRST_VISIT),
        (students.Td, TdAgent),
        (students.TdInFloat32, TdAgent),
        (students.BookMc, McAgent),
        (students.FirstVisitMc, FIRST_VISIT),
        (students.McWithReturnLists, FIRST_VISIT),
        (students.QLearning, QLearningAgent),
        (students.SarsaSamplingInUpdate, SarsaAgent),
        (students.SarsaWithDeferredUpdate, SarsaAgent),
        (students.SarsaUpdatingInGetAction, SarsaAgent),
        (students.SarsaCachingNextAction, "sarsa"),
        (students.SarsaWithEps, "sarsa"),
        (students.SarsaWithFixedEpsilon, "sarsa"),
        (students.ActingQLearning, "q-learning"),
        (students.QLearningWithRandomInit, "q-learning"),
        (students.QLearningWithMinEpsilon, "q-learning"),
        (students.TdWithPlainDict, "td"),
        (students.TdWithNonzeroInit, "td"),
        (partial(QLearningAgent, epsilon_decay=0.9, min_epsilon=0.01), "q-learning"),
    ],
)
def test_correct_solutions_pass(agent, like):
    report = check(agent, like=like)
    assert report.passed, report
    assert "Not checked: " in report.message


@pytest.mark.parametrize(
    ("agent", "bug", "like", "expected_mistake"),
    [
        *(
            (agent, bug, like, expected_mistake)
            for agent, like in [
                (students.Td, TdAgent),
                (students.BookMc, McAgent),
                (students.FirstVisitMc, FIRST_VISIT),
                (students.QLearning, QLearningAgent),
                (students.SarsaSamplingInUpdate, SarsaAgent),
            ]
            for bug, expected_mistake in [
                ("past terminal", "bootstrapping past a terminal state:"),
                ("truncation", "treating truncation as termination"),
                ("no gamma", "a missing γ"),
            ]
        ),
        *((students.Td, f"gamma on {term}", TdAgent, "a misplaced γ") for term in ("all", "reward", "difference")),
        (students.Td, "wrong state", TdAgent, "updating the wrong state"),
        (students.FirstVisitMc, "last visit", FIRST_VISIT, "last-visit in place of first-visit"),
        (students.BookMc, None, FIRST_VISIT, "every-visit in place of first-visit"),
        (students.FirstVisitMc, None, McAgent, "first-visit in place of every-visit"),
        (students.BookMc, "forward returns", McAgent, "returns accumulated forward"),
        (students.BookMc, "never cleared", McAgent, "an episode buffer that is never cleared"),
        (students.FirstVisitMc, "never cleared", FIRST_VISIT, "an episode buffer that is never cleared"),
        (students.QLearning, None, SarsaAgent, "max in place of the next action"),
        (students.SarsaWithDeferredUpdate, "max", SarsaAgent, "max in place of the next action"),
        (students.SarsaWithDeferredUpdate, "truncation", SarsaAgent, "treating truncation as termination"),
        (students.SarsaSamplingInUpdate, "same action", SarsaAgent, "the current action in place of"),
        (
            students.SarsaSamplingInUpdate,
            "first action",
            SarsaAgent,
            "a next action that is not sampled from the policy",
        ),
        (students.SarsaSamplingInUpdate, "uniform", SarsaAgent, "a next action that is not sampled from the policy"),
        (students.QLearning, "max from zero", QLearningAgent, "a max initialized to 0"),
        (students.Td, "zeroing", TdAgent, "zeroing the table at the final state"),
        (students.SarsaWithEps, "worst action", "sarsa", "a next action that is not sampled from the policy"),
        (students.SarsaWithFixedEpsilon, "worst action", "sarsa", "a next action that is not sampled from the policy"),
        (students.SarsaWithFixedEpsilon, "first action", "sarsa", "a next action that is not sampled from the policy"),
        (
            students.SarsaCachingNextAction,
            "resamples",
            "sarsa",
            "updating with one next action and then taking another",
        ),
        (students.SarsaCachingNextAction, "argmin", "sarsa", "actions that are not ε-greedy"),
        *(
            (students.ActingQLearning, bug, "q-learning", "actions that are not ε-greedy")
            for bug in ("argmin", "inverted condition", "never explores", "always explores", "omits an action")
        ),
        (students.SarsaCachingNextAction, "stale", "sarsa", "reusing A′ after the episode"),
        (students.TdWithSharedTable, None, "td", "a table shared by all instances"),
        *((students.McWithBoundedBuffer, length, "mc", "an episode buffer of limited") for length in (10, 500)),
        (ExpectedSarsaAgent, None, SarsaAgent, "the mean over actions"),
        (SarsaAgent, None, QLearningAgent, "one action's value in place of the max"),
    ],
)
def test_check_diagnoses_known_error(agent, bug, like, expected_mistake):
    report = check(inject_bug(agent, bug), like=like)
    assert not report.passed
    assert str(report.mistake).startswith(expected_mistake), report
    assert expected_mistake in report.message
    assert str(report) == report.message
    assert "\\" not in str(report)


@pytest.mark.parametrize("seed", range(5))
def test_correct_sarsa_passes_for_any_seed(seed, monkeypatch):
    monkeypatch.setattr(students, "random", random.Random(seed))
    assert check(students.SarsaUpdatingInGetAction, like=SarsaAgent).passed


def test_small_update_error_fails():
    assert not check(inject_bug(students.Td, "small scale error")).passed


def test_unknown_error_reports_values_without_diagnosis():
    report = check(inject_bug(students.Td, "sign"), like=TdAgent)
    assert report.mistake is None
    assert "number 1: update(state=0, action=0, reward=1.0, next_state=1" in str(report)
    assert "V[0] was 0: expected 0.5, got -0.5" in str(report)


@pytest.mark.parametrize(
    ("members", "expected_message"),
    [
        ({"update": lambda self, *step: 1 / 0}, "ZeroDivisionError"),
        ({"update": lambda self, *step: sys.exit(0)}, "SystemExit"),
        ({"update": lambda self, *step: self.V.update({0: float("nan")})}, "got nan"),
        ({"update": lambda self, *step: self.V.update({"x": 1})}, "Cannot read V"),
        (
            {"__init__": lambda self, gamma, alpha: setattr(self, "V", defaultdict(random.random))},
            "default value is random",
        ),
        ({"__init__": lambda self: None}, "parameter `gamma` is missing"),
        ({"__init__": lambda self, env, gamma, alpha: None}, "no attribute `V`"),
        ({"__init__": lambda self, env, gamma, alpha: setattr(self, "V", [float("nan")] * 12)}, "V contains NaN"),
    ],
)
def test_invalid_submission_is_reported_as_failure(members, expected_message):
    report = check(type("Broken", (students.Td,), members), like=TdAgent)
    assert not report.passed
    assert expected_message in str(report)


@pytest.mark.parametrize("like", ["double-q", agents.DynaQAgent, agents.LinearTdAgent, students.Td])
def test_check_rejects_unsupported_reference_algorithm(like):
    with pytest.raises(ValueError, match="like must be one of td, mc, n-step"):
        check(students.Td, like=like)


@pytest.mark.parametrize("name", LEARNING_ALGORITHMS)
def test_built_in_agent_passes_own_check(name):
    report = check(LEARNING_ALGORITHMS[name].agent_class, like=name)
    assert report.passed, report


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNING_ALGORITHMS)
def test_check_rejects_other_algorithms(name):
    reference = LEARNING_ALGORITHMS[name]
    for method in LEARNING_ALGORITHMS.values():
        if method is reference or method.is_control != reference.is_control:
            continue

        def make_agent(env, **options):
            parameters = inspect.signature(method.agent_class).parameters  # noqa: B023
            kwargs = {key: value for key, value in options.items() if key in parameters}
            return method.agent_class(env, **method.defaults | kwargs)  # noqa: B023

        # The behavior policy of off-policy TD defaults to its target policy.
        is_equivalent = (name, method.name) == ("td", "off-policy-td")
        assert check(make_agent, like=name).passed == is_equivalent, method.name


def test_traceback_contains_only_submission_frames():
    report = check(type("Broken", (TdAgent,), {"eval": lambda self, *step: self.learn(self.V, 99, 0.0)}))
    assert re.findall(r'File ".*?(\w+)\.py"', report.message) == ["test_check"]


def test_submission_can_import_sibling_agents_module(tmp_path):
    (tmp_path / "agents.py").write_text(inspect.getsource(students))
    (tmp_path / "submission.py").write_text("from agents import Td")
    assert check_file(tmp_path / "submission.py", "Td").passed
