"""Tabular agents for any Gymnasium environment, and dynamic programming solvers that compute the ground truth."""

from . import features
from .algorithms.base import Backup, Update
from .algorithms.buffers import LearnedModel, Traces
from .algorithms.compilable import Memory, compilable
from .algorithms.control import (
    ControlAgent,
    DoubleQAgent,
    ExpectedSarsaAgent,
    McControlAgent,
    QLearningAgent,
    SarsaAgent,
)
from .algorithms.linear import LinearMcAgent, LinearTdAgent, LstdAgent, TdcAgent
from .algorithms.model_based import DynaQAgent, PrioritizedSweepingAgent, RMaxAgent
from .algorithms.multistep import NStepSarsaAgent, NStepTdAgent, SarsaLambdaAgent, TdLambdaAgent, TrueOnlineTdAgent
from .algorithms.off_policy import (
    OffPolicyAgent,
    OffPolicyMcAgent,
    OffPolicyMcControlAgent,
    OffPolicySarsaAgent,
    OffPolicyTdAgent,
)
from .algorithms.prediction import McAgent, PredictionAgent, TdAgent
from .algorithms.registry import METHODS
from .jit.errors import NotCompilable
from .mdp.description import has_model, policy_table, value_table
from .mdp.legal import LegalActions
from .mdp.model import NoModelError, TransitionModel
from .mdp.policies import greedy
from .mdp.sb3 import StochasticPolicy
from .mdp.spaces import Indexed
from .solvers.evaluation import exact_values
from .solvers.optimal import policy_iteration, value_iteration
from .solvers.reference import Reference, reference_values, rms_error, what_it_estimates
from .solvers.textbook import (
    Solution,
    action_values,
    backward_induction,
    evaluation_sweeps,
    policy_iteration_steps,
    value_iteration_sweeps,
)
from .training.history import History
from .training.preparation import prepare
from .training.trainer import train
from .utils.parameters import with_arguments
lazy from .experiments.adapter import Learner
lazy from .experiments.compare import compare
lazy from .experiments.comparison import Comparison
lazy from .experiments.regret import RecordRegret
lazy from .experiments.scoring import Score, score
lazy from .grading.batch import check_folder
lazy from .grading.checker import check
lazy from .grading.isolation import check_file
lazy from .grading.verdict import Report
lazy from .mdp.dense import dense_matrices
lazy from .offline.batch_learning import batch_values
lazy from .offline.datasets import LoggedEpisode, record
lazy from .offline.estimators import estimate_value
lazy from .offline.replay import replay
lazy from .solvers.fixed_point import projected_bellman_error, td_fixed_point
lazy from .solvers.statistics import state_distribution, target_variance

__version__ = "0.4.0"
__all__ = [
    "METHODS",
    "Backup",
    "Comparison",
    "ControlAgent",
    "DoubleQAgent",
    "DynaQAgent",
    "ExpectedSarsaAgent",
    "History",
    "Indexed",
    "LearnedModel",
    "Learner",
    "LegalActions",
    "LinearMcAgent",
    "LinearTdAgent",
    "LoggedEpisode",
    "LstdAgent",
    "McAgent",
    "McControlAgent",
    "Memory",
    "NStepSarsaAgent",
    "NStepTdAgent",
    "NoModelError",
    "NotCompilable",
    "OffPolicyAgent",
    "OffPolicyMcAgent",
    "OffPolicyMcControlAgent",
    "OffPolicySarsaAgent",
    "OffPolicyTdAgent",
    "PredictionAgent",
    "PrioritizedSweepingAgent",
    "QLearningAgent",
    "RMaxAgent",
    "RecordRegret",
    "Reference",
    "Report",
    "SarsaAgent",
    "SarsaLambdaAgent",
    "Score",
    "Solution",
    "StochasticPolicy",
    "TdAgent",
    "TdLambdaAgent",
    "TdcAgent",
    "Traces",
    "TransitionModel",
    "TrueOnlineTdAgent",
    "Update",
    "action_values",
    "backward_induction",
    "batch_values",
    "check",
    "check_file",
    "check_folder",
    "compare",
    "compilable",
    "dense_matrices",
    "estimate_value",
    "evaluation_sweeps",
    "exact_values",
    "features",
    "greedy",
    "has_model",
    "policy_iteration",
    "policy_iteration_steps",
    "policy_table",
    "prepare",
    "projected_bellman_error",
    "record",
    "reference_values",
    "replay",
    "rms_error",
    "score",
    "state_distribution",
    "target_variance",
    "td_fixed_point",
    "train",
    "value_iteration",
    "value_iteration_sweeps",
    "value_table",
    "what_it_estimates",
    "with_arguments",
]
