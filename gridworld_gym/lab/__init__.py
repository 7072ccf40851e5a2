"""High-level API over the envs and the agents: plotting, summaries, the benchmark suite and the viewer.

Each ``gridworld`` subcommand is one call to this package or to `agents`.
"""

lazy from agents.experiments import Script

from .envs import default_gamma, make_env, read_policy, world_of
from .pictures import picture, side_by_side
from .summaries import Summary, evaluate, solve, train, variances
lazy from .suite.execution import benchmark
lazy from .suite.report import Report
lazy from .suite.tasks import BASELINES, SUITE
lazy from .viewer.animation import Animation, watch
lazy from .viewer.interactive import play
lazy from .viewer.viewer import VIEWS
lazy from .viewer.views import DP_METHODS, DynamicProgramming

__all__ = [
    "BASELINES",
    "DP_METHODS",
    "SUITE",
    "VIEWS",
    "Animation",
    "DynamicProgramming",
    "Report",
    "Script",
    "Summary",
    "benchmark",
    "default_gamma",
    "evaluate",
    "make_env",
    "picture",
    "play",
    "read_policy",
    "side_by_side",
    "solve",
    "train",
    "variances",
    "watch",
    "world_of",
]
