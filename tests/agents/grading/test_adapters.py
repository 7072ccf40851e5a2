"""Tests of the adapters in the manual, and of the starter files."""

import inspect
import json
import random
import re
from collections import defaultdict

import numpy as np
import pytest
from helpers import ROOT
from manual import read_code_blocks

from agents import check
from agents.grading.checker import SUPPORTED_ALGORITHMS
from gridworld_gym.cli import main

ADAPTERS = {}
exec(
    next(source for _, file, source in read_code_blocks(ROOT / "docs" / "homework.md") if file == "adapters.py"),
    ADAPTERS,
)


# Each submission has the name of its adapter in the manual.
def old_gym(env, episodes, gamma, alpha, epsilon):
    Q = defaultdict(lambda: np.zeros(env.action_space.n))
    for _ in range(episodes):
        s = env.reset()
        done = False
        while not done:
            a = random.randrange(4) if random.random() < epsilon else Q[s].argmax()
            s2, r, done, _ = env.step(a)
            Q[s][a] += alpha * (r + gamma * Q[s2].max() - Q[s][a])
            s = s2
    return Q


class rl_glue:
    def agent_init(self, agent_info):
        self.q = np.zeros((agent_info["num_states"], agent_info["num_actions"]))
        self.gamma = agent_info["discount"]
        self.alpha = agent_info["step_size"]
        self.epsilon = agent_info["epsilon"]

    def agent_start(self, s):
        self.last_state_action = s, random.randrange(4) if random.random() < self.epsilon else self.q[s].argmax()
        return self.last_state_action[1]

    def agent_step(self, r, s):
        entry = self.last_state_action
        a = self.agent_start(s)
        self.q[entry] += self.alpha * (r + self.gamma * self.q[s].max() - self.q[entry])
        return a

    def agent_end(self, r):
        self.q[self.last_state_action] += self.alpha * (r - self.q[self.last_state_action])


class legal_actions:
    def __init__(self, alpha, epsilon, gamma, get_legal_actions):
        self.alpha = alpha
        self.epsilon = epsilon
        self.gamma = gamma
        self.get_legal_actions = get_legal_actions
        self.q = {}

    def get_qvalue(self, s, a):
        return self.q.get((s, a), 0)

    def get_action(self, s):
        greedy_action = max(self.get_legal_actions(s), key=lambda a: self.get_qvalue(s, a))
        return random.choice(self.get_legal_actions(s)) if random.random() < self.epsilon else greedy_action

    def update(self, s, a, r, s2):
        max_value = max((self.get_qvalue(s2, a2) for a2 in self.get_legal_actions(s2)), default=0)
        self.q[s, a] = (1 - self.alpha) * self.get_qvalue(s, a) + self.alpha * (r + self.gamma * max_value)


def book_dp(V, env, gamma):
    for _ in range(200):
        for s in env.states():
            next_states = {a: env.next_state(s, a) for a in env.actions()}
            V[s] = max(env.reward(s, a, s2) + gamma * V[s2] for a, s2 in next_states.items()) * (s != env.goal_state)
    return V


@pytest.mark.parametrize("solution", [old_gym, rl_glue, legal_actions, book_dp])
def test_adapter_passes_correct_submission_and_diagnoses_error(solution):
    name = solution.__name__
    namespace = dict(globals())
    like = "value-iteration" if solution is book_dp else "q-learning"
    report = check(solution, like, ADAPTERS[name])
    assert (report.passed, "stochastic transitions" in report.message) == (True, solution is book_dp), report
    exec(re.sub(r"(self\.)?gamma \* ", "", inspect.getsource(solution)), namespace)
    assert re.match("a missing γ|no γ", check(namespace[name], like, ADAPTERS[name]).mistake)
    assert check(solution, like).result == "could-not-run"


def test_old_gym_api_cannot_run_without_adapter():
    assert check(old_gym, "q-learning").result == "could-not-run"


def test_adapter_cannot_skip_every_mdp():
    assert check(lambda P, gamma: NotImplemented, "value-iteration").result == "could-not-run"


def load_starter(like, capsys, implementation=None):
    assert main(["check", "--starter", like]) == 0
    source = capsys.readouterr().out
    namespace = {}
    exec(re.sub("raise NotImplementedError.*", implementation, source) if implementation else source, namespace)
    return namespace[re.search(r"\.py:(\w+) --like", source)[1]]


@pytest.mark.parametrize("like", SUPPORTED_ALGORITHMS)
def test_starter_matches_interface_and_raises_not_implemented(like, capsys):
    report = check(load_starter(like, capsys), like)
    assert (report.result, "NotImplementedError" in report.message) == ("could-not-run", True), report


def test_completed_starter_passes(capsys):
    body = "self.V[state] += self.alpha * (reward + self.gamma * self.V[next_state] * (not terminated) - self.V[state])"
    assert check(load_starter("td", capsys, body), "td", "standard").passed


N_STEP_UPDATE = """self.steps = [*getattr(self, "steps", []), (state, reward)]
        while self.steps and (len(self.steps) == N or terminated or truncated):
            G = sum(self.gamma**i * r for i, (_, r) in enumerate(self.steps))
            G += self.gamma ** len(self.steps) * self.V[next_state] * (not terminated)
            s, _ = self.steps.pop(0)
            self.V[s] += self.alpha * (G - self.V[s])"""
OFF_POLICY_UPDATE = """rho = self.policy[state][action] / self.behavior[BEHAVIOR_STATE][action]
        target = reward + self.gamma * self.V[next_state] * (not terminated)
        self.V[state] += self.alpha * (rho * target - WEIGHT * self.V[state])"""


@pytest.mark.parametrize(
    ("like", "update_body", "expected_result"),
    [
        ("n-step", N_STEP_UPDATE.replace("== N", "== self.n"), "pass"),  # Rereads V(S′) for each final update.
        ("n-step", N_STEP_UPDATE.replace("== N", "== 4"), "wrong"),
        ("n-step:n=4", N_STEP_UPDATE.replace("== N", "== 4"), "pass"),
        ("off-policy-td", OFF_POLICY_UPDATE.replace("BEHAVIOR_STATE", "state").replace("WEIGHT", "rho"), "pass"),
        ("off-policy-td", OFF_POLICY_UPDATE.replace("BEHAVIOR_STATE", "state").replace("WEIGHT", "1"), "pass"),
        ("off-policy-td", OFF_POLICY_UPDATE.replace("BEHAVIOR_STATE", "next_state").replace("WEIGHT", "rho"), "wrong"),
    ],
)
def test_completed_n_step_and_off_policy_starters_are_graded(like, update_body, expected_result, capsys, tmp_path):
    main(["check", "--starter", like])
    file = tmp_path / "submission.py"
    file.write_text(re.sub("raise NotImplementedError.*", update_body, capsys.readouterr().out), encoding="utf-8")
    main(["check", str(file), "--like", like, "--json"])
    assert json.loads(capsys.readouterr().out)["result"] == expected_result
