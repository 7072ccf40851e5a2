"""Code written for Gymnasium's FrozenLake runs on the preset after only the env id is changed."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pygame
import pytest

from gridworld_gym import WorldError

ENV_ID = "gridworld_gym/FrozenLake-v0"


def merge_outcomes(transitions):
    probabilities = Counter()
    for p, *outcome in transitions:
        probabilities[tuple(outcome)] += p
    return dict(+probabilities)


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"is_slippery": False},
        {"is_slippery": 0},
        {"is_slippery": True, "map_name": "8x8"},
        {"desc": ["SFH", "FSG"], "map_name": "8x8"},
        {"desc": np.asarray(["SFH", "FFG"], dtype="c"), "is_slippery": False},
        {"desc": None, "map_name": "4x4"},
        {"success_rate": 0.8},
        {"success_rate": 0.8, "is_slippery": False},
        {"reward_schedule": (10, -5, -1)},
    ],
)
def test_model_and_attributes_match_gymnasium_for_same_kwargs(kwargs):
    env, reference_env = (gym.make(name, **kwargs).unwrapped for name in (ENV_ID, "FrozenLake-v1"))
    for state, actions in reference_env.P.items():
        for action, transitions in actions.items():
            assert merge_outcomes(env.P[state][action]) == pytest.approx(merge_outcomes(transitions))
    for name in ("desc", "nrow", "ncol", "initial_state_distrib"):
        np.testing.assert_array_equal(getattr(env, name), getattr(reference_env, name), strict=True)
    assert (env.nS, env.nA, env.shape) == (len(reference_env.P), 4, reference_env.desc.shape)
    assert gym.make_vec(ENV_ID, 2, **kwargs).world == env.world


def test_map_name_none_generates_random_map():
    assert gym.make(ENV_ID, map_name=None).unwrapped.shape == (8, 8)


def test_unknown_keyword_raises_type_error_expected_by_torchrl():
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'") as exc_info:
        gym.make("GridWorld-v0", frameskip=1)
    assert isinstance(exc_info.value, WorldError)


def test_gymnasium_play_maps_arrow_keys_to_actions(monkeypatch):
    monkeypatch.setattr("matplotlib.use", lambda backend: None)  # Importing play would select the Tk backend.
    from gymnasium.utils.play import play

    def record_state(state, next_state, *_):
        visited_states.append(next_state)

    visited_states = []
    keys = [pygame.K_DOWN, pygame.K_DOWN, pygame.K_RIGHT]
    event_batches = [
        [pygame.Event(event_type, key=key)] for key in keys for event_type in (pygame.KEYDOWN, pygame.KEYUP)
    ]
    monkeypatch.setattr(
        pygame.event, "get", lambda: event_batches.pop(0) if event_batches else [pygame.Event(pygame.QUIT)]
    )
    play(
        gym.make(ENV_ID, is_slippery=False, render_mode="rgb_array"),
        fps=1000,
        callback=record_state,
        wait_on_player=True,
    )
    assert visited_states == [4, 8, 9]
