"""Supports Stable-Baselines3 without importing it: unwraps a `VecEnv`, and reads a model's action probabilities."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..utils.types import Bools, Env, Floats
from .model import NoModelError
from .policies import predict_action

# `predict` transposes images itself, and the other wrappers only record or validate.
_PASSTHROUGH_WRAPPERS = {"VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage"}


def unwrap_vec_env(env: Any) -> tuple[Any, Any]:
    """Return the Gymnasium env inside a `VecEnv`, and its `VecNormalize` or None. Any other env is returned as is."""
    normalizer = None
    while not isinstance(env, gym.Env) and hasattr(env, "env_method"):
        name = type(env).__name__
        if name == "VecNormalize":
            normalizer = env
            env = env.venv
        elif name in _PASSTHROUGH_WRAPPERS:
            env = env.venv
        elif name == "DummyVecEnv":
            if len({_serialize_spec(sub_env.spec) for sub_env in env.envs}) > 1:
                raise NoModelError(
                    "env is a VecEnv whose sub-environments have different specs. Pass one of them instead."
                )
            env = env.envs[0]
        else:
            raise NoModelError(f"The model cannot be extracted through a {name}. Pass the Gymnasium env that it wraps.")
    return env, normalizer


def _serialize_spec(spec: EnvSpec | None) -> tuple[object, ...]:
    """Return the repr of `spec` and its arguments' array data, which a repr abbreviates or omits."""
    pending = list(spec.kwargs.values()) if spec else []
    array_data = []
    while pending:
        value = pending.pop()
        if hasattr(value, "tocoo"):
            matrix = value.tocoo()
            pending += [matrix.data, *matrix.coords]
        elif isinstance(value, np.ndarray) and value.dtype != object:
            array_data.append(value.tobytes())
        elif isinstance(value, list | tuple | np.ndarray):
            pending.extend(value)
    return repr(spec), *array_data


def get_normalizer(policy: object) -> Any:
    """Return the `VecNormalize` that `policy` was trained with, or None."""
    return getattr(policy, "get_vec_normalize_env", lambda: None)()


def normalize_observations(env: Env, normalizer: Any) -> Env:
    """Wrap `env` so that `normalizer` is applied to its observations. The running statistics do not change."""
    if normalizer is None or not normalizer.norm_obs:
        return env
    # Use a lambda: `open_observation_function` would deep-copy a bound method's instance, and so the whole VecEnv.
    return gym.wrappers.TransformObservation(
        env, lambda observation: normalizer.normalize_obs(observation), env.observation_space
    )


class StochasticPolicy:
    """The exploration policy of a Stable-Baselines3 model. A model passed directly is treated as its greedy policy.

    For PPO and A2C it is the actor's distribution. For DQN it is ε-greedy, with the model's current ε.

    Args:
        model: a model such as PPO, A2C or DQN.

    Raises:
        ValueError: if `model` has neither ``policy.get_distribution`` nor `exploration_rate`.
    """

    def __init__(self, model: Any) -> None:
        if not (hasattr(getattr(model, "policy", None), "get_distribution") or hasattr(model, "exploration_rate")):
            raise ValueError(f"model must be a model such as PPO, A2C or DQN, got {type(model).__name__}.")
        self.exploration_model = model

    def __call__(self, observation: Any, **masks: Bools) -> Floats:
        """Return the action probabilities for one observation.

        Args:
            observation: an observation of the env that the model was trained on.
            **masks: `action_masks`, for a model that accepts it, such as `MaskablePPO`.

        Returns:
            The probability of each action.

        Raises:
            ValueError: if the model is recurrent.
        """
        model = self.exploration_model
        greedy_action = predict_action(
            model, observation, **masks
        )  # Also sets evaluation mode, which disables dropout.
        if hasattr(model, "exploration_rate"):
            n_actions = model.action_space.n
            epsilon = model.exploration_rate
            return np.asarray(epsilon / n_actions + (1 - epsilon) * (np.arange(n_actions) == greedy_action))
        tensor, _ = model.policy.obs_to_tensor(observation)
        probabilities = np.array(model.policy.get_distribution(tensor, **masks).distribution.probs[0].tolist())
        probabilities *= masks.get("action_masks", True)
        return np.asarray(probabilities / probabilities.sum())

    def get_vec_normalize_env(self) -> Any:
        """Return the observation normalizer of the model.

        Returns:
            The `VecNormalize` that the model was trained with, or None.
        """
        return get_normalizer(self.exploration_model)
