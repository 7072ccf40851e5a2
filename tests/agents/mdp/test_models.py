"""Model extraction accepts a model only if it describes the env's dynamics."""

import abc

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_fickle_taxi, make_grid

import agents
from agents import exact_values


def make_env_with_modified_p(modify_p):
    env = gym.make("FrozenLake-v1")
    modify_p(env.unwrapped.P)
    return env


def make_env_with_negative_initial_probability():
    env = gym.make("FrozenLake-v1")
    env.unwrapped.initial_state_distrib[:2] = 2, -1
    return env


def make_env_with_p_on_wrapper():
    env = gym.make("FrozenLake-v1")
    env.P = gym.make("FrozenLake-v1", is_slippery=False).unwrapped.P
    return env


class PForwardingWrapper(gym.RewardWrapper):
    P = property(lambda self: self.unwrapped.P)

    def reward(self, reward):
        return 2 * reward


class DoubledRewardEnv(type(make_grid().unwrapped)):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 2 * reward, *rest


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: agents.Indexed(gym.make("Blackjack-v1")), "has no model"),
        (lambda: gym.wrappers.TransformReward(make_grid(), abs), "TransformReward"),
        (make_fickle_taxi, "fickle"),
        (make_env_with_p_on_wrapper, "TimeLimit has been assigned a model"),
        (lambda: PForwardingWrapper(gym.make("FrozenLake-v1")), "PForwardingWrapper may change"),
        (make_env_with_negative_initial_probability, "initial state distribution must"),
        (DoubledRewardEnv, "overrides step"),
        (lambda: make_env_with_modified_p(lambda P: P.pop(15)), "got 15 states"),
        (lambda: make_env_with_modified_p(lambda P: P[0][1].pop()), "state 0, action 1"),
        (lambda: make_env_with_modified_p(lambda P: P[0].update({0: [(1, 16, 0, False)]})), "16"),
        (lambda: make_env_with_modified_p(lambda P: P[0].update({0: [(1, 0, np.nan, False)]})), "not finite"),
    ],
)
def test_missing_or_invalid_model_raises_no_model_error(make_env, message):
    with pytest.raises(agents.NoModelError, match=message):
        exact_values(make_env(), gamma=0.9)


def test_custom_env_can_define_transition_model():
    class CoinFlipEnv(gym.Env):
        observation_space = action_space = gym.spaces.Discrete(1)

        def transition_model(self):
            outcomes = {"next_state": [0, 0], "reward": [1, 0], "terminated": [False, True]}
            return {"probability": [0.5, 0.5]} | {name: [[row]] for name, row in outcomes.items()}

    assert exact_values(CoinFlipEnv(), gamma=1).tolist() == [1]


def test_p_supports_discrete_spaces_with_offsets():
    class OffsetSpacesEnv(gym.Env):
        observation_space = gym.spaces.Discrete(2, start=5)
        action_space = gym.spaces.Discrete(1, start=-1)

        def __init__(self):
            self.P = {5: {-1: [(1, 6, 1, False)]}, 6: {-1: [(1, 5, 4, True)]}}

        def step(self, action):
            return self.P[5][action][0][1:]

    assert exact_values(agents.Indexed(OffsetSpacesEnv()), gamma=0.5).tolist() == [3, 4]
    with pytest.raises(agents.NoModelError, match="overrides step"):
        exact_values(agents.Indexed(type("OverridingSubclass", (OffsetSpacesEnv,), {"step": print})()), gamma=0.5)


def raise_not_implemented(self, action):
    raise NotImplementedError("A subclass must define step.")


@pytest.mark.parametrize(
    "step", [raise_not_implemented, abc.abstractmethod(lambda self, action: 0), lambda self, action: ...]
)
def test_overriding_abstract_step_keeps_model_valid(step):
    spaces = dict.fromkeys(["observation_space", "action_space"], gym.spaces.Discrete(1))
    base = type("Base", (gym.Env,), {"step": step, **spaces})
    members = {"P": {0: {0: [(1, 0, 3, True)]}}, "step": lambda self, action: (0, 3, True, False, {})}
    assert exact_values(type("Concrete", (base,), members)(), gamma=1).tolist() == [3]


def test_wrapper_can_define_p():
    class DoubledRewardWrapper(gym.RewardWrapper):
        def __init__(self, env):
            super().__init__(env)
            P = env.unwrapped.P
            self.P = {s: {a: [(p, next_s, 2 * r, done) for p, next_s, r, done in P[s][a]] for a in P[s]} for s in P}

        def reward(self, reward):
            return 2 * reward

    for env in (make_grid("frozen-lake"), gym.make("FrozenLake-v1")):
        wrapped_env = gym.wrappers.RecordEpisodeStatistics(DoubledRewardWrapper(env))
        assert agents.value_iteration(wrapped_env, gamma=0.99).start_value == pytest.approx(2 * 0.542026)


@pytest.mark.parametrize("base", [gym.Wrapper, type(make_grid().unwrapped)])
def test_follows_model_is_validated_and_not_inherited(base):
    def make_env(cls):
        return cls(make_grid()) if base is gym.Wrapper else cls()

    def step(self, action):
        return base.step(self, action)

    declaring_class = type("Logging", (base,), {"step": step, "follows_model": "always"})
    assert agents.value_iteration(make_env(declaring_class), gamma=0.9).start_value == pytest.approx(0.9**4)
    with pytest.raises(agents.NoModelError, match="follows_model"):
        agents.exact_values(
            make_env(type("UndeclaredSubclass", (declaring_class,), {"step": lambda self, action: 0})), gamma=0.9
        )
    with pytest.raises(ValueError, match="follows_model must be 'always'"):
        agents.exact_values(make_env(type("InvalidDeclaration", (base,), {"follows_model": True})), gamma=0.9)
