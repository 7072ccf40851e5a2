import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from helpers import LEFT, RIGHT, make_grid, make_open_field

import agents
from agents import RecordRegret
from agents.solvers import action_gaps
from gridworld_gym.wrappers import PlanesObservation, SwitchWorld


def collect_infos(env, actions):
    env.reset(seed=0)
    return [env.step(action)[4] for action in actions]


class CorridorEnv(gym.Env):
    """A third-party implementation of the map S.G, with no `s` attribute."""

    observation_space = gym.spaces.Discrete(3)
    action_space = gym.spaces.Discrete(4)
    P = make_grid("S.G").unwrapped.P

    def reset(self, seed=None, options=None):
        self._position = 0
        return 0, {}

    def step(self, action):
        [(_, self._position, reward, terminated)] = self.P[self._position][int(action)]
        return self._position, reward, terminated, False, {}


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: RecordRegret(make_grid("S.G"), gamma=0.5),
        lambda: RecordRegret(CorridorEnv(), gamma=0.5),
        lambda: RecordRegret(PlanesObservation(make_grid("S.G")), gamma=0.5),
        lambda: PlanesObservation(RecordRegret(make_grid("S.G"), gamma=0.5)),
        lambda: RecordRegret(
            wrappers.TransformObservation(make_grid("S.G"), lambda _: 0, gym.spaces.Discrete(1)), gamma=0.5
        ),
        lambda: RecordRegret(
            wrappers.FrameStackObservation(wrappers.FlattenObservation(make_grid("S.G")), 2), gamma=0.5
        ),
        lambda: RecordRegret(wrappers.TimeAwareObservation(make_grid("S.G")), gamma=0.5),
        lambda: gym.make(EnvSpec.from_json(RecordRegret(make_grid("S.G"), gamma=0.5).spec.to_json())),
    ],
)
def test_episode_regret_matches_worked_example(make_env):
    """V* is ½ in state 0 and 1 in state 1. The first LEFT has regret ½ × (1 − ¼), and the second ¼ × (½ − ¼)."""
    env = make_env()
    assert collect_infos(env, [RIGHT, LEFT, LEFT, RIGHT, np.array(RIGHT)]) == [{}] * 4 + [{"regret": 0.4375}]
    assert collect_infos(env, [RIGHT, RIGHT])[-1] == {"regret": 0}
    assert env.get_wrapper_attr("regrets") == [0.4375, 0]


@pytest.mark.parametrize(("env_id", "gamma"), [("GridWorld-v0", 0.9), ("FrozenLake-v1", 1), ("Taxi-v4", 0.9)])
def test_mean_episode_regret_matches_exact_regret(env_id, gamma):
    env = RecordRegret(gym.make(env_id, max_episode_steps=-1), gamma=gamma)
    episode_count = 2000
    policy = 0.8 * agents.value_iteration(env, gamma=gamma).pi + 0.2 / env.action_space.n
    agents.train(agents.TdAgent(env, gamma=gamma, policy=policy), env, episodes=episode_count, seed=0)
    exact_regret = agents.score(policy, env, gamma=gamma).regret
    assert (
        abs(np.mean(env.regrets) - exact_regret) < 4 * np.std(env.regrets) / np.sqrt(episode_count) < exact_regret / 5
    )


@pytest.mark.parametrize("gamma", [0.5, 1])
def test_horizon_defaults_to_step_limit(gamma):
    """An episode that stays in the initial state until the goal is unreachable has a regret of the full V*."""
    env = RecordRegret(make_grid("S.G", max_episode_steps=3), gamma=gamma)
    assert (
        collect_infos(env, [LEFT] * 3)[-1]["regret"]
        == gamma
        == agents.score([LEFT] * 3, env, gamma=gamma, horizon=3).regret
    )
    assert collect_infos(RecordRegret(env.env, gamma=gamma, horizon=1), [LEFT] * 3)[-1]["regret"] == 0


@pytest.mark.parametrize("max_gap_entries", [10**6, 500, 1])
@pytest.mark.parametrize("slip", [0, 0.3])
def test_sharing_values_between_steps_preserves_mean_regret(monkeypatch, max_gap_entries, slip):
    monkeypatch.setattr(action_gaps, "MAX_GAP_ENTRIES", max_gap_entries)
    env = RecordRegret(make_grid(slip=slip, step_reward=-0.1, max_episode_steps=25), gamma=1)
    episode_count = 3000
    returns = agents.train(agents.TdAgent(env, gamma=1), env, episodes=episode_count, seed=0).returns
    exact_score = agents.score(None, env, gamma=1, horizon=25)
    assert (
        abs(np.mean(env.regrets) - exact_score.regret)
        < 4 * np.std(env.regrets) / np.sqrt(episode_count)
        < exact_score.regret / 10
    )
    if slip == 0:
        np.testing.assert_allclose(env.regrets, exact_score.optimal_value - returns, atol=1e-12)


def test_memory_does_not_grow_with_the_horizon(monkeypatch):
    monkeypatch.setattr(action_gaps, "MAX_GAP_ENTRIES", 100_000)
    env = make_open_field(30, slip=0.2, step_reward=-1)
    RecordRegret(env, gamma=1, horizon=2)
    tracemalloc.start()
    RecordRegret(env, gamma=1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * 8 * 100_000


def test_very_large_step_limit_matches_infinite_horizon():
    env = RecordRegret(make_grid("S.G", max_episode_steps=10**12), gamma=0.5)
    assert collect_infos(env, [LEFT, RIGHT, RIGHT])[-1]["regret"] == 0.25


@pytest.mark.parametrize("jit_threshold", [0, np.inf])
@pytest.mark.parametrize("agent_class", [agents.QLearningAgent, agents.TdAgent])
def test_compare_cumulative_regret_matches_wrapper(monkeypatch, jit_threshold, agent_class):
    monkeypatch.setattr(agents.jit.dispatch, "JIT_THRESHOLD", jit_threshold)
    base_env = gym.make("gridworld_gym/RiverSwim-v0")
    result = agents.compare(base_env, {"a": agent_class}, gamma=1, horizon=20, runs=3, episodes=30, seed=0)
    for run, seed in enumerate(np.random.SeedSequence(0).generate_state(3, np.uint64).tolist()):
        env = RecordRegret(base_env, gamma=1)
        agent = agent_class(base_env, gamma=1, seed=seed >> 32)
        env.reset(seed=seed)
        agents.train(agent, env, episodes=30)
        np.testing.assert_allclose(result.cumulative_regrets["a"][run], np.cumsum(env.regrets))
        if agent_class is agents.QLearningAgent:
            assert result.regrets["a"][run, -1] == pytest.approx(
                agents.score(agent, base_env, gamma=1, horizon=20).regret
            )
    assert "a" not in result.errors  # at γ = 1 the infinite-horizon return is not finite


def test_horizon_does_not_change_reference_values():
    env = gym.make("gridworld_gym/Mdp-v0", transitions=[[1.0]], rewards=[1], max_episode_steps=5)
    result = agents.compare(env, {"td": agents.TdAgent}, gamma=0.5, horizon=2, runs=2, episodes=2000, seed=0)
    assert result.errors["td"][:, -1].max() < 1e-6


def test_horizon_is_clipped_to_step_limit():
    env = RecordRegret(make_grid("S.G", max_episode_steps=3), gamma=1, horizon=50)
    assert collect_infos(env, [LEFT] * 3)[-1]["regret"] == 1


def test_episode_truncated_by_outer_time_limit_is_recorded():
    inner_env = RecordRegret(make_grid("S.G"), gamma=0.5)
    collect_infos(wrappers.TimeLimit(inner_env, 1), [LEFT])
    inner_env.reset()
    inner_env.reset()
    assert inner_env.regrets == [0.25]


def test_regret_uses_current_world_after_switch():
    def wrap_regret_inside_switch(env):
        return SwitchWorld(RecordRegret(env, gamma=0.5), {1: "G.SH"})

    def wrap_regret_outside_switch(env):
        return RecordRegret(SwitchWorld(env, {1: "G.SH"}), gamma=0.5)

    # LEFT has regret ¾ in the first world, and is optimal in the second.
    for wrap in (wrap_regret_inside_switch, wrap_regret_outside_switch):
        assert collect_infos(wrap(make_grid("H.SG")), [LEFT, LEFT])[-1] == {"regret": 0.75}


def test_vector_env_reports_regret_per_sub_environment():
    envs = gym.make_vec("GridWorld-v0", 2, "sync", world="SG", wrappers=[lambda env: RecordRegret(env, gamma=0.5)])
    [_, infos] = collect_infos(envs, [[LEFT, RIGHT], [RIGHT, RIGHT]])
    assert (infos["regret"][0], infos["_regret"].tolist()) == (0.5, [True, False])


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gym.make("Blackjack-v1"), "no model"),
        (lambda: wrappers.TimeAwareObservation(wrappers.TransformReward(make_grid(), abs)), "TransformReward"),
        (lambda: wrappers.TransformReward(wrappers.TimeAwareObservation(make_grid()), abs), "TransformReward"),
        (lambda: wrappers.FlattenObservation(CorridorEnv()), "inside the observation wrappers"),
        (lambda: gym.make_vec("GridWorld-v0", 2), "vector env"),
    ],
)
def test_record_regret_rejects_unsupported_envs(make_env, message):
    with pytest.raises(ValueError, match=message):
        RecordRegret(make_env(), gamma=0.9)
