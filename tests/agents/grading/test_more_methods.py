"""Tests of `check` on Sutton and Barto's pseudocode for algorithms other than TD(0), MC, SARSA and Q-learning."""

import inspect
from collections import defaultdict
from functools import partial

import numpy as np
import pytest

import agents


def select_action(Q, s, epsilon):
    return np.random.randint(4) if np.random.rand() < epsilon else int(np.argmax(Q[s]))


def run_episode(env, policy):
    s, _ = env.reset()
    done = False
    steps = []
    while not done:
        s2, r, done, _, _ = env.step(a := policy(s))
        steps.append((s, a, r))
        s = s2
    return steps


def run_expected_sarsa(env, episodes, gamma, alpha, epsilon):
    Q = np.zeros((12, 4))
    for _ in range(episodes):
        s, _ = env.reset()
        done = False
        while not done:
            s2, r, done, _, _ = env.step(a := select_action(Q, s, epsilon))
            pi = np.full(4, epsilon / 4)
            pi[Q[s2].argmax()] += 1 - epsilon
            Q[s, a] += alpha * (r + gamma * pi @ Q[s2] - Q[s, a])
            s = s2
    return Q


def run_n_step_td(env, episodes, gamma, alpha, n):
    V = np.zeros(12)
    for _ in range(episodes):
        S, _, R = zip(*run_episode(env, lambda s: 0), strict=True)
        for t in range(len(S)):
            G = sum(gamma**i * r for i, r in enumerate(R[t : t + n]))
            V[S[t]] += alpha * (G + (gamma**n * V[S[t + n]] if t + n < len(S) else 0) - V[S[t]])
    return V


def run_mc_control(env, episodes, gamma, epsilon):
    Q = np.zeros((12, 4))
    returns = defaultdict(list)
    for _ in range(episodes):
        steps = run_episode(env, lambda s: select_action(Q, s, epsilon))
        G = 0
        for t, (s, a, r) in reversed(list(enumerate(steps))):
            G = gamma * G + r
            if (s, a) not in [step[:2] for step in steps[:t]]:
                returns[s, a].append(G)
                Q[s, a] = np.mean(returns[s, a])
    return Q


def run_off_policy_mc_control(env, episodes, gamma, epsilon):
    Q = np.zeros((12, 4))
    C = np.zeros((12, 4))
    for _ in range(episodes):
        b = epsilon / 4 + (1 - epsilon) * np.eye(4)[Q.argmax(axis=1)]
        G = 0
        W = 1
        for s, a, r in reversed(run_episode(env, lambda s: select_action(Q, s, epsilon))):
            G = r + gamma * G
            C[s, a] += W
            Q[s, a] += W / C[s, a] * (G - Q[s, a])
            if a != Q[s].argmax():
                break
            W /= b[s, a]
    return Q


def run_sarsa_lambda(env, episodes, gamma, alpha, epsilon, lambda_):
    Q = np.zeros((12, 4))
    for _ in range(episodes):
        s, _ = env.reset()
        done = False
        z = np.zeros((12, 4))
        a = select_action(Q, s, epsilon)
        while not done:
            s2, r, done, _, _ = env.step(a)
            a2 = select_action(Q, s2, epsilon)
            z[s, a] += 1
            Q += alpha * (r + gamma * Q[s2, a2] - Q[s, a]) * z
            z = gamma * lambda_ * z
            s, a = s2, a2
    return Q


def update_off_policy_td(V, state, action, reward, next_state, alpha, gamma, policy, behavior):
    V[state] += alpha * policy[state, action] / behavior[state, action] * (reward + gamma * V[next_state] - V[state])


REFERENCE_ALGORITHMS = {
    run_expected_sarsa: "expected-sarsa",
    run_n_step_td: partial(agents.NStepTdAgent, n=3),
    run_mc_control: partial(agents.McControlAgent, visits="first"),
    run_off_policy_mc_control: "off-policy-mc-control",
    run_sarsa_lambda: agents.SarsaLambdaAgent,
    update_off_policy_td: "off-policy-td",
}


@pytest.mark.parametrize(
    ("solution", "original", "replacement", "expected_mistake"),
    [
        (run_expected_sarsa, "pi @ Q[s2]", "Q[s2].max()", "max in place of the mean"),
        (run_expected_sarsa, "epsilon / 4", "epsilon / 3", None),
        (run_n_step_td, "gamma**n", "gamma", None),
        (run_mc_control, "steps[:t]", "steps[t + 1 :]", "last-visit in place of first-visit"),
        (run_mc_control, "gamma * G", "G", "a missing γ"),
        (run_off_policy_mc_control, "W /= b[s, a]", "W *= b[s, a]", None),
        (run_sarsa_lambda, "z[s, a] += 1", "z[s, a] = 1", None),
        (update_off_policy_td, " / behavior[state, action]", "", None),
    ],
)
def test_correct_solution_passes_and_injected_error_fails(solution, original, replacement, expected_mistake):
    report = agents.check(solution, REFERENCE_ALGORITHMS[solution])
    assert report.passed, report
    namespace = dict(globals())
    exec(inspect.getsource(solution).replace(original, replacement), namespace)
    report = agents.check(namespace[solution.__name__], REFERENCE_ALGORITHMS[solution])
    assert report.result == "wrong", report
    assert report.mistake is None if expected_mistake is None else report.mistake.startswith(expected_mistake), report


def test_solution_must_accept_required_options():
    report = agents.check(lambda env, episodes, gamma, alpha, lam=0.5: None, "td-lambda")
    assert (report.result, "parameter `lambda_` is missing" in report.message) == ("could-not-run", True)


def test_assignment_can_fix_epsilon():
    def run_with_fixed_epsilon(env, episodes, gamma, alpha):
        return run_expected_sarsa(env, episodes, gamma, alpha, 0.2)

    assert agents.check(run_with_fixed_epsilon, partial(agents.ExpectedSarsaAgent, epsilon=0.2)).passed
