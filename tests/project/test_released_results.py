"""Check that seeded episodes and seeded training are bit-identical to version 0.1.0."""

import hashlib

import numpy as np
import pytest
from helpers import ALL_AGENTS, make_grid

import agents

DIGESTS = {
    "td": "d3269604ad845e0f",
    "td 1/N": "3dddba70f8348f5b",
    "mc": "19238dcdf5479a21",
    "mc first": "c6c9b82cff8419a4",
    "n-step": "bfad6c4a41e3386a",
    "lambda": "1b099ab5affd68b0",
    "sarsa": "6d86a3085407da66",
    "expected": "68262eca6eaf1354",
    "q": "4c830552384d738b",
    "double": "14784fa1ef8e2d68",
    "mc control": "3e1f3df9694a1793",
    "dyna": "bf817c96a4c5f0cb",
}


def compute_training_digest(name, **options):
    digest = hashlib.sha256()
    for env in (make_grid(max_episode_steps=20), make_grid("windy", gusts=True, slip=0.1, start="anywhere")):
        for agent_options in ({}, {"alpha": None}) if name != "expected" else ({},):
            agent = ALL_AGENTS[name](env, gamma=0.9, **agent_options)
            history = agents.train(agent, env, steps=3000, seed=5, **options)
            for array in (getattr(agent, "Q", agent.V), history.returns, history.lengths):
                digest.update(np.asarray(array, "<f8").tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS)
def test_training_digest_matches_release(name):
    assert compute_training_digest(name, compiled=False) == DIGESTS[name]
