"""The learning algorithms, their data structures and the training loop. Start reading here."""

lazy from .base import AgentLike
lazy from .registry import Method

__all__ = ["AgentLike", "Method"]
