import numpy as np
import pytest
from helpers import generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given

from agents import exact_values, target_variance


@pytest.mark.parametrize(("n", "expected"), [(1, 0.003732), (4, 0.019699), (None, 0.127907), (10**9, 0.127907)])
def test_target_variance_matches_known_values_on_default_grid(book, n, expected):
    assert target_variance(book, gamma=0.9, n=n)[8] == pytest.approx(expected, abs=5e-7)


def test_target_variance_matches_worked_examples():
    # The return is 1 with probability V, and 0 otherwise.
    variance = target_variance(make_grid("random-walk"), gamma=1)
    assert variance[1:6] == pytest.approx([k / 6 * (1 - k / 6) for k in range(1, 6)])
    noisy_env = make_grid("S.G", actions=["right"], reward_noise=2)
    assert [target_variance(noisy_env, gamma=0.5, n=n)[0] for n in (1, None)] == [4, 4 + 0.25 * 4]
    assert target_variance(make_grid("SG#.", step_reward=-1), gamma=1)[3] == np.inf


@given(generate_worlds())
def test_two_step_variance_matches_trajectory_enumeration(world):
    env = make_grid_without_warnings(world)
    P = env.unwrapped.P
    V = exact_values(env, gamma=0.5)

    def enumerate_targets(state, n):
        for p, next_state, reward, terminated in (outcome for outcomes in P[state].values() for outcome in outcomes):
            for q, next_target in (
                [(1, 0)] if terminated else [(1, V[next_state])] if n == 1 else enumerate_targets(next_state, n - 1)
            ):
                yield p * q / len(world.actions), reward + 0.5 * next_target

    expected = [sum(p * (target - V[s]) ** 2 for p, target in enumerate_targets(s, 2)) for s in P]
    np.testing.assert_allclose(target_variance(env, gamma=0.5, n=2), expected, atol=1e-12)
