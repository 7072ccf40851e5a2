"""Tests of the suite's scores against worked examples and against agents with known abilities."""

import copy
import hashlib
import itertools
import pickle
from functools import partial

import abilities
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents import QLearningAgent, RMaxAgent
from agents.experiments import AgentAdapter
from agents.utils.intervals import compute_margin_of_error
from gridworld_gym.lab import BASELINES, SUITE, Script
from gridworld_gym.lab.suite import agent_runner
from gridworld_gym.lab.suite.budget import StepBudget
from gridworld_gym.lab.suite.scores import EpisodeRegrets
from gridworld_gym.lab.suite.tasks import SUITE_VERSION, Level
from gridworld_gym.worlds.loading import load_world
from gridworld_gym.wrappers import PlanesObservation

BASICS_LEVEL = SUITE["basics"].levels[0]
CHANGE_LEVEL = SUITE["change"].levels[0]


def run_agent(factory, level, steps, seed, job_steps=0):
    return agent_runner.run_level(AgentAdapter(factory), level, steps, seed, job_steps)


def compute_run_scores(factory, ability, runs):
    """Return each run's score, averaged over the levels and checkpoints."""
    task = SUITE[ability]
    seeds = np.random.SeedSequence(0).generate_state(3 * runs, np.uint64).tolist()
    job_steps = len(seeds) * task.steps
    results = [
        run_agent(factory, level, task.steps, seed, job_steps)
        for level, seed in zip(task.levels * runs, seeds, strict=True)
    ]
    return np.reshape([result.scores for result in results], (runs, -1)).mean(axis=1)


def make_policy_script(get_policy, n_envs=1):
    """Return a script that steps its envs round-robin. It calls `get_policy` once for each new world."""

    @Script
    def script(make_env, gamma, steps, seed):
        envs = [make_env() for _ in range(n_envs)]
        rng = np.random.default_rng(seed)
        policies = {}
        states = [None] * n_envs
        for i in itertools.islice(itertools.cycle(range(n_envs)), steps):
            states[i] = envs[i].reset()[0] if states[i] is None else states[i]
            if (world := envs[i].unwrapped.world) not in policies:
                policies[world] = get_policy(envs[i], gamma)
            action = int(policies[world][states[i]].cumsum().searchsorted(rng.random()))
            state, _, terminated, truncated, _ = envs[i].step(action)
            states[i] = None if terminated or truncated else state
        return policies[world]

    return script


def get_optimal_policy(env, gamma):
    return agents.value_iteration(env, gamma=gamma).pi


def get_uniform_policy(env, gamma):
    return agents.policy_table(None, env)


def get_action_0_policy(env, gamma):
    return agents.policy_table([0] * env.observation_space.n, env)


def test_tasks_match_digest_of_suite_version():
    digest = hashlib.sha256()
    for task in SUITE.values():
        for level in task.levels:
            for world in level.worlds:
                for table in (
                    level.make_env(level.sample_action_permutations(None), world).unwrapped.transition_model().values()
                ):
                    digest.update(np.asarray(table, "<f8").round(9).tobytes())
                assert world.step_reward == 0  # So never moving has value 0.
            digest.update(repr((level.gamma, level.step_limit, task.steps)).encode())
    assert (SUITE_VERSION, digest.hexdigest()[:16]) == (2, "258de5a04e5f5cfb")


@pytest.mark.parametrize("level", range(3))
def test_explore_task_matches_deep_sea(level):
    env = SUITE["explore"].make_env(level)
    reference_env = gym.make("gridworld_gym/DeepSea-v0", size=env.unwrapped.nrow - 1)
    states = [
        env.unwrapped.to_state(*state_name)
        for state_name in reference_env.unwrapped.state_names
        if state_name.row < env.unwrapped.nrow - 1
    ]
    actual = agents.value_iteration(env, gamma=0.99).Q
    expected = agents.value_iteration(reference_env, gamma=0.99).Q
    np.testing.assert_allclose(actual[states], expected[: len(states)], atol=1e-12)


def test_change_task_env_switches_world():
    env = SUITE["change"].make_env(level=2)
    initial_world = env.unwrapped.world
    agents.train(QLearningAgent(env, gamma=0.9), env, steps=10_000)
    assert (initial_world, env.unwrapped.world) == SUITE["change"].levels[2].worlds
    with pytest.raises(ValueError, match="from 0 to 2"):
        SUITE["change"].make_env(3)


def test_actions_are_permuted_per_run_and_state():
    unpermuted = SUITE["basics"].make_env().unwrapped.transition_model()["next_state"]
    next_states, same_seed_next_states, other_seed_next_states = (
        StepBudget(BASICS_LEVEL, 20, seed).make_env().unwrapped.transition_model()["next_state"] for seed in (1, 1, 2)
    )
    assert (next_states == same_seed_next_states).all() and (next_states != other_seed_next_states).any()
    assert (np.sort(next_states, axis=1) == np.sort(unpermuted, axis=1)).all()
    assert len({int(np.argmax(next_states[state] == state + 1)) for state in range(16) if state % 4 < 3}) > 2


def test_episode_regrets_match_worked_example():
    """In S.G with γ 0.5, V* is 0.5. The random policy's 4-step value is 0.5 × 1/16 + 0.25 × 5/64 + 0.125 × 5/64."""
    level = Level("", (load_world("S.G", gamma=0.5),), step_limit=4)
    budget = StepBudget(level, steps=200, seed=0)
    env = budget.make_env()
    right_actions = agents.value_iteration(env, gamma=0.5).pi.argmax(axis=1)
    # The fourth episode is abandoned, and the last is still in progress.
    for idle_steps, forward_steps in [(0, 2), (1, 2), (4, 0), (0, 1), (1, 1)]:
        state, _ = env.reset()
        for t in range(idle_steps + forward_steps):
            state, *_ = env.step(right_actions[state] if t >= idle_steps else (right_actions[state] + 1) % 4)
    episodes = budget.collect_regrets()
    baseline_regret = 0.5 - (0.5 / 16 + 0.25 * 5 / 64 + 0.125 * 5 / 64)
    np.testing.assert_allclose(episodes.regrets * baseline_regret, [0, 0.25, 0.5, 0.5, 0.25])
    assert episodes.weights.tolist() == [1, 1, 1, 1, 0.5]


def test_checkpoint_scores_match_worked_example():
    """Intervals have 4 steps. The second episode spans the first two equally, and 3 steps pad for autoresets."""
    episodes = EpisodeRegrets(np.array([0.1, 0.4, 0.2]), np.ones(3), np.array([0, 0, 1, 1, 1, 1, 2, 2]))
    expected = [1 - (0.1 + 0.2) / 1.5, 1 - (0.2 + 0.2) / 1.5, (1 - (0.1 + 0.2) / 1.25) * 3 / 4]
    np.testing.assert_allclose(episodes.compute_scores(80), expected + [0] * 17)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=30), st.floats(0, 2), st.integers(0, 99))
def test_equal_regrets_give_same_score_for_any_interleaving(lengths, regret, seed):
    episode_indices = np.random.default_rng(seed).permutation(np.arange(len(lengths)).repeat(np.multiply(lengths, 20)))
    episodes = EpisodeRegrets(np.full(len(lengths), regret), np.ones(len(lengths)), episode_indices)
    np.testing.assert_allclose(episodes.compute_scores(len(episode_indices)), max(1 - regret, 0), atol=1e-9)


@pytest.mark.parametrize("n_envs", [1, 7])
@pytest.mark.parametrize("ability", SUITE)
def test_optimal_actions_score_1(ability, n_envs):
    result = run_agent(make_policy_script(get_optimal_policy, n_envs), SUITE[ability].levels[-1], 1000, seed=0)
    np.testing.assert_allclose([*result.scores, result.final_score], 1, atol=1e-3)


@pytest.mark.parametrize("n_envs", [1, 16])
def test_fixed_policy_score_matches_exact_score(n_envs):
    script = make_policy_script(
        lambda env, gamma: 0.7 * get_optimal_policy(env, gamma) + 0.3 * get_uniform_policy(env, gamma), n_envs
    )
    result = run_agent(script, SUITE["slip"].levels[0], 30_000, seed=0)
    assert 0.3 < result.final_score < 0.7
    assert abs(result.scores.mean() - result.final_score) < 2 * compute_margin_of_error(result.scores)


def test_both_phases_of_change_task_are_scored():
    policies = []
    script = make_policy_script(lambda env, gamma: policies.append(get_optimal_policy(env, gamma)) or policies[0])
    np.testing.assert_allclose(run_agent(script, CHANGE_LEVEL, 4000, seed=0).scores, [1] * 10 + [0] * 10, atol=1e-9)


@pytest.mark.parametrize("level", [SUITE["risk"].levels[0], CHANGE_LEVEL], ids=["risk", "change"])
@pytest.mark.parametrize("label", BASELINES)
def test_built_in_and_external_paths_give_same_scores(label, level):
    factory = BASELINES[label]
    built_in_result = run_agent(factory, level, 2001, 5)
    external_result = run_agent(lambda env, gamma: factory(env, gamma=gamma), level, 2001, 5)
    np.testing.assert_allclose(built_in_result.scores, external_result.scores, atol=1e-9)
    assert built_in_result.final_score == external_result.final_score


def test_hiding_q_table_affects_only_final_score():
    class HiddenTableAgent:
        def __init__(self, env, gamma, seed):
            inner_agent = QLearningAgent(env, gamma=gamma, seed=seed)
            self.get_action = inner_agent.get_action
            self.update = inner_agent.update

    hidden_result, exposed_result = (
        run_agent(agent_class, BASICS_LEVEL, 2000, 0) for agent_class in (HiddenTableAgent, QLearningAgent)
    )
    np.testing.assert_allclose(hidden_result.scores, exposed_result.scores, atol=1e-9)
    assert (np.isnan(hidden_result.final_score), hidden_result.notes, exposed_result.final_score) == (True, [], 1)


def test_vector_env_shares_budget_without_autoreset_penalty():
    def script(make_env, gamma, steps, seed, extra_steps=0):
        envs = gym.vector.SyncVectorEnv([make_env] * 4)
        optimal_actions = get_optimal_policy(envs.envs[0], gamma).argmax(axis=1)
        states, _ = envs.reset(seed=seed)
        for _ in range(steps // 4 + extra_steps):
            states, *_ = envs.step(optimal_actions[states])
        return optimal_actions

    within_budget, over_budget = (
        run_agent(Script(partial(script, extra_steps=n)), BASICS_LEVEL, 2000, 0) for n in (0, 10**9)
    )
    np.testing.assert_allclose([within_budget.scores.mean(), over_budget.scores.mean()], 1, atol=0.002)
    assert (within_budget.final_score, within_budget.notes, "beyond its budget" in over_budget.notes[0]) == (
        1,
        [],
        True,
    )


@pytest.mark.parametrize("strategy", ["reset", "new env", "stop"])
def test_abandoning_episodes_or_stopping_early_scores_near_zero(strategy):
    @Script
    def script(make_env, gamma, steps, seed):
        env = make_env()
        optimal_actions = get_optimal_policy(env, gamma).argmax(axis=1)
        for _ in range(2 if strategy == "stop" else steps):
            env = make_env() if strategy == "new env" else env
            state, _ = env.reset()
            for _ in range(6 if strategy == "stop" else 1):  # The goal is 6 steps away.
                state, *_ = env.step(optimal_actions[state])

    result = run_agent(script, BASICS_LEVEL, 400, 0)
    assert result.scores.mean() <= 0.05
    assert ("stopped early" in str(result.notes)) == (strategy == "stop")


def test_script_that_exits_after_first_phase_scores_zero_in_second():
    @Script
    def script(make_env, gamma, steps, seed):
        make_policy_script(get_optimal_policy)(make_env, gamma, steps // 2, seed)
        raise SystemExit(0)

    np.testing.assert_allclose(run_agent(script, CHANGE_LEVEL, 4000, seed=0).scores, [1] * 10 + [0] * 10, atol=1e-9)


def test_steps_taken_in_constructor_count_toward_budget():
    class PretrainingAgent(QLearningAgent):
        def set_up(self, env):
            super().set_up(env)
            agents.train(agents.TdAgent(env, gamma=0.9), env, steps=1000)

    result = run_agent(PretrainingAgent, BASICS_LEVEL, 2000, 0)
    assert result.scores[:10].mean() < 0.15 < 0.7 < result.scores[-5:].mean()


def test_budgeted_env_rejects_operations_that_bypass_accounting():
    env = StepBudget(BASICS_LEVEL, 1000, 0).make_env()
    for copy_env in (copy.deepcopy, pickle.dumps):
        with pytest.raises(ValueError, match="one step budget"):
            copy_env(env)
    with pytest.raises(ValueError, match="accepts no options"):
        env.reset(options={"start": (0, 2)})
    with pytest.raises(ResetNeeded):
        env.reset()
        for _ in range(101):
            env.step(0)
    env._budget.pid = -1
    with pytest.raises(ValueError, match="another process"):
        env.reset()


def test_invalid_scripts_get_descriptive_errors():
    with pytest.raises(ValueError, match="make_env, gamma, steps, seed"):
        Script(lambda env, gamma: None)
    with pytest.raises(ValueError, match="took 0 steps"):
        run_agent(Script(lambda *args: None), BASICS_LEVEL, 100, 0)
    result = run_agent(
        Script(lambda *args: [make_policy_script(get_optimal_policy)(*args), "not a policy"][1]), BASICS_LEVEL, 100, 0
    )
    assert result.scores.mean() == pytest.approx(1)
    assert result.notes[0].startswith("has no final score: Cannot read the policy")


@pytest.mark.parametrize("ability", ["explore", "change"])
def test_learner_can_wrap_its_env(ability):
    class EnvWrappingLearner:
        def __init__(self, env, gamma, seed):
            self.env = PlanesObservation(env)
            self.gamma = gamma

        def get_env(self):
            return self.env

        def learn(self, steps):
            while True:
                observation = self.env.reset()[0]
                done = False
                self.optimal_actions = get_optimal_policy(self.env.env, self.gamma).argmax(axis=1)
                while not done:
                    observation, _, terminated, truncated, _ = self.env.step(self.predict(observation, True)[0])
                    done = terminated or truncated

        def predict(self, observation, deterministic):
            return self.optimal_actions[observation[0].argmax()], None

    result = run_agent(EnvWrappingLearner, SUITE[ability].levels[0], 200, 0)
    np.testing.assert_allclose([*result.scores, result.final_score], 1)


@pytest.mark.slow
@pytest.mark.parametrize("ability", SUITE)
def test_fixed_policies_score_near_zero(ability):
    for factory in (
        agents.TdAgent,
        lambda env, gamma: agents.TdAgent(env, gamma=gamma, policy=get_action_0_policy(env, gamma)),
    ):
        assert compute_run_scores(factory, ability, runs=4).mean() <= 0.1


@pytest.mark.slow
def test_agent_that_ignores_rewards_fails_noise_task():
    class RewardIgnoringAgent(QLearningAgent):
        def back_up(self, state, action, reward, next_state, terminated):
            super().back_up(state, action, float(terminated), next_state, terminated)

    assert compute_run_scores(RewardIgnoringAgent, "noise", runs=4).mean() <= 0.2


@pytest.mark.slow
def test_explore_task_requires_directed_exploration():
    assert compute_run_scores(QLearningAgent, "explore", runs=10).mean() <= 0.2
    assert compute_run_scores(RMaxAgent, "explore", runs=10).mean() >= 0.6


@pytest.mark.slow
@pytest.mark.parametrize("ability", SUITE)
@pytest.mark.parametrize("agent_class", [QLearningAgent, RMaxAgent])
def test_delaying_learning_never_increases_score(agent_class, ability):
    class DelayedLearningAgent(agent_class):
        remaining_delay = SUITE[ability].steps // 2

        def update(self, state, action, reward, next_state, terminated, truncated):
            self.remaining_delay -= 1
            if self.remaining_delay < 0:
                super().update(state, action, reward, next_state, terminated, truncated)

    delayed_score = compute_run_scores(DelayedLearningAgent, ability, runs=3).mean()
    baseline_score = compute_run_scores(agent_class, ability, runs=3).mean()
    # When both scores are about 0, the delayed agent's random actions may score slightly higher.
    assert delayed_score <= baseline_score or delayed_score < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("ability", SUITE)
def test_ability_separates_positive_and_negative_control(ability):
    positive_scores, negative_scores = (
        compute_run_scores(factory, ability, runs=10) for factory in abilities.ABLATION_PAIRS[ability].values()
    )
    positive_lower_bound = positive_scores.mean() - compute_margin_of_error(positive_scores)
    negative_upper_bound = negative_scores.mean() + compute_margin_of_error(negative_scores)
    assert positive_lower_bound > negative_upper_bound
