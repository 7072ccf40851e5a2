"""Training one agent in one env."""

lazy from .preparation import reset_episode

__all__ = ["reset_episode"]
