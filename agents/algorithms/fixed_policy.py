"""Base classes of agents that follow a fixed policy, independent of their update rule and value representation."""

from typing import Any

import numpy as np

from ..mdp.description import EnvDescription, describe_env
from ..mdp.graph import find_reachable_states
from ..mdp.model import NoModelError
from ..mdp.policies import PolicyLike, as_policy
from ..utils.parameters import with_arguments
from ..utils.types import Bools, Env, Floats
from .base import Agent, Backup
from .sampling import ActionSampler


@with_arguments
class FixedPolicyAgent(Agent):
    """Evaluates the policy `pi`. Actions are sampled from `behavior`, which is `pi` unless you assign another policy.

    Args:
        policy: the policy π to evaluate. None is the uniform policy. It can also be a states × actions table, one
            action per state, a dict, a function of the state, an agent, or a model with `predict`.
    """

    policy: PolicyLike = None

    _follows_pi = True
    _behavior_defaults_to_pi = False  # Whether behavior=None means `pi` instead of the uniform policy.

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self._policy: PolicyLike = self.pi  # Store the table, since a function or model may not be copyable.

    @property
    def pi(self) -> Floats:
        """The target policy, as a read-only states × actions array. Assign a new policy to change it."""
        return self._pi

    @pi.setter
    def pi(self, policy: PolicyLike) -> None:
        pi = self._to_policy_table(policy)
        self._set_policies(pi, behavior=pi if self._follows_pi else self._behavior)
        self._policy = pi

    @property
    def behavior(self) -> Floats:
        """The behavior policy, from which actions are sampled. Assigning it raises ValueError in an on-policy agent."""
        return self._behavior

    @behavior.setter
    def behavior(self, policy: PolicyLike) -> None:
        backup = vars(type(self)).get("learns_by")  # Not inherited: a subclass may add an off-policy correction.
        if backup and backup.actions == "own":
            raise ValueError(f"behavior cannot be set: {type(self).__name__} is on-policy. Assign to pi instead.")
        follows_pi = policy is None and self._behavior_defaults_to_pi
        self._set_policies(self._pi, behavior=self._pi if follows_pi else self._to_policy_table(policy))
        self._follows_pi = follows_pi
        self._has_explicit_behavior = policy is not None

    def _assign_policy(self, policy: PolicyLike) -> None:
        self.pi = policy
        self._policy = policy

    def get_action(self, state: int) -> int:
        return self._sampler.sample(state, self.rng)

    def _set_policies(self, pi: Floats, behavior: Floats) -> None:
        self._sampler = ActionSampler(behavior)
        self._pi = pi
        self._behavior = behavior

    def _to_policy_table(self, policy: PolicyLike) -> Floats:
        table = as_policy(policy, self._layout)
        table.flags.writeable = False  # An in-place edit would leave the sampler stale.
        return table

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)
        self._pi.flags.writeable = self._behavior.flags.writeable = False  # Copying an array makes it writeable.


# Defined outside the class body, where `policy` declares the argument's default value.
FixedPolicyAgent.policy = property(lambda self: self._policy, FixedPolicyAgent._assign_policy)  # type: ignore[assignment]


@with_arguments
class BehaviorPolicyAgent(FixedPolicyAgent):
    """Evaluates `pi` while following `behavior`. `rho` holds the importance sampling ratios ρ, states × actions.

    Args:
        behavior: the behavior policy b, in any form that `policy` accepts. None is the uniform policy.
            It must cover π: b(a|s) > 0 wherever π(a|s) > 0.
    """

    behavior: PolicyLike = None  # type: ignore[assignment]

    learns_by = Backup("one-step", "weighs")
    _coverage_mask = np.array(False)  # Disables the coverage check until both policies are set.

    def set_up(self, env: Env) -> None:
        super().set_up(env)
        self._coverage_mask = np.array(True)
        if self._find_uncovered_states(self.pi, self._behavior).any():  # Walls and terminal states are exempt.
            self._coverage_mask = _find_states_to_cover(describe_env(env))
        self._set_policies(self.pi, self._behavior)

    def _set_policies(self, pi: Floats, behavior: Floats) -> None:
        uncovered = self._find_uncovered_states(pi, behavior)
        if uncovered.any():
            raise ValueError(
                f"behavior does not cover policy: in {self._layout.format_states(uncovered)}, an action has "
                "π(a|s) > 0 but b(a|s) = 0, so its outcome is never sampled. Give every action a positive probability."
            )
        self.rho = np.divide(pi, behavior, out=np.zeros(pi.shape), where=behavior > 0)
        super()._set_policies(pi, behavior)

    def _find_uncovered_states(self, pi: Floats, behavior: Floats) -> Bools:
        return np.asarray(((pi > 0) & (behavior == 0)).any(axis=1) & self._coverage_mask)


def _find_states_to_cover(description: EnvDescription) -> Bools:
    """Return a mask of the reachable non-terminal states, or True for all states if the env has no model."""
    try:
        return find_reachable_states(description.model)
    except NoModelError:
        return np.array(True)
