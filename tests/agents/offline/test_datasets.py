import dataclasses
from dataclasses import replace
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import CONTROL_AGENTS, LEFT, PREDICTION_AGENTS, RIGHT, make_grid

import agents
from agents import batch_values, record, replay
from agents.training.trainer import Trainer


def make_episode(observations, rewards, actions=None, terminated=True):
    flags = [False] * (len(rewards) - 1)
    return SimpleNamespace(
        observations=observations,
        actions=actions or [0] * len(rewards),
        rewards=rewards,
        terminations=[*flags, terminated],
        truncations=[*flags, False],
    )


def test_recorded_episode_has_minari_fields():
    first, second = record(make_grid("S.G", max_episode_steps=2), episodes=2, policy=[RIGHT] * 3)
    expected = {"observations": [0, 1, 2], "actions": [3, 3], "rewards": [0, 1], "behavior": np.eye(4)[[RIGHT] * 3]}
    np.testing.assert_equal(
        vars(first), expected | {"terminations": [False, True], "truncations": [False, True], "probabilities": [1, 1]}
    )
    np.testing.assert_equal(vars(second), vars(first))


@pytest.mark.parametrize("name", PREDICTION_AGENTS)
def test_replay_of_recorded_episodes_matches_training(name):
    env = make_grid(slip=0.2, max_episode_steps=20)
    trained, replayed = (PREDICTION_AGENTS[name](env, gamma=0.9) for _ in range(2))
    agents.train(trained, env, episodes=50, seed=3)
    replay(replayed, iter(record(env, episodes=50, seed=3)))
    np.testing.assert_array_equal(replayed.V, trained.V)


@pytest.mark.slow
def test_compiled_recording_matches_python_recording(monkeypatch):
    pytest.importorskip("numba")
    env = make_grid("S.G", slip=0.2)
    expected = record(env, episodes=400, seed=0)
    monkeypatch.setattr(agents.jit.dispatch, "JIT_THRESHOLD", 1)
    original_finish = Trainer.finish
    loops = []
    monkeypatch.setattr(Trainer, "finish", lambda self, loop: loops.append(loop) or original_finish(self, loop))
    np.testing.assert_equal([*map(vars, record(env, episodes=400, seed=0))], [*map(vars, expected)])
    assert loops[0] is not None


def test_replay_rejects_zero_probability_action_before_any_update(book):
    dataset = [make_episode([2, 3], [1], [RIGHT]), make_episode([2, 1], [1], [LEFT])]
    agent = agents.TdAgent(book, gamma=0.9, policy=[RIGHT] * 12)
    with pytest.raises(ValueError, match=r"action 2 in state 2.*OffPolicyTdAgent"):
        replay(agent, dataset)
    assert not agent.V.any()
    replay(off_policy_agent := agents.OffPolicyMcAgent(book, gamma=0.9, policy=[RIGHT] * 12), dataset)
    assert off_policy_agent.V[2] == 1


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ([], "no steps"),
        (make_episode([0, 1], [0]), "list of episodes"),
        ([{"observations": [0, 1]}], "must have the numeric attributes"),
        ([make_episode([0], [0])], "one final observation"),
        ([make_episode([(0, 0), (0, 1)], [0])], "agents.Indexed"),
        (
            [make_episode([0, 1], [0]), make_episode([0, 1, 12], [0, 0])],
            r"episode 1, step 1 .*observation must be an integer in \[0, 12\), got 12",
        ),
        ([make_episode([-1, 1], [0])], "observation must be .*got -1"),
        ([make_episode([0.5, 1], [0])], r"observation must be .*got 0\.5"),
        ([make_episode([0, 1], [0], [4])], "action must be .*got 4"),
        ([make_episode([0, 1], [np.nan])], "reward must be finite, got nan"),
        (
            [SimpleNamespace(**vars(make_episode([0, 1, 2], [0, 0])) | {"truncations": [True, False]})],
            "before its last step",
        ),
    ],
)
def test_invalid_dataset_is_rejected(book, dataset, message):
    with pytest.raises(ValueError, match=message):
        replay(agents.QLearningAgent(book, gamma=0.9), dataset)
    with pytest.raises(ValueError, match=message):
        batch_values(dataset, book, gamma=0.9, method="td")


def test_batch_values_match_sutton_and_barto_example_6_4():
    spaces = SimpleNamespace(observation_space=gym.spaces.Discrete(3), action_space=gym.spaces.Discrete(1))
    dataset = [make_episode([0, 1, 2], [0, 0]), *[make_episode([1, 2], [1])] * 6, make_episode([1, 2], [0])]
    assert batch_values(dataset, spaces, gamma=1, method="td").tolist() == pytest.approx([0.75, 0.75, 0])
    assert batch_values(dataset, spaces, gamma=1, method="mc").tolist() == pytest.approx([0, 0.75, 0])


@pytest.mark.parametrize("method", ["td", "mc"])
@pytest.mark.parametrize("gamma", [0.9, 1])
def test_batch_values_are_fixed_point_of_batch_update(method, gamma):
    env = make_grid(slip=0.2, max_episode_steps=15)
    dataset = record(env, episodes=30, seed=0)
    V = batch_values(dataset, env, gamma=gamma, method=method, initial_value=7)
    increments = np.zeros(12)
    for episode in dataset:
        next_value = 0 if episode.terminations[-1] else V[episode.observations[-1]]
        for state, reward in zip(episode.observations[-2::-1], episode.rewards[::-1], strict=True):
            target = reward + gamma * next_value
            increments[state] += target - V[state]
            next_value = V[state] if method == "td" else target
    np.testing.assert_allclose(increments, 0, atol=1e-9)
    assert V[[3, 5]].tolist() == [7, 7]


def test_batch_td_evaluates_target_policy(book):
    solution = agents.value_iteration(book, gamma=0.9)
    V = batch_values(record(book, episodes=100, seed=0), book, gamma=0.9, method="td", policy=solution)
    np.testing.assert_allclose(V, solution.V)
    with pytest.raises(ValueError, match="OffPolicyMcAgent"):
        batch_values([], book, gamma=0.9, method="mc", policy=solution)


def test_batch_values_warns_with_uncovered_fraction():
    env = make_grid("S.G", actions=["left", "right"])
    dataset = record(env, episodes=1, policy=[1] * 3)
    # Of 1½ discounted visits, ½ is to the middle state, and half of that is uncovered.
    with pytest.warns(UserWarning, match="does not cover 16.7% "):
        V = batch_values(dataset, env, gamma=0.5, method="td", policy=[[0, 1], [0.5, 0.5], [0, 1]], initial_value=5)
    assert V.tolist() == [1.5, 3, 5]


def test_undiscounted_cycle_keeps_initial_value_or_is_rejected(book):
    [episode] = record(make_grid(max_episode_steps=3), episodes=1, policy=[LEFT] * 12)
    assert batch_values([episode], book, gamma=1, method="td", initial_value=2)[8] == 2
    with pytest.raises(ValueError, match=r"not finite.*\(2, 0\)"):
        batch_values([replace(episode, rewards=episode.rewards - 1)], book, gamma=1, method="td")


@pytest.mark.parametrize("name", CONTROL_AGENTS)
def test_control_agent_learns_optimal_policy_offline_or_is_rejected(book, name):
    agent = CONTROL_AGENTS[name](book, gamma=0.9, seed=0)
    dataset = record(book, episodes=100, seed=0)
    if "mc" in name or name in ("n-step sarsa", "sarsa lambda"):
        with pytest.raises(ValueError, match="require on-policy actions"):
            replay(agent, dataset)
    else:
        replay(agent, dataset)
        assert agents.score(agent, book, gamma=0.9).value == pytest.approx(0.6561)


@pytest.mark.parametrize("agent_class", [agents.OffPolicyTdAgent, agents.OffPolicyMcAgent])
def test_replay_rejects_dataset_inconsistent_with_behavior(book, agent_class):
    optimal_pi = agents.value_iteration(book, gamma=0.9).pi
    dataset = record(book, episodes=50, policy=0.6 * optimal_pi + 0.1, seed=0)
    agent = agent_class(book, gamma=0.9, policy=optimal_pi)
    with pytest.raises(ValueError, match="inconsistent with behavior"):
        replay(agent, [dataclasses.replace(episode, probabilities=None) for episode in dataset])
    with pytest.raises(ValueError, match="inconsistent with behavior"):
        replay(agent_class(book, gamma=0.9, policy=optimal_pi, behavior=np.full((12, 4), 0.25)), dataset)
    assert not agent.V.any()
    for seed in range(50):
        behavior = np.random.default_rng(seed).dirichlet(np.ones(4), 12)
        dataset = [
            dataclasses.replace(episode, probabilities=None)
            for episode in record(book, episodes=3, policy=behavior, seed=seed)
        ]
        replay(agent_class(book, gamma=0.9, behavior=behavior, alpha=1e-4), dataset)
