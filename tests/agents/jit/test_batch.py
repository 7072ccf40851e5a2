"""Each run of a compiled batch must have the same result as in the Python loop."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import make_grid

import agents
from agents.jit import batch, dispatch
from agents.training.trainer import Trainer

pytest.importorskip("numba")


@pytest.fixture
def compare_backends(monkeypatch):
    """Return a function that asserts that both backends match, and returns the number of unbatched compiled runs."""

    def run_comparison(env, factory, **options):
        results = []
        unbatched_trainers = set()
        finish = Trainer.finish
        monkeypatch.setattr(Trainer, "finish", lambda self, loop: unbatched_trainers.add(self) or finish(self, loop))
        monkeypatch.setattr("agents.experiments.compare.TARGET_BATCH_COUNT", 2)
        for threshold in (np.inf, 0):
            unbatched_trainers.clear()
            monkeypatch.setattr(dispatch, "JIT_THRESHOLD", threshold)
            results.append(vars(agents.compare(env, {"a": factory}, gamma=0.9, runs=8, seed=0, n_jobs=1, **options)))
        np.testing.assert_equal(*results)
        return len(unbatched_trainers)

    return run_comparison


@pytest.mark.parametrize("method", agents.METHODS.values(), ids=agents.METHODS)
@pytest.mark.slow
def test_batch_resets_agent_between_runs(compare_backends, method):
    env = make_grid(slip=0.2, start="anywhere", max_episode_steps=30)
    decay = {"epsilon_decay": 0.9} if method.is_control else {}
    for length in ({"episodes": 6}, {"steps": 70, "checkpoints": 4}):
        assert compare_backends(env, partial(method.agent_class, **method.defaults, **decay), **length) == 0


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4"])
def test_batch_supports_toy_text_envs(compare_backends, name):
    assert compare_backends(gym.make(name), agents.QLearningAgent, episodes=3) == 0


def test_runs_over_step_limit_are_not_batched(compare_backends, monkeypatch, book):
    monkeypatch.setattr(batch, "MAX_STEPS_WITH_MEMORY", 150)
    assert 0 < compare_backends(book, agents.McAgent, episodes=3) < 8


def test_batch_resumes_across_kernel_calls(compare_backends, monkeypatch, book):
    monkeypatch.setattr(batch, "MAX_COST_PER_CALL", 100)
    assert compare_backends(book, agents.TdAgent, steps=60) == 0


def test_overflowing_runs_are_repeated_individually(compare_backends):
    make_diverging_agent = partial(agents.TdLambdaAgent, alpha=1, lambda_=1, initial_value=1e305)
    assert 0 < compare_backends(make_grid("random-walk-19"), make_diverging_agent, episodes=3) < 8


def test_unsupported_generator_layout_disables_batching(compare_backends, monkeypatch, book):
    monkeypatch.setattr(batch, "_PCG64_STATE_BYTES", 16)
    assert compare_backends(book, agents.TdAgent, episodes=3) == 8
