"""Under observation wrappers, the solvers return exact values or raise NoModelError."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from helpers import LEFT, RIGHT, make_grid

import agents

OPTIMAL_SOLUTION = agents.value_iteration(make_grid(), gamma=0.9)
OPTIMAL_ACTIONS = OPTIMAL_SOLUTION.pi.argmax(axis=1)


def wrap_one_hot(env):
    return wrappers.DtypeObservation(wrappers.FlattenObservation(env), np.float32)


def make_transformed_env(function, space=None, env=None):
    return wrappers.TransformObservation(env or make_grid(), function, space or Box(-99, 99, (1,)))


def test_score_supports_pixel_observations():
    env = wrappers.AddRenderObservation(make_grid(render_mode="rgb_array"))
    actions = {}
    for state in np.flatnonzero(env.unwrapped.world.live):
        actions[env.reset(options={"start": divmod(state, 4)})[0].tobytes()] = OPTIMAL_ACTIONS[state]
    assert agents.score(lambda pixels: actions[pixels.tobytes()], env, gamma=0.9).value == pytest.approx(0.6561)


@pytest.mark.parametrize("name", ["gridworld_gym/FrozenLake-v0", "FrozenLake-v1"])
def test_state_reading_wrapper_is_supported_without_altering_the_episode(name):
    inner_env = gym.make(name)
    control_env = gym.make(name)
    env = make_transformed_env(lambda _: np.float32([inner_env.unwrapped.s]), env=inner_env)
    for instance in (env, control_env):
        instance.reset(seed=1)
        instance.step(3)
    actions = agents.value_iteration(env, gamma=0.99).pi.argmax(axis=1)
    result = agents.score(lambda observation: actions[int(observation[0])], env, gamma=0.99)
    assert result.value == pytest.approx(0.542026)
    assert [env.step(3)[0][0] for _ in range(20)] == [control_env.step(3)[0] for _ in range(20)]


def test_running_statistics_are_frozen_and_restored():
    env = wrappers.NormalizeObservation(wrap_one_hot(make_grid()))
    env.reset(seed=0)
    env.step(0)
    initial_statistics = copy.deepcopy(vars(env.obs_rms))
    result = agents.score(
        lambda observation: OPTIMAL_ACTIONS[
            (observation * np.sqrt(initial_statistics["var"] + 1e-8) + initial_statistics["mean"]).argmax()
        ],
        env,
        gamma=0.9,
    )
    assert result.value == pytest.approx(0.6561)
    np.testing.assert_equal(vars(env.obs_rms), initial_statistics)
    assert env.update_running_mean


class RareNoiseWrapper(gym.ObservationWrapper):
    def observation(self, state):
        return 0 if self.np_random.random() < 1e-9 else state


def make_call_counting_env():
    counter = itertools.count()
    return make_transformed_env(lambda state: np.float32([state, next(counter) > 1500]), Box(0, 99, (2,)))


def make_noisy_env():
    rng = np.random.default_rng(0)
    return make_transformed_env(lambda state: state + rng.normal(size=1))


def make_last_action_env():
    inner_env = gym.make("FrozenLake-v1")
    return make_transformed_env(
        lambda state: np.float32([state, inner_env.unwrapped.lastaction or 0]), Box(0, 99, (2,)), inner_env
    )


@pytest.mark.parametrize(
    ("make_env", "reason"),
    [
        (lambda: wrappers.TimeAwareObservation(make_grid()), "TimeAwareObservation may change"),
        (lambda: wrappers.DelayObservation(make_grid(), 1), "DelayObservation may change"),
        (lambda: wrappers.FrameStackObservation(make_grid(), 2), "FrameStackObservation may change"),
        *(
            (make_env, "stochastic or history-dependent")
            for make_env in (
                lambda: RareNoiseWrapper(make_grid()),
                make_call_counting_env,
                make_noisy_env,
                make_last_action_env,
            )
        ),
    ],
)
def test_stochastic_or_stateful_observations_are_rejected(make_env, reason):
    with pytest.raises(agents.NoModelError, match=reason):
        agents.score(lambda observation: 0, make_env(), gamma=0.9)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: wrap_one_hot(make_grid()),
        lambda: make_transformed_env(lambda s: np.float32(divmod(s, 4)), Box(0, 4, (2,))),
    ],
)
def test_tables_are_indexed_by_state_for_non_integer_observations(make_env, book):
    np.testing.assert_array_equal(agents.exact_values(make_env(), gamma=0.9), agents.exact_values(book, gamma=0.9))
    np.testing.assert_array_equal(agents.value_iteration(make_env(), gamma=0.9).V, OPTIMAL_SOLUTION.V)


def test_policy_function_receives_wrapped_observations():
    V = agents.exact_values(
        wrap_one_hot(make_grid()), gamma=0.9, policy=lambda observation: OPTIMAL_ACTIONS[observation.argmax()]
    )
    np.testing.assert_allclose(V, OPTIMAL_SOLUTION.V)


@pytest.mark.parametrize("reindex", [lambda s: 11 - s, lambda s: 2 * s + 1])
def test_tables_are_indexed_by_observation_for_reindexed_states(reindex):
    env = make_transformed_env(reindex, Discrete(24))
    solution = agents.value_iteration(env, gamma=0.9)
    np.testing.assert_allclose(solution.V[reindex(np.arange(12))], OPTIMAL_SOLUTION.V)
    assert solution.start_value == agents.score(solution, env, gamma=0.9).value == pytest.approx(0.6561)
    errors = agents.compare(env, {"td": agents.TdAgent}, gamma=0.9, runs=2, episodes=9, seed=0).errors["td"]
    expected_errors = agents.compare(make_grid(), {"td": agents.TdAgent}, gamma=0.9, runs=2, episodes=9, seed=0).errors[
        "td"
    ]
    np.testing.assert_allclose(errors, expected_errors)


def test_aliased_states_support_score_but_not_exact_values():
    env = make_transformed_env(lambda state: 0, Discrete(1), make_grid("S.G"))
    with pytest.raises(agents.NoModelError, match="same observation"):
        agents.exact_values(env, gamma=0.5)
    assert [agents.score([action], env, gamma=0.5).value for action in (LEFT, RIGHT)] == [0, 0.5]


def test_wrapper_may_omit_unreachable_states():
    env = make_transformed_env({0: 1, 1: 0, 2: 2}.__getitem__, Discrete(3), make_grid("S.G#."))
    assert agents.value_iteration(env, gamma=0.5).V.tolist() == [1, 0.5, 0]


def test_wrapper_reading_nonstandard_state_attribute_is_rejected():
    class TwoStateEnv(gym.Env):
        observation_space = Discrete(2)
        action_space = Discrete(1)
        P = {0: {0: [(1, 1, 1, False)]}, 1: {0: [(1, 0, 0, False)]}}  # noqa: RUF012
        initial_state_distrib = (1, 0)

        def reset(self, seed=None):
            self.position = 0
            return self.position, {}

        def step(self, action):
            self.position = 1 - self.position
            return self.position, self.position, False, False, {}

    (inner_env := TwoStateEnv()).reset()
    with pytest.raises(agents.NoModelError, match="stochastic or history-dependent"):
        agents.score(
            lambda observation: 0,
            make_transformed_env(lambda _: np.float32([inner_env.position]), env=inner_env),
            gamma=0.5,
        )


def test_observing_states_does_not_render_in_human_mode(monkeypatch):
    env = wrap_one_hot(make_grid(render_mode="human"))
    monkeypatch.setattr("gridworld_gym.rendering.renderer.Renderer.render", None)
    assert agents.score(
        lambda observation: OPTIMAL_ACTIONS[observation.argmax()], env, gamma=0.9
    ).value == pytest.approx(0.6561)
    assert env.render_mode == "human"
