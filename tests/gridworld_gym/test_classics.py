"""Compares the classic problems with independently computed reference values."""

import collections

import gymnasium as gym
import numpy as np
import pytest

import agents
from gridworld_gym import lab
from gridworld_gym.cli import main
from gridworld_gym.rendering.drawing import Line, Text


def make_classic(name, **options):
    return gym.make(f"gridworld_gym/{name}-v0", **options)


def get_values_by_name(env, values, *names):
    return [values[env.unwrapped.state_names.index(name)] for name in names]


def test_student_values_match_reference():
    env = make_classic("Student")
    assert agents.exact_values(env, gamma=1)[:4] == pytest.approx([-1.3077, 2.6923, 7.3846, -2.3077], abs=5e-5)
    assert pytest.approx([6, 8, 10, 6, 0]) == agents.value_iteration(env, gamma=1).V


def test_gambler_values_match_closed_form():
    env = make_classic("Gambler")
    assert (env.unwrapped.state_names, env.unwrapped.action_names) == (tuple(range(101)), tuple(range(1, 51)))
    assert agents.value_iteration(env, gamma=1).V[[25, 50, 75]] == pytest.approx([0.16, 0.4, 0.64])
    unit_stake_values = agents.exact_values(
        make_classic("Gambler", heads=0.55), gamma=1, policy=dict.fromkeys(range(1, 100), 1)
    )
    # The gambler's ruin formula.
    assert unit_stake_values[10] == pytest.approx((1 - (9 / 11) ** 10) / (1 - (9 / 11) ** 100))


def test_car_rental_values_and_action_mask_match_reference():
    env = make_classic("CarRental")
    for solve in (agents.value_iteration, agents.policy_iteration):
        V = solve(env, gamma=0.9).V
        assert get_values_by_name(env, V, (0, 0), (10, 10), (20, 20)) == pytest.approx(
            [421.4141, 574.9483, 636.9896], abs=5e-5
        )
    [action_mask] = get_values_by_name(env, env.unwrapped.legal, (2, 1))
    assert np.compress(action_mask, env.unwrapped.action_names).tolist() == [-1, 0, 1, 2]


def test_blackjack_values_match_reference():
    env = make_classic("Blackjack")
    stick_on_20 = {hand: int(hand[0] < 20) for hand in env.unwrapped.state_names}
    V = agents.exact_values(env, gamma=1, policy=stick_on_20)
    result = agents.score(stick_on_20, env, gamma=1)
    actual = [*get_values_by_name(env, V, (13, 2, 1)), result.value, result.optimal_value]
    assert actual == pytest.approx([-0.277204, -0.353554, -0.046556], abs=5e-7)


def test_blackjack_initial_distribution_matches_gymnasium():
    env = make_classic("Blackjack").unwrapped
    reference_env = gym.make("Blackjack-v1", sab=False)
    n_episodes = 20_000
    reference_env.reset(seed=0)
    counts = collections.Counter(reference_env.reset()[0] for _ in range(n_episodes))
    expected = n_episodes * env.initial_state_distrib
    assert counts.keys() <= set(env.state_names)
    assert (abs([counts[name] for name in env.state_names] - expected) <= 5 * np.sqrt(expected)).all()


def test_river_swim_values_match_reference():
    env = make_classic("RiverSwim")
    result = agents.score(None, env, gamma=1, horizon=env.spec.max_episode_steps)
    assert (result.optimal_value, result.value) == pytest.approx((3.397264, 0.043789), abs=5e-7)
    assert make_classic("RiverSwim", length=9).observation_space.n == 9


@pytest.mark.parametrize("size", [1, 4, 10])
def test_deep_sea_values_match_closed_form(size):
    result = agents.score(None, make_classic("DeepSea", size=size), gamma=1)
    assert (result.optimal_value, result.value) == pytest.approx((0.99, 0.5**size - 0.005))


def test_prediction_problems_match_reference_values_and_features():
    run_random_walk_experiment, boyan, baird = map(make_classic, ["RandomWalk1000", "BoyanChain", "Baird"])
    assert (run_random_walk_experiment.observation_space.n, run_random_walk_experiment.reset()[0]) == (1000, 499)
    assert agents.exact_values(run_random_walk_experiment, gamma=1)[0] == pytest.approx(-0.921960, abs=5e-7)
    assert agents.exact_values(boyan, gamma=1) == pytest.approx(boyan.unwrapped.features @ [-24, -16, -8, 0])
    assert (baird.unwrapped.features @ [1, 1, 1, 1, 1, 1, 10, 1]).tolist() == [3] * 6 + [12]


@pytest.mark.parametrize(("name", "options"), [("Gambler", {"heads": 2}), ("RiverSwim", {"length": 1})])
def test_invalid_option_raises(name, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_classic(name, **options)


@pytest.mark.parametrize("command", ["solve", "evaluate", "train"])
def test_commands_print_state_and_action_names(command, capsys, tmp_path):
    assert main([command, "gridworld_gym/Student-v0", "--out", str(tmp_path / "student.png")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip().startswith(("C", "FB"))]
    assert [row[0] for row in rows] == ["C1", "C2", "C3", "FB"]
    assert command == "evaluate" or [row[-1] for row in rows] == ["study", "study", "study", "quit"]


def find_marks(picture, cls):
    return [mark for mark, _, _ in picture._drawing.iter_positioned_marks() if isinstance(mark, cls)]


def test_picture_plots_numeric_states_as_line_and_tuple_states_on_named_axes():
    [line] = find_marks(lab.picture(make_classic("BoyanChain"), {s: -2 * s for s in range(13)}), Line)
    dx, dy = np.diff(line.points, axis=0).T
    assert (len(line.points), np.ptp(dx) <= 1, np.ptp(dy) <= 1, dy.min() > 0) == (12, True, True, True)
    texts = {mark.text for mark in find_marks(lab.picture(make_classic("Blackjack"), {(13, 2, 1): 0.25}), Text)}
    assert {"sum", "card", "ace = 0", "ace = 1", "0.25", "21"} <= texts
    assert "22" not in texts
