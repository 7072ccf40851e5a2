"""Multi-seed comparisons of agents, and exact scoring of policies."""

lazy from .adapter import AdaptedAgent, AgentAdapter, AgentFactory, Script
lazy from .runner import get_agent_seed
lazy from .tabular_runner import record_episode_regrets
lazy from .tracking import BudgetExhausted, EpisodeTracker, TrackedEpisode

__all__ = [
    "AdaptedAgent",
    "AgentAdapter",
    "AgentFactory",
    "BudgetExhausted",
    "EpisodeTracker",
    "Script",
    "TrackedEpisode",
    "get_agent_seed",
    "record_episode_regrets",
]
