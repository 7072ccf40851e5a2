"""The model of a third-party env is validated, and verified against the env's own steps."""

import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agents

CHAIN = {0: {0: [(1, 1, 0, False)]}, 1: {0: [(1, 2, 4, True)]}, 2: {0: [(1, 2, 0, True)]}}
BANDIT = {
    "probability": [1],
    "next_state": [[[0], [0]]],
    "reward": [[[1], [100]]],
    "terminated": [[[1], [1]]],
    "start_probability": [1],
}


class ThirdPartyEnv(gym.Env):
    """Exposes `P`, samples from `dynamics` with the global generators, and declares nothing."""

    def __init__(self, P, dynamics=None, reward_noise=0.0, **attributes):
        self.P = P
        self.dynamics = dynamics or P
        self.reward_noise = reward_noise
        self.visited_states = []
        self.observation_space = gym.spaces.Discrete(len(P))
        self.action_space = gym.spaces.Discrete(len(P[0]))
        vars(self).update(attributes)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action):
        outcomes = self.dynamics[self.state][action]
        [(_, self.state, reward, terminated)] = random.choices(outcomes, [outcome[0] for outcome in outcomes])
        self.visited_states.append(self.state)
        return self.state, reward + self.reward_noise * self.np_random.normal(), terminated, False, {}


class DeclaredEnv(gym.Env):
    """A deterministic env that declares that it follows `model`."""

    follows_model = "draw for draw"

    def __init__(self, model):
        self.model = model
        self.observation_space = gym.spaces.Discrete(len(model["next_state"]))
        self.action_space = gym.spaces.Discrete(len(model["next_state"][0]))

    def transition_model(self):
        return self.model

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = 0
        return self.s, {}

    def step(self, action):
        keys = "next_state", "reward", "terminated"
        self.s, reward, terminated = (self.model[key][self.s][action][0] for key in keys)
        return self.s, float(reward), bool(terminated), False, {}


def make_coin_model(heads_probability):
    outcomes = [(heads_probability, 0, 1, False), (1 - heads_probability, 1, 1, False)]
    return {0: {0: outcomes}, 1: {0: outcomes}}


@pytest.mark.parametrize(
    ("P", "dynamics", "message"),
    [
        (CHAIN, CHAIN | {0: {0: [(1, 0, 0, False)]}}, "returned next state 0"),
        (CHAIN, CHAIN | {0: {0: [(1, 1, 0, True)]}}, "terminated=True"),
        (CHAIN, CHAIN | {1: {0: [(1, 2, 5, True)]}}, "expected reward is 4.*mean reward of 5"),
        (make_coin_model(0.9), make_coin_model(0.6), "most probable next state"),
    ],
    ids=["next state", "termination", "reward", "probabilities"],
)
def test_model_that_contradicts_step_is_rejected(P, dynamics, message):
    with pytest.raises(agents.NoModelError, match=message):
        agents.exact_values(ThirdPartyEnv(P, dynamics), gamma=0.5)


def test_wrong_initial_distribution_is_rejected():
    with pytest.raises(agents.NoModelError, match="reset returned state 0"):
        agents.exact_values(ThirdPartyEnv(CHAIN, initial_state_distrib=[0, 1, 0]), gamma=0.5)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 3), st.sampled_from([0, 0.1, 100]))
def test_consistent_env_is_accepted(seed, state_count, action_count, reward_noise):
    rng = np.random.default_rng(seed)

    def generate_outcomes():
        probabilities = rng.dirichlet([0.3] * 3)  # Often includes a rare outcome.
        rewards = rng.choice([0, 1, -1000], 3)
        return list(zip(probabilities, rng.integers(state_count, size=3), rewards, rng.random(3) < 0.2, strict=True))

    P = {state: {action: generate_outcomes() for action in range(action_count)} for state in range(state_count)}
    assert agents.has_model(ThirdPartyEnv(P, reward_noise=reward_noise))


def test_verification_leaves_env_and_generators_unchanged():
    env = ThirdPartyEnv(CHAIN, reward_noise=1)
    env.reset(seed=3)
    env.step(0)
    generator_states = random.getstate(), env.np_random.bit_generator.state
    np.testing.assert_allclose(agents.exact_values(env, gamma=0.5), [2, 4, 0])
    assert (env.state, env.visited_states) == (1, [1])
    assert (random.getstate(), env.np_random.bit_generator.state) == generator_states


def test_isd_is_read_as_initial_distribution():
    assert agents.score(None, ThirdPartyEnv(CHAIN, isd=[1, 0, 0]), gamma=0.5).value == pytest.approx(2)


def test_rms_error_excludes_terminal_states_without_initial_distribution():
    assert agents.rms_error([2, 4, 99], ThirdPartyEnv(CHAIN), gamma=0.5) == pytest.approx(0)


def test_rms_error_rejects_state_that_may_be_terminal_or_initial():
    env = ThirdPartyEnv(CHAIN | {2: {0: [(1, 1, 0, False)]}})
    with pytest.raises(agents.NoModelError, match="define initial_state_distrib"):
        agents.rms_error([2, 4, 0], env, gamma=0.5)


def test_declared_env_keeps_action_mask():
    env = DeclaredEnv(BANDIT | {"legal": [[True, False]]})
    assert agents.value_iteration(env, gamma=0.9).start_value == pytest.approx(1)


@pytest.mark.parametrize(
    ("override", "message"),
    [({"probability": [0.5]}, "sum to 1"), ({"terminated": [[[np.nan], [1]]]}, "must contain booleans")],
)
def test_declared_env_is_validated(override, message):
    with pytest.raises(agents.NoModelError, match=message):
        agents.exact_values(DeclaredEnv(BANDIT | override), gamma=0.9)


def test_compiled_loop_reads_int64_next_states():
    pytest.importorskip("numba")
    env = DeclaredEnv(
        {
            "probability": [1],
            "next_state": [[[1]], [[2]], [[3]], [[3]]],
            "reward": [[[0]], [[0]], [[1]], [[0]]],
            "terminated": [[[0]], [[0]], [[1]], [[1]]],
            "start_probability": [1, 0, 0, 0],
        }
    )
    agent = agents.TdAgent(env, gamma=0.9, alpha=0.1)
    agents.train(agent, env, steps=3_000, seed=0, compiled=True)
    np.testing.assert_allclose(agent.V, [0.81, 0.9, 1, 0])


def test_verification_has_no_side_effects_through_shared_attributes(tmp_path, capsys):
    class LoggingEnv(ThirdPartyEnv):
        def step(self, action):
            print("step", file=self.file)
            self.callback(action)
            return super().step(action)

    actions = []
    with (tmp_path / "log.txt").open("w") as file:
        for attributes in [(file, abs), (None, actions.append), (None, abs)]:
            assert agents.has_model(LoggingEnv(CHAIN, file=attributes[0], callback=attributes[1]))
        assert (file.tell(), actions, capsys.readouterr().out) == (0, [], "")


def test_env_that_sets_both_flags_at_its_step_limit_is_accepted():
    class StepLimitEnv(ThirdPartyEnv):
        def step(self, action):
            state, reward, *_ = super().step(action)
            is_timeout = len(self.visited_states) % 20 == 0
            return state, reward, is_timeout, is_timeout, {}

    assert agents.has_model(StepLimitEnv(make_coin_model(0.5)))
