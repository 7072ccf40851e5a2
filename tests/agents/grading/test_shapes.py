"""Tests of the supported submission interfaces, including dynamic programming."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest
import students
import templates

from agents import check

SOLUTIONS = {
    "SaitohTd": ("td", "book"),
    "SaitohMc": ("mc", "book"),
    "SaitohQ": ("q-learning", "book"),
    "SaitohSarsa": ("sarsa", "book"),
    "DoneQ": ("q-learning", "done"),
    "DoneSarsa": ("sarsa", "done"),
    "BlackjackAgent": ("q-learning", "blackjack"),
    "update_td": ("td", "function"),
    "update_sarsa": ("sarsa", "function"),
    "update_mc": ("mc", "function"),
    "train_td": ("td", "function"),
    "train_sarsa": ("sarsa", "function"),
    "policy_evaluation": ("policy-evaluation", "function"),
    "value_iteration": ("value-iteration", "function"),
    "policy_iteration": ("policy-iteration", "function"),
}


def check_modified_template(name, original, replacement):
    source = inspect.getsource(templates)
    namespace = {}
    assert original in source
    exec(source.replace(original, replacement), namespace)
    return check(namespace[name], SOLUTIONS[name][0])


@pytest.mark.parametrize("name", SOLUTIONS)
def test_correct_submission_passes_with_declared_or_inferred_shape(name):
    like, shape = SOLUTIONS[name]
    for report in (check(getattr(templates, name), like, shape), check(getattr(templates, name), like)):
        assert report.result == "pass", report
        assert "termination handling" in report.message
        assert ("truncation" in report.message) == (like in ("td", "mc", "sarsa", "q-learning"))


@pytest.mark.parametrize(
    ("name", "original", "replacement", "expected_mistake"),
    [
        ("SaitohTd", "(target - self.V[state])", "target", "+= α * target"),
        ("SaitohTd", "self.V[state] +=", "self.V[state] =", "= in place of +="),
        ("SaitohTd", "+= self.alpha * (target - self.V[state])", "= target", "a missing α"),
        ("SaitohMc", "self.memory[::-1]", "self.memory", "returns accumulated forward"),
        ("SaitohMc", "self.V[state] +=", "self.V[state] =", "= in place of +="),
        ("SaitohQ", "< self.epsilon else greedy_action", "> self.epsilon else greedy_action", "not ε-greedy"),
        ("SaitohSarsa", "self.gamma * self.Q[state, action]", "self.Q[state, action]", "a missing γ"),
        ("DoneQ", "np.zeros((n_states, n_actions))", "np.full((n_states, n_actions), 0)", "a table of integers"),
        ("DoneSarsa", "self.Q[s2, a2]", "self.Q[s2].max()", "max in place of the next action"),
        ("BlackjackAgent", "self.discount_factor * next_value", "next_value", "a missing γ"),
        ("update_td", "gamma * V[s_next] - V[s]", "gamma * V[s_next]", "+= α * target"),
        ("update_sarsa", "Q[next_state, next_action]", "Q[next_state, action]", "the current action in place of"),
        ("update_mc", "gamma * G + reward", "G + reward", "a missing γ"),
        ("BlackjackAgent", "0 if terminated else", "0 if not terminated else", "an inverted termination flag"),
        ("DoneQ", "self.q_table[s2].max()", "self.q_table[s].max()", "S in place of S′"),
        ("DoneQ", "self.gamma * self.q_table", "0.9 * self.q_table", "hard-coded as 0.9"),
        ("train_sarsa", "else Q[s].argmax()", "else Q[s].argmin()", "not ε-greedy"),
        ("train_sarsa", "rng.random() < epsilon", "False", "not ε-greedy"),
        ("value_iteration", "gamma).argmax() for", "gamma).max() for", "not greedy"),
        (
            "train_sarsa",
            "gamma * Q[s2, a2] * (not terminated)",
            "gamma * Q[s2].max() * (not terminated)",
            "max in place of",
        ),
        *(
            (name, original, replacement, expected_mistake)
            for name in ("policy_evaluation", "value_iteration", "policy_iteration")
            for original, replacement, expected_mistake in [
                ("gamma * V[s2]", "V[s2]", "no γ"),
                ("p * (r + gamma * V[s2]", "(r + gamma * V[s2]", "probabilities ignored"),
                ("in P[s][a])", "in P[s][a][:1])", "only the first outcome"),
            ]
        ),
        (
            "policy_evaluation",
            "policy[s] @ compute_q_values(P, V, s, gamma)",
            "compute_q_values(P, V, s, gamma).mean()",
            "policy ignored",
        ),
        ("policy_evaluation", "delta > 1e-3", "delta > 0.1", "stopping before convergence"),
        ("value_iteration", "abs(V[s] - old_value)", "V[s] - old_value", "stopping before convergence"),
        ("value_iteration", "gamma).max()", "gamma).max(initial=0)", "a max initialized to 0"),
        ("train_sarsa", "s, a = s2, a2", "s, a = s2, sample_action(s2)", "and then taking another"),
        ("value_iteration", "gamma).max()", "gamma).mean()", "a mean in place of the max"),
        ("value_iteration", "gamma).argmax() for", "gamma).argmin() for", "not greedy"),
        (
            "policy_iteration",
            "compute_q_values(P, V, s, gamma)[::-1]",
            "compute_q_values(P, V, s, 1)[::-1]",
            "improvement step",
        ),
        ("policy_iteration", "return policy, V", "return None, V", "not greedy"),
        ("policy_iteration", "(greedy_policy == policy).all()", "True", "stopping before convergence"),
    ],
)
def test_check_diagnoses_known_error_in_template(name, original, replacement, expected_mistake):
    report = check_modified_template(name, original, replacement)
    assert (report.result, expected_mistake in str(report.mistake)) == ("wrong", True), report
    assert "\\" not in str(report)


def test_partial_match_with_known_error_is_not_diagnosed():
    report = check_modified_template(
        "BlackjackAgent", "self.q_values[next_obs].max()", "self.q_values[next_obs].argmax()"
    )
    assert (report.result, report.mistake) == ("wrong", None)


@pytest.mark.parametrize(
    ("name", "original", "replacement"),
    [
        ("SaitohTd", "0 if done else self.V", "self.V"),
        (
            "SaitohMc",
            "class SaitohMc:\n    def __init__(self):",
            "class SaitohMc:\n    def __init__(self, env):",
        ),
        ("DoneQ", ".max() * (not done)", ".max()"),
        ("DoneQ", "(self, s, a, r, s2, done):", "(self, s, a, r, s2):\n        done = False"),
        (
            "DoneQ",
            "(self, n_states, n_actions, lr=0.1, gamma=0.9):",
            "(self, **kwargs):\n        n_states, n_actions, lr, gamma = 12, 4, kwargs['alpha'], kwargs['gamma']",
        ),
        ("DoneSarsa", "(self, s, a, r, s2, a2, done):", "(self, s, a, r, s2, a2):\n        done = False"),
        ("train_td", "V[next_state] * (not done)", "V[next_state]"),
        (
            "train_td",
            "    return V\n\n\ndef train_sarsa",
            "    max(range(num_episodes))\n    return V\n\n\ndef train_sarsa",
        ),
        ("train_sarsa", " * (not terminated)", ""),
        ("train_sarsa", "np.zeros((env.observation_space.n, env.action_space.n))", "np.random.rand(12, 4)"),
        *((name, " * (not terminal)", "") for name in ("policy_evaluation", "value_iteration", "policy_iteration")),
        (
            "value_iteration",
            "def value_iteration(P, gamma):",
            "def value_iteration(P, gamma, tol=0.5):\n    assert tol < 0.001",
        ),
        ("BlackjackAgent", "def get_action(self, obs)", "def get_action(self, env, obs)"),
        (
            "policy_evaluation",
            "policy[s] @ compute_q_values(P, V, s, gamma)",
            "compute_q_values(P, V, s, gamma)[int(policy[s])]",
        ),
        (
            "value_iteration",
            "def value_iteration(P, gamma):",
            "def value_iteration(nS, env, theta, gamma):\n    P = env.P",
        ),
        ("value_iteration", "def value_iteration(P, gamma):", "def value_iteration(P, delta=1e-6, gamma=0.9):"),
        ("value_iteration", "def value_iteration(P, gamma):", "def value_iteration(mdp, g):\n    P, gamma = mdp, g"),
        ("value_iteration", "return V, [", "return 7, dict(enumerate(V)), np.full((16, 4), 9), ["),
        ("policy_iteration", "return policy, V", "return list(V), dict(enumerate(policy[:-1]))"),
        ("policy_iteration", "return policy, V", "return np.eye(4)[policy], V"),
        ("policy_iteration", "return policy, V", "return V"),
        ("train_sarsa", "(env, episodes, alpha, gamma, epsilon)", "(env, alpha, gamma, epsilon, episodes=500)"),
        (
            "policy_evaluation",
            "policy[s] @ compute_q_values(P, V, s, gamma)",
            "compute_q_values(P, V, s, gamma)[policy(s)]",
        ),
        ("BlackjackAgent", "def __init__(self, env, learning_rate", "def __init__(self, learning_rate"),
        ("DoneQ", "def update(self, s, a, r, s2, done)", "def learn(self, s, a, r, s2, done)"),
        ("update_td", "V[s] += alpha * (r + gamma * V[s_next]", "return V[s] + alpha * (r + gamma * V[s_next]"),
        (
            "train_td",
            "for _ in range(num_episodes):",
            "for i in range(num_episodes):\n        i % (num_episodes // 100)",
        ),
    ],
)
def test_equivalent_implementation_passes(name, original, replacement):
    report = check_modified_template(name, original, replacement)
    assert report.passed, report


@pytest.mark.parametrize(
    ("name", "original", "replacement", "expected_message"),
    [
        ("SaitohTd", "def eval(self, state,", "def learn(self, state,", "eval(self, state, reward, next_state, done)"),
        ("value_iteration", "def value_iteration(P, gamma)", "def value_iteration(P)", "f(P, gamma)"),
        ("policy_iteration", "return policy, V", "return", "must return V"),
        ("train_td", "range(num_episodes)", "range(1, num_episodes)", "called with episodes=100, but ran 99"),
        ("train_td", "num_episodes, discount_factor=1.0", "num_episodes, n_plots, discount_factor=1.0", "`n_plots`"),
        ("train_td", "alpha=0.5):", "rate=0.5):", "parameter `alpha` is missing"),
        (
            "DoneQ",
            "(self, s, a, r, s2, done)",
            "(self, s, a, s2, r, done)",
            "unsupported signature (s, a, s2, r, done)",
        ),
        ("DoneQ", "q_table", "estimates", "no attribute `Q`"),
        (
            "train_sarsa",
            "np.zeros((env.observation_space.n, env.action_space.n))",
            "np.random.default_rng().random((12, 4))",
            "np.random",
        ),
        ("train_sarsa", "rng.integers(4) if", "rng.choice(4, p=[epsilon / 4] * 4) if epsilon == 0 or", "sum to 1"),
        ("train_td", "while not done", "while True", "after the episode terminated"),
    ],
)
def test_could_not_run_report_states_cause(name, original, replacement, expected_message):
    report = check_modified_template(name, original, replacement)
    assert (report.result, expected_message in report.message) == ("could-not-run", True), report
    assert len(report.message.splitlines()) <= 2 or "Error" in report.message


def test_declared_shape_rejects_other_interfaces():
    report = check(templates.DoneQ, "q-learning", shape="standard")
    assert report.result == "could-not-run"
    assert "terminated, truncated)" in report.message
    assert "book" not in report.message


def test_custom_adapter_wraps_submission():
    def adapt_agent(student, env, gamma, alpha):
        agent = student(env.nS, env.nA, alpha, gamma)
        return SimpleNamespace(
            Q=lambda: agent.q_table, update=lambda s, a, r, s2, done: agent.update(s, a, r, s2, done)
        )

    def adapt_argument_order(student, P, gamma):
        return np.array(student(gamma, P)[0])

    assert check(templates.DoneQ, "q-learning", adapt_agent).passed
    assert check(templates.DoneQ, "sarsa", adapt_agent).result == "wrong"
    assert check(lambda g, P: templates.value_iteration(P, g), "value-iteration", adapt_argument_order).passed


def test_standard_shape_checks_termination_handling():
    report = check(type("Td", (students.Td,), {"bug": "past terminal"}))
    assert "Sutton and Barto's pseudocode" in report.mistake
    assert "termination" not in check(students.Td).message


def test_bootstrapping_from_nonzero_terminal_value_fails():
    class OptimisticQ(templates.DoneQ):
        def __init__(self, n_states, n_actions, lr, gamma):
            super().__init__(n_states, n_actions, lr, gamma)
            self.q_table += 1

        def update(self, s, a, r, s2, done):
            super().update(s, a, r, s2, False)

    assert check(OptimisticQ, "q-learning").mistake.startswith("bootstrapping past a terminal state")
