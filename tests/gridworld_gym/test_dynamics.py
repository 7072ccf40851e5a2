from collections import Counter
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from helpers import DOWN, LEFT, RIGHT, UP, generate_worlds, make_grid, make_grid_without_warnings
from hypothesis import given
from hypothesis import strategies as st

import agents
from gridworld_gym.cli import main


def get_outcomes(layout, cell, action, **fields):
    """Return {(next cell, reward, terminated): probability} for `action` in `cell`."""
    env = make_grid_without_warnings(layout.split(), actions=[action], start="anywhere", **fields).unwrapped
    return {
        (env.to_cell(next_state), reward, terminated): pytest.approx(p)
        for p, next_state, reward, terminated in env.P[env.to_state(*cell)][0]
    }


def make_leave_cell_fields(**effect):
    return {"cells": {"A": {"on": "leave", **effect}}}


@pytest.mark.parametrize(
    ("layout", "cell", "action", "fields", "expected"),
    [
        # Reward precedence: the on="leave" cell, bump_reward, the entered cell, step_reward.
        ("AX", (0, 0), "up", make_leave_cell_fields(reward=5) | {"bump_reward": -3}, ((0, 0), 5, False)),
        ("AG", (0, 0), "right", make_leave_cell_fields(reward=5), ((0, 1), 5, True)),
        (".X", (0, 1), "right", {"bump_reward": 0}, ((0, 1), 0, False)),
        (".X", (0, 1), "right", {}, ((0, 1), -1, False)),
        (".X", (0, 1), "stay", {"bump_reward": -3}, ((0, 1), -1, False)),
        (".#", (0, 0), "right", {"bump_reward": -3, "step_reward": 2}, ((0, 0), -3, False)),
        (".H", (0, 0), "right", {"step_reward": 2}, ((0, 1), 0, True)),
        (".G", (0, 0), "right", {"step_reward": 2, "cells": {"G": {"terminal": True}}}, ((0, 1), 2, True)),
        # An on="leave" cell has no effect on entry, and ignores slip, wind and bump_reward.
        (".A", (0, 0), "right", make_leave_cell_fields(reward=5, terminal=True), ((0, 1), 0, False)),
        (
            ".. A.",
            (1, 0),
            "right",
            make_leave_cell_fields(reward=5) | {"slip": 0.5, "wind": [1, 1]},
            ((1, 1), 5, False),
        ),
        ("A.X", (0, 0), "left", make_leave_cell_fields(teleport=[0, 2]) | {"bump_reward": -3}, ((0, 2), 0, False)),
        # A teleport's target has no effect.
        (".AG", (0, 0), "right", {"cells": {"A": {"teleport": [0, 2]}}}, ((0, 2), 0, False)),
        # Each axis is clipped once, after move and wind are added.
        (".. ..", (0, 0), "up-right", {"bump_reward": -3}, ((0, 1), 0, False)),
        (". . .", (2, 0), "down", {"wind": [1], "bump_reward": -3}, ((2, 0), 0, False)),
        (". . .", (2, 0), "down", {"wind": [2]}, ((1, 0), 0, False)),
        (".. .. ..", (2, 0), "right", {"wind": [1, 2]}, ((1, 1), 0, False)),
        # Wind stops at a wall, and does not stop at an intermediate terminal cell.
        (". # . .", (3, 0), "stay", {"wind": [3]}, ((2, 0), 0, False)),
        (". . # .", (0, 0), "stay", {"wind": [-3]}, ((1, 0), 0, False)),
        (". H .", (2, 0), "stay", {"wind": [2]}, ((0, 0), 0, False)),
        (".. .#", (1, 0), "right", {"wind": [1, 1]}, ((1, 0), 0, False)),
        ("...", (0, 1), "stay", {"slip": 1}, ((0, 1), 0, False)),
    ],
)
def test_deterministic_step_follows_transition_rules(layout, cell, action, fields, expected):
    assert get_outcomes(layout, cell, action, **fields) == {expected: 1}


def test_slip_splits_probability_between_perpendicular_directions(book):
    P = make_grid(slip=0.2).unwrapped.P
    assert {next_state: p for p, next_state, _, _ in P[8][DOWN]} == pytest.approx({8: 0.9, 9: 0.1})
    assert {next_state: p for p, next_state, _, _ in P[8][LEFT]} == pytest.approx({8: 0.9, 4: 0.1})
    assert P[3][UP] == book.unwrapped.P[3][RIGHT] == [(1.0, 3, 0.0, True)]
    expected = {((0, 2), 0, False): 0.8, ((0, 0), 0, False): 0.1, ((2, 2), 0, False): 0.1}
    assert get_outcomes("... ... ...", (1, 1), "up-right", slip=0.2) == expected


def test_gusts_apply_only_in_columns_with_wind():
    fields = {"wind": [1, 0], "gusts": True}
    assert get_outcomes(".. .. ..", (2, 0), "right", **fields) == {((row, 1), 0, False): 1 / 3 for row in range(3)}
    assert get_outcomes(".. .. ..", (2, 1), "left", **fields) == {((2, 0), 0, False): 1}


def test_cliff_cell_teleports_to_start_with_negative_reward():
    env = make_grid("cliff")
    env.reset()
    assert env.step(RIGHT)[:3] == (36, -100, False)


def merge_outcomes(transitions):
    probabilities = Counter()
    for p, *outcome in transitions:
        probabilities[tuple(outcome)] += p
    return dict(probabilities)


@pytest.mark.parametrize(
    ("preset", "name", "actions"),
    [
        ("frozen-lake", "FrozenLake-v1", range(4)),
        ("frozen-lake-8x8", "FrozenLake8x8-v1", range(4)),
        ("cliff", "CliffWalking-v1", [UP, RIGHT, DOWN, LEFT]),
    ],
)
def test_transitions_match_gymnasium(preset, name, actions):
    env = make_grid(preset).unwrapped
    reference_env = gym.make(name).unwrapped
    np.testing.assert_array_equal(env.initial_state_distrib, reference_env.initial_state_distrib)
    # The agent never acts from the cliff or its goal, which are states 37 to 47.
    for state in range(37) if preset == "cliff" else reference_env.P:
        for reference_action, action in enumerate(actions):
            assert merge_outcomes(env.P[state][action]) == pytest.approx(
                merge_outcomes(reference_env.P[state][reference_action])
            )


def test_value_iteration_on_p_matches_gymnasium_frozen_lake():
    def run_value_iteration(P):
        V = np.zeros(len(P))
        for _ in range(100):
            for s in P:
                V[s] = max(
                    sum(p * (r + 0.9 * V[next_state]) for p, next_state, r, _ in outcomes) for outcomes in P[s].values()
                )
        return V

    assert run_value_iteration(make_grid("frozen-lake").unwrapped.P) == pytest.approx(
        run_value_iteration(gym.make("FrozenLake-v1").unwrapped.P)
    )


@given(generate_worlds())
def test_rows_of_p_sum_to_one_and_avoid_walls(world):
    for state, actions in make_grid_without_warnings(world).unwrapped.P.items():
        for transitions in actions.values():
            assert sum(p for p, *_ in transitions) == pytest.approx(1, abs=1e-12)
            if world.live.flat[state]:
                assert all(p > 0 and not world.walls.flat[next_state] for p, next_state, *_ in transitions)
            else:
                assert transitions == [(1.0, state, 0.0, True)]


@given(generate_worlds(), st.data())
def test_sampled_steps_follow_p(world, data):
    env = make_grid_without_warnings(world).unwrapped
    n_samples = 600
    state = data.draw(st.sampled_from(np.flatnonzero(world.live).tolist()))
    action = data.draw(st.integers(0, len(world.actions) - 1))
    env.reset(seed=0)
    counts = Counter()
    for _ in range(n_samples):
        env.reset(options={"start": env.to_cell(state)})
        counts[env.step(action)[:3]] += 1
    expected = merge_outcomes(env.P[state][action])
    assert counts.keys() <= expected.keys()
    for outcome, p in expected.items():
        assert abs(counts[outcome] - n_samples * p) <= 5 * np.sqrt(n_samples * p * (1 - p))


def test_initial_states_are_uniform():
    env = make_grid("corners")
    env.reset(seed=0)
    counts = np.bincount([env.reset()[0] for _ in range(14_000)], minlength=16)
    assert counts[0] == counts[15] == 0
    assert abs(counts[1:15] - 1000).max() < 5 * np.sqrt(1000)


@given(generate_worlds())
def test_mirrored_map_has_mirrored_values(world):
    def mirror_cell(cell):
        return replace(cell, teleport=cell.teleport and (cell.teleport[0], world.width - 1 - cell.teleport[1]))

    mirrored = replace(
        world,
        layout=[row[::-1] for row in world.layout],
        cells={symbol: mirror_cell(cell) for symbol, cell in world.cells.items()},
        actions=[name.replace("left", "*").replace("right", "left").replace("*", "right") for name in world.actions],
        wind=world.wind and world.wind[::-1],
    )
    V, mirrored_V = (
        agents.exact_values(make_grid_without_warnings(variant), gamma=0.9).reshape(variant.shape)
        for variant in (world, mirrored)
    )
    np.testing.assert_allclose(V, mirrored_V[:, ::-1], atol=1e-12)


def test_unreachable_goal_warns():
    with pytest.warns(UserWarning, match="goal of this world is unreachable"):
        make_grid(["S.H.G"])


def test_noise_samples_other_actions_uniformly():
    P = make_grid(["...", ".S.", "..."], noise=0.3, actions=["up", "down", "stay", "up-left"]).unwrapped.P
    assert {next_state: p for p, next_state, _, _ in P[4][1]} == pytest.approx({7: 0.7, 1: 0.1, 4: 0.1, 0: 0.1})


def test_reward_noise_changes_rewards_but_not_values():
    env = make_grid("S.G", reward_noise=0.3, slip=0.2)
    assert merge_outcomes(env.unwrapped.P[1][RIGHT]) == pytest.approx(
        {(2, 1.3, True): 0.4, (2, 0.7, True): 0.4, (1, 0.3, False): 0.1, (1, -0.3, False): 0.1}
    )
    for gamma in (0.9, 1):
        noisy, noiseless = (
            agents.value_iteration(variant, gamma=gamma) for variant in (env, make_grid("S.G", slip=0.2))
        )
        np.testing.assert_allclose(noisy.Q, noiseless.Q)
        np.testing.assert_array_equal(noisy.pi, noiseless.pi)


@pytest.mark.parametrize(("action", "forward", "left", "right", "back"), [(0, 1, 3, 5, 7), (3, 5, 1, 7, 3)])
def test_slip_directions_are_relative_to_intended_direction(action, forward, left, right, back):
    env = make_grid(["...", ".S.", "..."], slip={"Left": 0.1, "right": 0.2, "back": 0.05, "stay": 0.25})
    probabilities = {next_state: p for p, next_state, *_ in env.unwrapped.P[4][action]}
    assert probabilities == pytest.approx({forward: 0.4, left: 0.1, right: 0.2, back: 0.05, 4: 0.25})


def test_687_gridworld_value_matches_in_python_toml_and_cli(tmp_path, capsys):
    rows = ["S....", ".....", "..#..", "..#..", "..W.G"]
    slip = {"left": 0.05, "right": 0.05, "back": 0, "stay": 0.1}
    env = make_grid(rows, slip=slip, cells={"W": {"reward": -10}, "G": {"reward": 10}})
    assert agents.value_iteration(env, gamma=0.9).start_value == pytest.approx(4.018690, abs=1e-6)
    base_toml = f"layout = {rows}\ncells = {{ W = {{ reward = -10 }}, G = {{ reward = 10 }} }}\n"
    (tmp_path / "base.toml").write_text(base_toml)
    (tmp_path / "with_slip.toml").write_text(base_toml + "[slip]\nleft = 0.05\nright = 0.05\nstay = 0.1")
    for name, *settings in [
        ["with_slip"],
        ["base", "slip.left=0.05", "slip.right=.05", "slip.stay=0.1"],
        ["base", "slip={left=0.05, right=0.05, stay=0.1}"],
    ]:
        assert main(["solve", str(tmp_path / f"{name}.toml"), *(f"--set={setting}" for setting in settings)]) == 0
        assert "4.01869 at the start" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"lfet": 0.1}, "Did you mean 'left'"),
        ({"left": 0.6, "stay": 0.6}, "sum to at most 1, got 1.2"),
        ({"back": -1}, "slip.back"),
    ],
)
def test_invalid_slip_raises(slip, message):
    with pytest.raises(ValueError, match=message):
        make_grid(slip=slip)
