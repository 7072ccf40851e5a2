from dataclasses import astuple

import gymnasium as gym
import numpy as np
import pytest
from helpers import LEFT, RIGHT, UP, make_grid

import agents
from agents import score

COUNTER = iter(range(99))


class ConstantPredictor:
    def predict(self, observation, deterministic):
        assert deterministic
        return np.array(RIGHT), None


def test_score_accepts_every_policy_type():
    env = make_grid("S.G")
    agent = agents.QLearningAgent(env, gamma=0.5)
    agent.Q[:, RIGHT] = 1
    policies = [[RIGHT] * 3, lambda state: RIGHT, ConstantPredictor(), agent, agents.value_iteration(env, gamma=0.5)]
    for policy in [*policies, agents.TdAgent(env, gamma=0.5, policy=[RIGHT] * 3)]:
        assert astuple(score(policy, env, gamma=0.5)) == (0.5, 0.5, 0, 1, False, 1000)


@pytest.mark.parametrize(("step_limit", "termination_probability"), [(2, 1 - 0.75**2), (-1, 1), (10**12, 1)])
def test_random_policy_score_matches_worked_example(step_limit, termination_probability):
    result = score(None, make_grid("SG", max_episode_steps=step_limit), gamma=0.5)  # V = ¼ + ¾ × ½ V
    assert astuple(result)[:5] == pytest.approx((0.4, 1, 0.6, termination_probability, False))


@pytest.mark.parametrize(("gamma", "value"), [(0.5, -2), (1, -np.inf)])
def test_non_terminating_policy_is_flagged(gamma, value):
    result = score([LEFT] * 3, make_grid("S.G", step_reward=-1), gamma=gamma)
    assert (result.value, result.finish_probability, result.loops) == (value, 0, True)
    assert "loops" in str(result)


def test_unreachable_states_do_not_affect_score():
    result = score([UP, RIGHT, UP, UP, UP], make_grid(".SG#.", step_reward=-1), gamma=1)
    assert (result.value, result.regret, result.loops) == (1, 0, False)


def test_termination_probability_matches_sampled_episodes():
    env = gym.make("FrozenLake-v1", max_episode_steps=30)
    episode_count = 4000
    policy = agents.value_iteration(env, gamma=0.99).pi
    history = agents.train(agents.TdAgent(env, gamma=0.99, policy=policy), env, episodes=episode_count, seed=0)
    probability = score(policy, env, gamma=0.99).finish_probability
    assert abs(1 - history.truncated.mean() - probability) < 5 * np.sqrt(
        probability * (1 - probability) / episode_count
    )


def test_policy_table_is_indexed_by_wrapped_observations():
    env = gym.wrappers.TransformObservation(make_grid("S.G"), lambda state: 2 - state, gym.spaces.Discrete(3))
    assert score([LEFT, RIGHT, RIGHT], env, gamma=0.5).regret == 0
    with pytest.raises(agents.NoModelError, match="TransformReward"):
        score([RIGHT] * 3, gym.wrappers.TransformReward(env, abs), gamma=0.5)


def test_policy_function_receives_wrapped_observations():
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.FlattenObservation(make_grid("S.G")))
    assert score(lambda one_hot: RIGHT if one_hot.shape == (3,) else LEFT, env, gamma=0.5).regret == 0


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda state: 4, r"integers in \[0, 4\)"),
        (lambda state: [0, 1], "one action"),
        (lambda state: next(COUNTER) % 4, "table"),
    ],
)
def test_score_rejects_invalid_policies(book, policy, message):
    with pytest.raises(ValueError, match=message):
        score(policy, book, gamma=0.9)


def test_score_rejects_undiscounted_positive_reward_cycle():
    with pytest.raises(ValueError, match="not finite"):
        score([LEFT] * 3, make_grid("S.G", bump_reward=1), gamma=1)


def test_printed_regret_uses_relative_tolerance():
    assert "regret 1e-12" in str(
        score([LEFT] * 2, make_grid("SG", cells={"G": {"reward": 1e-12, "terminal": True}}), gamma=0.5)
    )


def test_score_uses_minimum_of_nested_step_limits():
    assert score(None, gym.wrappers.TimeLimit(make_grid(max_episode_steps=7), 50), gamma=0.9).step_limit == 7
