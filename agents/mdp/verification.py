"""Verifies the model of an env that does not declare `follows_model`, against a seeded rollout."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from copy import deepcopy
from functools import cache
from io import StringIO
from types import BuiltinMethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..utils.seeding import seed_global_generators
from .introspection import WrapperStack
from .model import Model
from .observations import swap_in_attribute_copies
from .spaces import SpaceIndexer

ROLLOUT_STEPS = 1_000
CONFIRMATION_STEPS = 50_000  # Taken only if the first rollout suggests that the mean rewards differ.
MAX_EPISODE_STEPS = 200  # Resets a non-terminating env, so that its initial states are sampled too.
MIN_REWARD_SAMPLES = 1_000  # Fewer samples could miss a rare, large reward.
SUSPICIOUS_Z_SCORE = 3
REJECTION_Z_SCORE = 6
REWARD_RTOL = 1e-5  # Allows for float32 rewards.
FALSE_POSITIVE_RATE = 1e-9

TERMINATED = -1  # Replaces the next state of a terminating transition, which affects no value.


class SampledStep(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    terminated: bool
    is_first: bool


def verify_model(model: Model, stack: WrapperStack) -> None:
    """Raise ValueError if the steps of `stack.env` contradict `model`. The env and the global generators do not change.

    A model may list only the mean of a random reward, so rewards are compared by their means.
    """
    if not all(
        _can_isolate(value) for layer in stack.layers for name, value in vars(layer).items() if name not in ("env", "P")
    ):
        return
    steps = _sample_steps(model, stack, ROLLOUT_STEPS)
    _verify_transitions(model, steps)
    if _find_reward_mismatch(model, steps, SUSPICIOUS_Z_SCORE, min_samples=1):
        steps = _sample_steps(model, stack, CONFIRMATION_STEPS)
        if mismatch := _find_reward_mismatch(model, steps, REJECTION_Z_SCORE, MIN_REWARD_SAMPLES):
            raise ValueError(mismatch)


def _can_isolate(attribute: object) -> bool:
    """Return whether a deep copy of `attribute` is independent of it, unlike that of a file or of ``list.append``."""
    if isinstance(attribute, BuiltinMethodType):
        return isinstance(attribute.__self__, ModuleType)
    try:
        deepcopy(attribute)
    except Exception:  # A custom `__deepcopy__` or `__reduce__` can raise any exception.
        return False
    return True


def _sample_steps(model: Model, stack: WrapperStack, step_count: int) -> list[SampledStep]:
    """Return up to `step_count` random steps. An env that provides only a model cannot be stepped, and gives none."""
    steps = []
    with (
        swap_in_attribute_copies(stack.layers),
        seed_global_generators(0),
        redirect_stdout(StringIO()),
        suppress(Exception),
    ):
        for step in _iterate_steps(model, stack.env, step_count):
            steps.append(step)
    return steps


def _iterate_steps(model: Model, env: Any, step_count: int) -> Iterator[SampledStep]:
    states = SpaceIndexer(env.observation_space)
    actions = SpaceIndexer(env.action_space)
    action_masks = model.layout.get_action_masks()
    state = states.index(env.reset(seed=0)[0])
    length = 0
    for u in np.random.default_rng(1).random(step_count).tolist():
        legal_actions = action_masks[state].nonzero()[0]
        action = int(legal_actions[int(u * len(legal_actions))])
        observation, reward, terminated, truncated, _ = env.step(actions.value(action))
        next_state = states.index(observation)
        if not truncated:  # Some envs also set `terminated` at their step limit, which is not part of the model.
            yield SampledStep(state, action, float(reward), next_state, bool(terminated), is_first=length == 0)
        state = next_state
        length += 1
        if terminated or truncated or length == MAX_EPISODE_STEPS:
            state = states.index(env.reset()[0])
            length = 0


def _verify_transitions(model: Model, steps: list[SampledStep]) -> None:
    # Entering a state that only loops with zero reward is equivalent to terminating.
    is_loop = (model.next_state == np.arange(model.n_states)[:, None, None]) & (model.reward == 0)
    is_sink = (is_loop | (model.probability == 0)).all(axis=(1, 2))

    @cache
    def get_distribution(state: int, action: int) -> dict[int, float]:
        next_states = model.next_state[state, action]
        outcomes = np.where(model.terminated[state, action] | is_sink[next_states], TERMINATED, next_states)
        distribution = defaultdict[int, float](float)
        for outcome, probability in zip(outcomes.tolist(), model.probability[state, action].tolist(), strict=True):
            distribution[outcome] += probability
        return distribution

    modal_count = 0
    expected_modal_count = 0.0
    for step in steps:
        if step.is_first and model.start_probability is not None and model.start_probability[step.state] == 0:
            raise ValueError(f"reset returned state {step.state}, whose initial probability is 0")
        distribution = get_distribution(step.state, step.action)
        outcome = TERMINATED if step.terminated or is_sink[step.next_state] else step.next_state
        if not distribution.get(outcome):
            raise ValueError(
                f"in state {step.state}, step({step.action}) returned next state {step.next_state} and "
                f"terminated={step.terminated}, which has probability 0 in the model"
            )
        mode = max(distribution, key=distribution.__getitem__)
        modal_count += outcome == mode
        expected_modal_count += distribution[mode]
    # The Azuma-Hoeffding inequality bounds the deviation of that count.
    if abs(modal_count - expected_modal_count) > math.sqrt(len(steps) / 2 * math.log(2 / FALSE_POSITIVE_RATE)):
        raise ValueError(
            f"step returned the model's most probable next state in {modal_count:,} of {len(steps):,} steps, "
            f"expected {expected_modal_count:,.0f}"
        )


def _find_reward_mismatch(model: Model, steps: list[SampledStep], z_score: float, min_samples: int) -> str | None:
    """Compare sampled and expected mean rewards, pooling the state-action pairs that have the same expected reward."""
    groups = defaultdict[float, list[SampledStep]](list)
    for step in steps:
        groups[model.expected_reward[step.state, step.action]].append(step)
    model_variance = model.compute_expectation((model.reward - model.expected_reward[:, :, None]) ** 2)
    for expected, group in groups.items():
        if len(group) >= min_samples:
            rewards = np.array([step.reward for step in group])
            variance = max(rewards.var(), *(model_variance[step.state, step.action] for step in group))
            tolerance = z_score * math.sqrt(variance / len(group)) + REWARD_RTOL * np.abs(rewards).max()
            if abs(rewards.mean() - expected) > tolerance:
                return (
                    f"where the model's expected reward is {expected:.6g}, as for state {group[0].state} and action "
                    f"{group[0].action}, step returned a mean reward of {rewards.mean():.6g} in {len(group):,} steps"
                )
    return None
