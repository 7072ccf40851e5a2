"""Inspects an env's wrapper stack, and determines whether its model still describes `step`.

An env or a wrapper declares that in its class body, as `follows_model`. A subclass must declare it again.
"""

import math
import pickle
import sys
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, Literal, Self, get_args

import gymnasium as gym
import numpy as np
lazy import cloudpickle

from ..utils.types import Bools, Env
from ..utils.validation import check_choice
from .spaces import is_zero_based_discrete

ModelRelation = Literal[
    "always",  # Its transitions and initial states are those of the model.
    "between changes",  # It replaces the env's world during a run, so no single model describes the run.
    "draw for draw",  # Like "always", and it has no side effects, so the compiled loop may bypass it.
]

# Third-party classes cannot declare `follows_model`, so these values are derived from their source code.
TOY_TEXT_CLASSES = {
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
}
KNOWN_CLASSES: dict[str, ModelRelation] = {
    **dict.fromkeys(TOY_TEXT_CLASSES, "draw for draw"),
    "gymnasium.wrappers.common.TimeLimit": "draw for draw",  # The compiled loop enforces the limit itself.
    "gymnasium.wrappers.common.OrderEnforcing": "draw for draw",
    "gymnasium.wrappers.common.PassiveEnvChecker": "draw for draw",
    "gymnasium.wrappers.common.RecordEpisodeStatistics": "always",
    "gymnasium.wrappers.rendering.RecordVideo": "always",
    "gymnasium.wrappers.rendering.RenderCollection": "always",
    "gymnasium.wrappers.rendering.HumanRendering": "always",
    "stable_baselines3.common.monitor.Monitor": "always",
}


# These add history to the observations, which does not change the action values.
_STATEFUL_OBSERVATION_WRAPPERS = {
    f"gymnasium.wrappers.stateful_observation.{name}Observation" for name in ("FrameStack", "TimeAware", "Delay")
}


@dataclass(frozen=True, eq=False)
class WrapperStack:
    """The layers of an env: its wrappers, outermost first, and then the base env. Properties are cached."""

    layers: tuple[Any, ...]

    @classmethod
    def from_env(cls, env: Env) -> Self:
        layers = [env]
        while isinstance(layers[-1], gym.Wrapper):
            layers.append(layers[-1].env)
        return cls(tuple(layers))

    @property
    def env(self) -> Any:
        """The outermost layer."""
        return self.layers[0]

    @property
    def wrappers(self) -> tuple[Any, ...]:
        return self.layers[:-1]

    @property
    def base(self) -> Any:
        """The innermost layer."""
        return self.layers[-1]

    @cached_property
    def time_limits(self) -> list[Any]:
        return [layer for layer in self.layers if isinstance(layer, gym.wrappers.TimeLimit)]

    @cached_property
    def model_stack(self) -> WrapperStack | None:
        """The outermost layer that defines a model, rather than forwarding one, and the layers inside it."""
        for depth, layer in enumerate(self.layers):
            for name in ("transition_model", "P"):
                if hasattr(layer, name):
                    inner_models = [getattr(inner, name) for inner in self.layers[depth + 1 :] if hasattr(inner, name)]
                    if getattr(layer, name) not in inner_models:
                        return WrapperStack(self.layers[depth:])
        return None

    @property
    def model_owner(self) -> Any:
        """The layer that has the model, or None."""
        return self.model_stack and self.model_stack.env

    @property
    def outer_wrappers(self) -> tuple[Any, ...]:
        """The wrappers that the model does not account for, outermost first."""
        return self.layers[: -len(self.model_stack.layers)] if self.model_stack else self.wrappers

    @property
    def changes_observations(self) -> bool:
        return any(isinstance(wrapper, gym.ObservationWrapper) for wrapper in self.outer_wrappers)

    @property
    def has_state_attribute(self) -> bool:
        """Whether the env's state is ``env.unwrapped.s``."""
        return any(map(can_be_simulated, type(self.model_owner).__mro__))

    @property
    def observation_is_state(self) -> bool:
        is_stateful = any(
            get_qualified_name(type(layer)) in _STATEFUL_OBSERVATION_WRAPPERS for layer in self.outer_wrappers
        )
        return is_zero_based_discrete(self.env.observation_space) and not self.changes_observations and not is_stateful

    @property
    def map_shape(self) -> tuple[int, int] | None:
        """The `shape`, or `nrow` and `ncol`, of an env whose observations are the indices of its cells."""
        space = self.env.observation_space
        layer = next((layer for layer in self.wrappers if isinstance(layer, gym.ObservationWrapper)), self.base)
        shape = getattr(layer, "shape", None) or (getattr(layer, "nrow", 0), getattr(layer, "ncol", 0))
        is_grid = (
            isinstance(shape, tuple)
            and len(shape) == 2
            and is_zero_based_discrete(space)
            and math.prod(shape) == space.n
        )
        return (int(shape[0]), int(shape[1])) if is_grid else None

    @cached_property
    def action_mask(self) -> Bools | None:
        """The legal actions, states × actions, indexed by the env's own states. None if every action is legal."""
        for depth, layer in enumerate(self.layers):
            declared_mask = getattr(layer, "legal", None)
            if not (isinstance(declared_mask, np.ndarray) and declared_mask.ndim == 2):
                declared_mask = layer.transition_model().get("legal") if hasattr(layer, "transition_model") else None
            if declared_mask is not None:
                mask = np.asarray(declared_mask, bool)
                if (mask.strides == (0, 0) and mask[0, 0]) or mask.all():  # The first test avoids a full scan.
                    return None
                if any(isinstance(wrapper, gym.ActionWrapper) for wrapper in self.layers[:depth]):
                    raise ValueError(
                        f"env has an ActionWrapper outside the action mask of {type(layer).__name__}, "
                        "so its legal actions cannot be determined. Remove that wrapper."
                    )
                return mask
        return None

    @cached_property
    def model_mismatch(self) -> str | None:
        """The reason that the env's rewards, transitions or initial states may differ from its model's, or None."""
        for wrapper in self.outer_wrappers:
            name = type(wrapper).__name__
            if get_model_relation(type(wrapper)) == "between changes":
                return f"{name} changes the world during a run, and env.unwrapped describes only the current world"
            if can_change_steps(wrapper):
                return f"the wrapper {name} may change the results of step and reset, or be stateful"
        owner = self.model_owner
        if isinstance(owner, gym.Wrapper):
            forwards_steps = get_qualified_name(type(owner)) in KNOWN_CLASSES or not _has_custom_step_or_reset(owner)
            is_transparent = forwards_steps and not isinstance(owner, gym.ObservationWrapper)
            if is_transparent and WrapperStack.from_env(owner.env).model_stack:
                return f"the wrapper {type(owner).__name__} has been assigned a model that its step method does not use"
        elif getattr(owner, "fickle_passenger", False):
            return "Taxi's fickle_passenger option causes transitions that are not in P"
        return _find_patched_method(self.layers) or _find_overridden_method(type(owner))

    def skip_stateful_wrappers(self) -> Any:
        """Return the env inside the outer wrappers that only keep an observation history or replace the world."""
        env = self.env
        for wrapper in self.wrappers:
            cls = type(wrapper)
            if (
                get_qualified_name(cls) in _STATEFUL_OBSERVATION_WRAPPERS
                or get_model_relation(cls) == "between changes"
            ):
                env = wrapper.env
            elif can_change_steps(wrapper):
                break
        return env

    def copy_env(self) -> Any:
        """Return a copy of the env that shares no state that a step can change."""
        if get_qualified_name(type(self.base)) in TOY_TEXT_CLASSES and all(
            can_be_simulated(type(layer)) for layer in self.layers
        ):
            return deepcopy(self.env, {id(self.base.P): self.base.P})  # P is constant, and slow to copy
        if any(isinstance(value, FunctionType) for wrapper in self.wrappers for value in vars(wrapper).values()):
            # Unlike deepcopy, cloudpickle copies a lambda, which may refer to the env.
            return pickle.loads(cloudpickle.dumps(self.env))
        return deepcopy(self.env)


def get_model_relation(cls: type) -> str | None:
    """Return the `follows_model` value of `cls` itself, ignoring its base classes, or None."""
    if "follows_model" in vars(cls):
        return check_choice("follows_model", vars(cls)["follows_model"], *get_args(ModelRelation))
    return KNOWN_CLASSES.get(get_qualified_name(cls))


def can_be_simulated(cls: type) -> bool:
    return get_model_relation(cls) == "draw for draw"


def get_qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def can_change_steps(wrapper: Any) -> bool:
    return get_model_relation(type(wrapper)) in (None, "between changes") and _has_custom_step_or_reset(wrapper)


def _has_custom_step_or_reset(wrapper: Any) -> bool:
    base_class: Any = gym.ObservationWrapper if isinstance(wrapper, gym.ObservationWrapper) else gym.Wrapper
    return (type(wrapper).step, type(wrapper).reset) != (base_class.step, base_class.reset)


def _find_overridden_method(cls: type) -> str | None:
    """Return a message if `cls` overrides a method that its inherited model describes, or None.

    A model describes the `step` of the class that defines `transition_model` or declares `follows_model`.
    If there is no such class, `P` describes the `step` of the least derived class that implements it.
    """
    mro = [base for base in cls.__mro__ if not base.__module__.startswith("gymnasium.core")]
    model_classes = [base for base in mro if "transition_model" in vars(base) or get_model_relation(base)]
    step_classes = [base for base in mro if "step" in vars(base) and not _is_abstract(vars(base)["step"])]
    defining_class = next(iter(model_classes or step_classes[::-1]), cls)
    for name in ("step", "reset") if get_model_relation(defining_class) else ("step",):
        inherited = getattr(defining_class, name, None)
        if inherited and not _is_abstract(inherited) and getattr(cls, name) is not inherited:
            return f"{cls.__name__} overrides {name}, and inherits its model from {defining_class.__name__}"
    return None


def _is_abstract(method: object) -> bool:
    """Return whether `method` is marked abstract, is empty, or only raises NotImplementedError."""
    if not isinstance(method, FunctionType):
        return False
    referenced_names = set(method.__code__.co_names)
    is_empty = not referenced_names and not any(
        isinstance(constant, int | float | tuple) for constant in method.__code__.co_consts
    )
    return getattr(method, "__isabstractmethod__", False) or is_empty or referenced_names == {"NotImplementedError"}


def _find_patched_method(layers: Sequence[Any]) -> str | None:
    for layer in layers:
        for name in ("step", "reset"):
            defining_class = next(cls for cls in type(layer).__mro__ if name in vars(cls))
            if is_shadowed(layer, name) or (
                can_be_simulated(defining_class) and not _is_unpatched(defining_class, name)
            ):
                return f"{type(layer).__name__}.{name} has been patched"
    return None


def _is_unpatched(cls: type, name: str) -> bool:
    method = vars(cls)[name]
    in_own_module = getattr(method, "__globals__", None) is vars(sys.modules[cls.__module__])
    return in_own_module and method.__code__.co_qualname == f"{cls.__qualname__}.{name}"


def is_shadowed(obj: object, method_name: str) -> bool:
    """Return whether an instance attribute of `obj` shadows the method `method_name` of its class."""
    # Avoid ``vars(obj)``: it materializes the instance dict, which slows every later attribute access on `obj`.
    class_function = getattr(type(obj), method_name)
    return isinstance(class_function, FunctionType) and getattr(obj, method_name) != MethodType(class_function, obj)
