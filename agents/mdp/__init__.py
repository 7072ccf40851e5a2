"""An env as a Markov decision process: its description, spaces and model, and tables and policies for it."""

lazy from .description import EnvDescription, EnvLike, describe_env
lazy from .introspection import WrapperStack
lazy from .model import Model
lazy from .policies import PolicyLike, is_callable_policy, predict_action
lazy from .spaces import SpaceIndexer, ensure_indexed

__all__ = [
    "EnvDescription",
    "EnvLike",
    "Model",
    "PolicyLike",
    "SpaceIndexer",
    "WrapperStack",
    "describe_env",
    "ensure_indexed",
    "is_callable_policy",
    "predict_action",
]
