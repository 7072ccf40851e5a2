"""A common interface to what an experiment can train: a tabular agent, an external learner or a script.

`AgentAdapter` resolves a user's factory once, and `AdaptedAgent` resolves the object that the factory returns.
"""

import reprlib
import sys
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import takewhile
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from ..algorithms.base import Agent, Estimate
from ..algorithms.control import ControlAgent
from ..algorithms.linear import LinearAgent
from ..algorithms.registry import is_built_in
from ..jit.errors import NotCompilable
from ..mdp.description import EnvDescription, describe_env
from ..mdp.graph import find_reachable_states
from ..mdp.introspection import can_change_steps, get_qualified_name
from ..mdp.model import Model, NoModelError
from ..mdp.policies import PolicyLike, Predictor
from ..mdp.sb3 import StochasticPolicy
from ..solvers.reference import what_it_estimates
from ..training.preparation import seed_action_space, seed_agent
from ..training.trainer import train
from ..utils.parameters import (
    accepts_keyword,
    accepts_positional_args,
    get_parameter_defaults,
    get_signature,
    has_parameter,
)
from ..utils.seeding import seed_global_generators, set_default_seed, set_torch_single_threaded
from ..utils.types import Env, Floats
from .curves import AgentDescription
from .tracking import BudgetExhausted, EpisodeTracker

AgentFactory = Callable[..., Any]


class Learner(Predictor, Protocol):
    """The protocol that `compare` requires of a third-party agent. Stable-Baselines3 models satisfy it unchanged.

    A learner is constructed as ``factory(env, gamma=..., seed=...)``. Its `predict` returns a pair whose first element
    is the greedy action.

    `learn` is called once, and the env interrupts it with an exception when the step budget is exhausted. `compare`
    calls `predict` from inside a step at each checkpoint, and `benchmark` calls it only at the end. `predict` receives
    the env's own observations, so a learner that wraps its env must return the wrapped env from ``get_env()``. Action
    wrappers and history-dependent wrappers are rejected.

    Each run seeds the global generators of Python, NumPy and torch, and restores them afterward. torch is limited to
    one thread, so that workers do not oversubscribe the cores.
    """

    def learn(self, steps: int, /) -> object:
        """Train on the env that was passed to the constructor.

        Args:
            steps: The minimum number of env steps to take.

        Returns:
            Any value. It is ignored.
        """


class Script:
    """Adapt a training script for `benchmark`, which calls it once per run.

    All envs from ``make_env()`` share a budget of `steps` steps. A step beyond the budget interrupts the function with
    an exception. Unused steps score 0. If the function returns a policy, in any form that `agents.score` accepts, that
    policy receives a final score.

    Args:
        function: The script, which is called as ``function(make_env, gamma, steps, seed)``.

    Raises:
        ValueError: If `function` is not a callable that accepts four positional arguments.
    """

    def __init__(self, function: Callable[[Callable[[], Env], float, int, int], object]) -> None:
        if not callable(function) or not accepts_positional_args(function, 4):
            received = getattr(function, "__name__", None) or reprlib.repr(function)
            raise ValueError(
                f"Script's function must be a callable that accepts (make_env, gamma, steps, seed), got {received}."
            )
        self.function = function

    def __call__(self, make_env: Callable[[], Env], gamma: float, steps: int, seed: int) -> object:
        """Run the script.

        Args:
            make_env: A function that returns a new env.
            gamma: The discount factor.
            steps: The step budget, shared by all envs from `make_env`.
            seed: The seed of the run.

        Returns:
            The return value of `function`, or None if it exits with a success status.

        Raises:
            SystemExit: If `function` exits with a failure status.
        """
        try:
            return self.function(make_env, gamma, steps, seed)
        except SystemExit as exit_request:
            if exit_request.code:
                raise
            return None


class AgentAdapter:
    """Build, seed and train the agents of one factory: a class, a function that returns an agent, or a `Script`."""

    def __init__(self, factory: AgentFactory) -> None:
        self.factory = factory
        self.is_script = isinstance(factory, Script)
        function = factory.function if isinstance(factory, Script) else factory
        self.keywords: Mapping[str, Any] = getattr(function, "keywords", {})  # bound by a `partial`
        target = getattr(factory, "func", factory)
        self.is_built_in = isinstance(target, type) and is_built_in(target)
        self._accepts_gamma = accepts_keyword(factory, "gamma")
        # Only in a subclass of `Agent` is ``**kwargs`` certain to accept a seed.
        is_agent_class = isinstance(target, type) and issubclass(target, Agent)
        self._accepts_seed = accepts_keyword(factory, "seed") if is_agent_class else has_parameter(factory, "seed")

    def build(self, env: Env, gamma: float, seed: int) -> Any:
        """Return a new agent. Its `rng` and the env's action space are seeded too."""
        kwargs: dict[str, float] = {}
        if self._accepts_gamma:
            kwargs["gamma"] = gamma
        if self._accepts_seed:
            kwargs["seed"] = seed
        if self.is_built_in:  # a built-in agent samples only from the generator that `seed` initializes
            return self.factory(env, **kwargs)
        seed_action_space(env.action_space, seed)  # a user's constructor may sample from it
        with set_default_seed(seed):
            agent = self.factory(env, **kwargs)
        seed_agent(agent, env.action_space, seed)
        return agent

    def build_adapted(self, env: Env, gamma: float, seed: int) -> AdaptedAgent:
        """Build an agent and resolve its interface. Raise ValueError if it overrides `gamma` or cannot be seeded."""
        agent = AdaptedAgent(self.build(env, gamma, seed), self.keywords)
        if (agent_gamma := self.keywords.get("gamma", gamma)) != gamma or (
            agent_gamma := getattr(agent.instance, "gamma", gamma)
        ) != gamma:
            raise ValueError(
                f"{agent.name} sets its own gamma={agent_gamma}, which must equal the experiment's gamma={gamma}. "
                "Use the gamma that is passed to the factory."
            )
        if agent.is_learner and not accepts_keyword(self.factory, "seed"):
            raise ValueError(
                f"The factory of {agent.name} must accept seed= and forward it, so that runs are reproducible."
            )
        return agent

    def build_learner(self, env: Env, gamma: float, seed: int) -> AdaptedAgent:
        """Build an agent that is known to be a `Learner`. It seeds its own generators."""
        kwargs = {"gamma": gamma} if self._accepts_gamma else {}
        return AdaptedAgent(self.factory(env, seed=seed, **kwargs), self.keywords)

    def reject_constructor_steps(self, description: EnvDescription, gamma: float) -> None:
        """Raise ValueError if the factory steps the env, since those steps would count toward no run."""
        has_stepped = False

        def step(action: object) -> None:
            nonlocal has_stepped
            has_stepped = True
            raise InterruptedError

        probe = description.stack.copy_env()
        probe.unwrapped.step = step
        with seed_global_generators(0), suppress(Exception):  # any other error was already raised on the real env
            try:
                self.build(probe, gamma, seed=0)
            except NotCompilable:  # the factory tried to step the env in the compiled loop
                has_stepped = True
        if has_stepped:
            raise ValueError(
                "The agent's constructor must not step the env, because those steps would count toward no run. "
                "Move the learning to update()."
            )

    def train(self, make_env: Callable[[], Env], gamma: float, steps: int, seed: int) -> AdaptedAgent | None:
        """Train on envs from `make_env`, which may raise `BudgetExhausted`. Return the agent or the script's result.

        Return None if a script returns nothing, or if the run ends before there is an agent or a result.
        """
        agent = None
        with suppress(BudgetExhausted):
            if self.is_script:
                result = self.factory(make_env, gamma, steps, seed)
                return None if result is None else AdaptedAgent(result, {}, is_script_result=True)
            env = make_env()
            agent = self.build_adapted(env, gamma, seed)
            set_torch_single_threaded()  # building the agent may have imported torch
            if agent.is_learner:
                agent.instance.learn(steps)
            else:
                with suppress(FloatingPointError):  # an agent whose values overflow has stopped early
                    train(agent.instance, env, steps=steps, compiled=False)
        return agent

    def describe(self, make_env: Callable[[], Env], gamma: float) -> dict[str, Any] | None:
        """Return the name, options and library version. An agent is trained for one step, so that errors surface early.

        A script is not run. Return None if the agent takes that step in its constructor.
        """
        if isinstance(self.factory, Script):
            name = getattr(self.factory.function, "__name__", "Script")
            return {"name": name, "options": _serialize_options(self.keywords), "version": None}
        if has_parameter(self.factory, "make_env"):
            raise ValueError(
                "The factory has a make_env parameter, so it is a training script. Pass it as lab.Script(function)."
            )
        with seed_global_generators(0):
            agent = self.train(make_env, gamma, steps=1, seed=0)
        if agent is None:
            return None
        description = agent.describe(is_control=True, error=None)
        return {"name": description["name"], "options": description["options"], "version": description["version"]}


class AdaptedAgent:
    """A uniform interface to `instance`: an agent, a `Learner`, or the policy that a `Script` returned."""

    def __init__(self, instance: Any, keywords: Mapping[str, Any], is_script_result: bool = False) -> None:
        self.instance = instance
        self.name = type(instance).__name__
        self.is_predictor = hasattr(instance, "predict") and not hasattr(instance, "get_action")
        self.is_learner = self.is_predictor and hasattr(instance, "learn")
        self.is_built_in = is_built_in(type(instance))
        self.is_linear = self.is_built_in and isinstance(instance, LinearAgent)
        self._keywords = keywords
        self._is_script_result = is_script_result

    @cached_property
    def estimates(self) -> Estimate:
        return what_it_estimates(self.instance)

    @property
    def is_control(self) -> bool:
        return hasattr(self.instance, "Q") and self.estimates == "q_star"

    @property
    def evaluated_policy(self) -> PolicyLike:
        policy: PolicyLike = getattr(self.instance, "pi", self._keywords.get("policy"))
        return policy

    @property
    def has_custom_policy(self) -> bool:
        """Whether the agent has a `pi` that need not be greedy for its `Q`."""
        return hasattr(self.instance, "pi") and getattr(type(self.instance), "pi", None) is not ControlAgent.pi

    def read_final_policy(self, make_env: Callable[[], Env], scoring: EnvDescription) -> PolicyLike:
        """Return the policy at the end of training, for the env of `scoring`, or None if the agent has none."""
        instance = self.instance
        if self.is_predictor:
            # An actor's most probable actions need not form a good policy, so its stochastic policy is scored.
            is_actor = hasattr(getattr(instance, "policy", None), "get_distribution")
            predictor = StochasticPolicy(instance) if is_actor else instance
            return self.build_policy_table(predictor, make_env(), scoring.stack.env, scoring.state_model)
        if self._is_script_result or hasattr(instance, "pi") or hasattr(instance, "Q"):
            policy: PolicyLike = instance
            return policy
        return None

    def build_policy_table(self, policy: PolicyLike, tracker: Env, scoring_env: Env, model: Model) -> Floats:
        """Query `policy` in each state of `scoring_env`, through the wrappers that the learner put around `tracker`."""
        learner_env = getattr(self.instance, "get_env", lambda: None)() or tracker
        description = describe_env(learner_env)
        if description.unwrap_error:
            raise NoModelError(description.unwrap_error)
        layers = description.stack.layers
        wrappers = list(takewhile(lambda layer: type(layer) is not type(tracker), layers))
        if len(wrappers) == len(layers):
            raise ValueError(
                f"{self.name}.get_env() must return the env that was passed to its constructor, "
                "including any wrappers that the learner added."
            )
        for wrapper in wrappers:
            if can_change_steps(wrapper) and not isinstance(wrapper, gym.RewardWrapper):
                raise ValueError(
                    f"{self.name} has wrapped its env in {type(wrapper).__name__}, which may change the "
                    "actions or depend on the history, so its policy cannot be scored exactly. Remove that wrapper."
                )
        # A script can create several envs, so this need not be `tracker`.
        learner_tracker: EpisodeTracker[Any] = layers[len(wrappers)]
        training_env = learner_tracker.env
        learner_tracker.env = scoring_env
        try:  # the stack has changed, so it is described again
            return describe_env(learner_env).read_state_policy(policy, model.layout, find_reachable_states(model))
        finally:
            learner_tracker.env = training_env

    def describe(self, is_control: bool, error: str | None) -> AgentDescription:
        """Return the agent metadata that is saved with a result."""
        cls = type(self.instance)
        names = [*get_signature(cls).parameters, *get_parameter_defaults(cls), "alpha"]
        attributes = {name: getattr(self.instance, name) for name in names if hasattr(self.instance, name)}
        version = getattr(sys.modules.get(cls.__module__.partition(".")[0]), "__version__", None)
        return AgentDescription(
            name=get_qualified_name(cls),
            options=_serialize_options(attributes) | _serialize_options(self._keywords),
            version=version if isinstance(version, str) else None,
            is_control=is_control,
            error=error,
        )


def _serialize_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that JSON can store, without the seed. An array is stored as its checksum."""
    options: dict[str, Any] = {}
    for name, value in arguments.items():
        if hasattr(value, "tocoo"):
            value = np.append(value.tocsr().indices, value.tocsr().data)
        if isinstance(value, np.ndarray) and value.dtype != object:
            options[name] = f"array {zlib.crc32(value.tobytes()):08x}"
        elif isinstance(value, int | float | str | np.integer | np.floating | np.bool_ | None) and name != "seed":
            options[name] = value.item() if isinstance(value, np.generic) else value
    return options
