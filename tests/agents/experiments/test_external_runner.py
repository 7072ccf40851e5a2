"""Tests of learners with their own training loop, using stubs. tests/interop tests Stable-Baselines3 itself."""

import random
from functools import partial

import gymnasium as gym
import joblib
import numpy as np
import pytest
from helpers import LEFT, RIGHT, make_grid

from agents import QLearningAgent, compare


class RolloutQLearner:
    """Q-learning that uses the global generator, in complete rollouts of 64 steps."""

    def __init__(self, env, gamma, seed):
        self.env = env
        self.gamma = gamma
        self.Q = {}

    def get_action_values(self, observation):
        return self.Q.setdefault(np.asarray(observation).tobytes(), np.zeros(self.env.action_space.n))

    def learn(self, steps):
        observation, _ = self.env.reset(seed=0)
        for _ in range(-(-steps // 64) * 64):
            action = np.random.randint(self.env.action_space.n)
            next_observation, reward, terminated, truncated, _ = self.env.step(action)
            self.get_action_values(observation)[action] = (
                reward + self.gamma * (not terminated) * self.get_action_values(next_observation).max()
            )
            observation = self.env.reset(seed=0)[0] if terminated or truncated else next_observation

    def predict(self, observation, deterministic):
        return self.get_action_values(observation).argmax(), None


class LeftThenRightLearner:
    """A learner that selects LEFT until it has learned from `switch_step` steps, and then RIGHT."""

    def __init__(self, env, seed, switch_step):
        self.env = env
        self.switch_step = switch_step
        self.learned_steps = 0

    def learn(self, steps):
        self.env.reset()
        for self.learned_steps in range(steps):
            if self.env.step(self.predict(None, True)[0])[2]:
                self.env.reset()
        self.learned_steps = steps

    def predict(self, observation, deterministic):
        return RIGHT if self.learned_steps >= self.switch_step else LEFT, None


def run_comparison(factories, env=None, **options):
    return compare(env or make_grid(), factories, **{"gamma": 0.9, "runs": 3, "steps": 1000, "seed": 0} | options)


def test_checkpoint_includes_update_from_its_last_step():
    factories = {switch_step: partial(LeftThenRightLearner, switch_step=switch_step) for switch_step in (2, 3, 6)}
    result = run_comparison(factories, make_grid("SG", step_reward=-1), gamma=0.5, runs=1, steps=6, checkpoints=3)
    assert {label: runs[0].tolist() for label, runs in result.regrets.items()} == {
        "2": [0, 0, 0],
        "3": [3, 0, 0],
        "6": [3, 3, 0],
    }
    assert result.cumulative_rewards["3"][0].tolist() == [-2, -2, 0]
    np.testing.assert_array_equal(result.lengths["3"][0], [np.nan, 4, 1])


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_external_and_built_in_agents_are_reproducible_across_backends(backend):
    factories = {"external": RolloutQLearner, "built-in": QLearningAgent}
    env = make_grid(slip=0.1)
    original_state = repr((np.random.get_state(), random.getstate()))
    result = run_comparison(factories, env, n_jobs=1)
    assert repr((np.random.get_state(), random.getstate())) == original_state
    with joblib.parallel_config(backend=backend):
        np.testing.assert_equal(vars(run_comparison(factories, env, n_jobs=2)), vars(result))
    assert (list(result.regrets), list(result.errors)) == (["external", "built-in"], ["built-in"])
    assert len(set(result.cumulative_rewards["external"][:, -1])) > 1
    assert np.isnan(result.to_dict()["rms_error"][0])
    assert len(result.plot("all").axes) == 3


class EnvWrappingLearner(RolloutQLearner):
    def __init__(self, env, gamma, seed, wrap):
        super().__init__(wrap(env), gamma, seed)

    def get_env(self):
        return self.env


def test_policy_is_scored_through_training_wrappers():
    def wrap_one_hot_and_scale_reward(env):
        return gym.wrappers.TransformReward(gym.wrappers.FlattenObservation(env), lambda reward: 2 * reward)

    def wrap_with_observation_closure(env):
        return gym.wrappers.TransformObservation(env, lambda _: 11 - env.unwrapped.s, env.observation_space)

    expected = run_comparison({"a": RolloutQLearner}, checkpoints=10).regrets["a"]
    assert expected[:, 0].max() > 0 == expected[:, -1].max()
    np.testing.assert_array_equal(
        run_comparison({"a": RolloutQLearner}, wrap_one_hot_and_scale_reward(make_grid()).env, checkpoints=10).regrets[
            "a"
        ],
        expected,
    )
    for wrap in (wrap_one_hot_and_scale_reward, wrap_with_observation_closure):
        np.testing.assert_array_equal(
            run_comparison({"a": partial(EnvWrappingLearner, wrap=wrap)}, checkpoints=10).regrets["a"], expected
        )


def test_learner_is_scored_on_reference_env():
    result = run_comparison(
        {"a": partial(LeftThenRightLearner, switch_step=0)}, make_grid("GSG"), reference=make_grid("GSH"), gamma=0.5
    )
    assert (result.returns["a"] == 1).all()
    assert (result.regrets["a"] == 1).all()


def test_env_without_model_records_rewards_but_no_regrets():
    result = run_comparison({"a": RolloutQLearner}, gym.make("CartPole-v1"))
    assert (result.regrets, result.cumulative_rewards["a"][0, -1]) == ({}, 1000)


def reverse_actions(env):
    return gym.wrappers.TransformAction(env, lambda action: 3 - action, env.action_space)


@pytest.mark.parametrize(
    ("factory", "options", "message"),
    [
        (RolloutQLearner, {"steps": None, "episodes": 5}, "Pass steps="),
        (lambda env, gamma: RolloutQLearner(env, gamma, None), {}, "must accept seed="),
        (lambda env, seed: RolloutQLearner(env, 0.99, seed), {}, "own gamma"),
        (lambda env, gamma, seed: RolloutQLearner(make_grid(), gamma, seed), {}, "took only 0 steps"),
        (partial(EnvWrappingLearner, wrap=reverse_actions), {}, "TransformAction"),
    ],
)
def test_compare_rejects_unsupported_learners(factory, options, message):
    with pytest.raises(ValueError, match=message):
        run_comparison({"a": factory}, **options)


def test_constructor_steps_count_toward_step_budget(book):
    def make_pretrained_learner(steps, env, gamma, seed):
        (learner := RolloutQLearner(env, gamma, seed)).learn(steps)
        return learner

    run_experiment = partial(compare, book, gamma=0.9, runs=1, steps=1000, checkpoints=10, seed=0)
    result = run_experiment({"a": partial(make_pretrained_learner, 64)})
    assert result.average_over_episodes(result.lengths["a"], "a") * result.episodes_done["a"][0, -1] <= 1000
    with pytest.raises(ValueError, match="100 steps in its constructor"):
        run_experiment({"a": partial(make_pretrained_learner, 128)})


def test_cumulative_regret_matches_worked_example():
    """The learner stays in the initial state for its whole first episode, so its regret is V* = ½."""
    env = make_grid("S.G", max_episode_steps=5)
    factory = partial(LeftThenRightLearner, switch_step=10)
    assert compare(env, {"a": factory}, gamma=0.5, runs=1, steps=5, checkpoints=1).cumulative_regrets["a"] == [[0.5]]
