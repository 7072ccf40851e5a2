"""The registry of built-in algorithms, keyed by command-line name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .base import TabularAgent
from .control import ControlAgent, DoubleQAgent, ExpectedSarsaAgent, McControlAgent, QLearningAgent, SarsaAgent
from .model_based import DynaQAgent, PrioritizedSweepingAgent, RMaxAgent
from .multistep import NStepSarsaAgent, NStepTdAgent, SarsaLambdaAgent, TdLambdaAgent, TrueOnlineTdAgent
from .off_policy import OffPolicyAgent, OffPolicyMcAgent, OffPolicyMcControlAgent, OffPolicySarsaAgent, OffPolicyTdAgent
from .prediction import McAgent, TdAgent


@dataclass(frozen=True)
class Method:
    """A registered algorithm. `defaults` holds the command line's values for the class's required arguments."""

    name: str
    title: str = field(repr=False)  # May contain λ, which some consoles cannot encode.
    agent_class: type[TabularAgent]
    defaults: Mapping[str, object] = field(default_factory=dict)

    @property
    def is_monte_carlo(self) -> bool:
        return self.agent_class.learns_by is not None and self.agent_class.learns_by.target == "return"

    @property
    def is_control(self) -> bool:
        return issubclass(self.agent_class, ControlAgent)

    @property
    def chooses_next_action(self) -> bool:
        return issubclass(self.agent_class, SarsaAgent)

    @property
    def table_name(self) -> str:
        return "Q" if self.is_control else "V"

    @property
    def accepts_behavior(self) -> bool:
        return issubclass(self.agent_class, OffPolicyAgent)


METHODS = {
    method.name: method
    for method in [
        Method("td", "TD(0)", TdAgent),
        Method("mc", "Monte Carlo", McAgent),
        Method("n-step", "n-step TD", NStepTdAgent, {"n": 4}),
        Method("td-lambda", "TD(λ)", TdLambdaAgent, {"lambda_": 0.8}),
        Method("true-online-td", "True online TD(λ)", TrueOnlineTdAgent, {"lambda_": 0.8}),
        Method("off-policy-td", "Off-policy TD", OffPolicyTdAgent),
        Method("off-policy-mc", "Off-policy MC", OffPolicyMcAgent),
        Method("sarsa", "SARSA", SarsaAgent),
        Method("expected-sarsa", "Expected SARSA", ExpectedSarsaAgent),
        Method("q-learning", "Q-learning", QLearningAgent),
        Method("double-q", "Double Q", DoubleQAgent),
        Method("mc-control", "MC control", McControlAgent),
        Method("n-step-sarsa", "n-step SARSA", NStepSarsaAgent, {"n": 4}),
        Method("sarsa-lambda", "SARSA(λ)", SarsaLambdaAgent, {"lambda_": 0.8}),
        Method("off-policy-sarsa", "Off-policy SARSA", OffPolicySarsaAgent),
        Method("off-policy-mc-control", "Off-policy MC control", OffPolicyMcControlAgent),
        Method("dyna-q", "Dyna-Q", DynaQAgent, {"planning_steps": 5}),
        Method("prioritized-sweeping", "Prioritized sweeping", PrioritizedSweepingAgent, {"planning_steps": 5}),
        Method("r-max", "R-max", RMaxAgent),
    ]
}


def is_built_in(cls: type) -> bool:
    """Return whether `cls` is a compilable class that this package defines."""
    return cls.__module__.partition(".")[0] == __name__.partition(".")[0] and "_marked_methods" in vars(cls)
