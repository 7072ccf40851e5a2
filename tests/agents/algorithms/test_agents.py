"""Tests each update rule against worked examples, and against the algorithms that it reduces to."""

import copy
import inspect
import pydoc
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ALL_AGENTS, CONTROL_AGENTS, PREDICTION_AGENTS, feed_episode, make_grid, run_python
from hypothesis import given
from hypothesis import strategies as st

import agents
from agents import McAgent, NStepTdAgent, TdAgent, TdLambdaAgent, train
from agents.algorithms.sampling import ActionSampler

A, B, C, D = range(4)
# R-max derives its values from its model, and is tested in test_r_max.py.
AGENTS_EXCEPT_R_MAX = [name for name in ALL_AGENTS if name != "r-max"]


@pytest.mark.parametrize("name", AGENTS_EXCEPT_R_MAX)
@pytest.mark.parametrize(("terminated", "truncated", "expected"), [(False, True, 9), (True, False, 0), (True, True, 0)])
def test_only_termination_zeroes_the_bootstrap(book, name, terminated, truncated, expected):
    agent = ALL_AGENTS[name](book, gamma=0.9, alpha=1, initial_value=10)
    agent.update(A, 0, 0.0, B, terminated, truncated)
    if name in PREDICTION_AGENTS:
        estimate = agent.V[A]
    elif name == "double":
        estimate = agent.pair[:, A, 0].min()
    else:
        estimate = agent.Q[A, 0]
    assert estimate == pytest.approx(expected)


def test_td_eval_matches_worked_example(book):
    agent = TdAgent(book, gamma=0.9, alpha=0.5)
    agent.eval(B, 4, C, True)  # 0 + ½ (4 − 0)
    agent.eval(A, 1, B, False)  # 0 + ½ (1 + 0.9 × 2 − 0)
    agent.eval(A, 0, B, True)  # 1.4 + ½ (0 − 1.4)
    assert agent.V[:3] == pytest.approx([0.7, 2, 0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"visits": "first"}, 2), ({}, 3), ({"alpha": 0.5}, 2.5)],  # G is 2, then 4. With α = ½, V is 1, then 2.5.
)
def test_monte_carlo_matches_worked_example(book, options, expected):
    agent = McAgent(book, gamma=0.5, **options)
    feed_episode(agent, [A, B, A, D], [1, 0, 4])
    assert agent.V[A] == expected


def test_monte_carlo_averages_only_completed_episodes(book):
    agent = McAgent(book, gamma=1, visits="first")
    for reward in (1, 2, 6):
        feed_episode(agent, [A, D], [reward])
    feed_episode(agent, [A, B], [100], terminated=False)
    assert agent.V[A] == 3


def test_n_step_td_matches_worked_example(book):
    agent = NStepTdAgent(book, gamma=0.5, n=2, alpha=1, initial_value=8)
    feed_episode(agent, [A, B, C], [1, 2], terminated=False)
    assert agent.V[:3].tolist() == [1 + 0.5 * 2 + 0.25 * 8, 8, 8]
    feed_episode(agent, [C, D], [4])
    assert agent.V[:3].tolist() == [4, 2 + 0.5 * 4, 4]


def test_td_lambda_matches_worked_example(book):
    agent = TdLambdaAgent(book, gamma=0.5, lambda_=0.5, alpha=0.5)
    feed_episode(agent, [A, B, A, D], [0, 0, 4])  # The final δ is 4, with z(A) = 1 + 1/16 and z(B) = 1/4.
    feed_episode(agent, [C, D], [2])  # Traces are reset between episodes.
    assert agent.V[:3].tolist() == [2.125, 0.5, 1]


def test_td_lambda_drops_traces_below_threshold():
    env = make_grid(["S" + "." * 999], actions=["right"])
    agent = TdLambdaAgent(env, gamma=1, lambda_=0.5)
    feed_episode(agent, range(1000), [1] * 999, terminated=False)
    assert sorted(agent.z.entries) == [s for s in range(1000) if agent.z[s]] == list(range(960, 999))  # 2⁻⁴⁰ < 1e-12


@pytest.mark.parametrize(
    ("general_factory", "special_factory"),
    [
        (partial(NStepTdAgent, n=1), TdAgent),
        (partial(TdLambdaAgent, lambda_=0), TdAgent),
        (partial(NStepTdAgent, n=10**9), McAgent),
        (partial(TdLambdaAgent, lambda_=0, traces="replacing"), TdAgent),
        (partial(agents.NStepSarsaAgent, n=1), agents.SarsaAgent),
        (partial(agents.SarsaLambdaAgent, lambda_=0), agents.SarsaAgent),
        (partial(agents.DynaQAgent, planning_steps=0, bonus=1), agents.QLearningAgent),
    ],
)
@pytest.mark.parametrize("alpha", [0.1, None])
@pytest.mark.slow
def test_general_algorithm_reduces_to_special_case(general_factory, special_factory, alpha):
    env = make_grid(slip=0.2, max_episode_steps=20)
    learners = [factory(env, gamma=0.9, alpha=alpha) for factory in (general_factory, special_factory)]
    for agent in learners:
        train(agent, env, episodes=100, seed=1)
    np.testing.assert_array_equal(learners[0].V, learners[1].V)


@pytest.mark.parametrize(
    ("agent_class", "next_value"),
    [
        (agents.QLearningAgent, 8),
        (agents.ExpectedSarsaAgent, 0.6 * 8 + 0.4 * 3),
        (agents.McControlAgent, 0.6 * 8 + 0.4 * 3),
    ],
)
def test_control_targets_match_worked_example(book, agent_class, next_value):
    agent = agent_class(book, gamma=0.5, alpha=0.5, epsilon=0.4)
    agent.Q[B] = 0, 8, 4, 0
    agent.update(A, 2, 1.0, B, False, True)
    assert agent.Q[A] == pytest.approx([0, 0, 0.5 * (1 + 0.5 * next_value), 0])


def test_sarsa_returns_the_action_used_in_its_target(book):
    agent = agents.SarsaAgent(book, gamma=1, alpha=1, epsilon=1, seed=0)
    agent.Q[B] = range(4)
    next_actions = set()
    for _ in range(50):
        agent.update(A, 0, 0.0, B, False, False)
        assert agent.get_action(B) == agent.Q[A, 0]
        next_actions.add(agent.Q[A, 0])
    assert next_actions == {0, 1, 2, 3}


def test_sarsa_resamples_action_for_a_different_state(book):
    agent = agents.SarsaAgent(book, gamma=1, epsilon=0)
    agent.Q[B, 1] = agent.Q[C, 2] = 1
    agent.update(A, 0, 0.0, B, False, False)
    assert agent.get_action(C) == 2


def test_double_q_selects_and_evaluates_with_different_tables(book):
    results = set()
    for seed in range(20):
        agent = agents.DoubleQAgent(book, gamma=1, alpha=1, seed=seed)
        agent.pair[:, B] = [9, 2, 0, 0], [4, 7, 0, 0]
        agent.update(A, 0, 0.0, B, False, False)
        results.add((*agent.pair[:, A, 0], agent.Q[A, 0]))
    assert results == {(4, 0, 2), (0, 2, 1)}


def test_dyna_q_replays_stored_transitions(book):
    agent = agents.DynaQAgent(book, gamma=0.5, alpha=1, planning_steps=60, seed=0)
    feed_episode(agent, [A, B, D], [0, 4])
    assert agent.Q[:2, 0].tolist() == [2, 4]


@pytest.mark.parametrize("name", [name for name in CONTROL_AGENTS if name != "mc es"])  # Its first action is random.
def test_ties_break_randomly_and_alpha_and_epsilon_decay_per_episode(book, name):
    schedules = {"alpha": 0.8, "alpha_decay": 0.5, "min_alpha": 0.15, "epsilon_decay": 0.5, "min_epsilon": 0}
    agent, replica = (CONTROL_AGENTS[name](book, gamma=0.9, epsilon=0, seed=0, **schedules) for _ in range(2))
    agent.Q[B] = replica.Q[B] = -1, 0, -1, 0
    actions = [agent.get_action(state) for state in (A, B) * 1000]
    assert actions == [replica.get_action(state) for state in (A, B) * 1000]
    assert np.bincount(actions) == pytest.approx([250, 750, 250, 750], abs=5 * np.sqrt(440))
    agent.epsilon = 1.0
    history = []
    for _ in range(3):
        feed_episode(agent, [A, B, D], [0, 0])
        history.append((agent.alpha, agent.epsilon))
    assert history == [(0.4, 0.5), (0.2, 0.25), (0.15, 0.125)]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9).filter(any))
def test_alias_tables_reproduce_policy_probabilities(weights):
    pi = np.array([weights, np.roll(weights, 1)]) / sum(weights)
    sampler = ActionSampler(pi)
    n = len(weights)
    for state in range(0 if sampler.is_uniform else 2):
        acceptance = sampler.acceptance[state]
        alias = sampler.alias[state]
        probabilities = (acceptance + np.bincount(alias, 1 - acceptance, minlength=n)) / n
        np.testing.assert_allclose(probabilities, pi[state], atol=1e-12)
        assert not probabilities[pi[state] == 0].any()
    assert sampler.is_uniform == (len(set(weights)) == 1)


def test_pi_is_read_only_and_assignment_updates_sampler(book):
    agent = copy.deepcopy(TdAgent(book, gamma=0.9))
    with pytest.raises(ValueError, match="read-only"):
        agent.pi[0] = 1, 0, 0, 0
    agent.pi = [2] * 12
    assert {agent.get_action(0) for _ in range(20)} == {2}


@pytest.mark.parametrize(
    ("agent_class", "options", "message"),
    [
        *((TdAgent, {"alpha": value}, "alpha") for value in (0, -0.1, 1.1, np.nan, "0.1", True)),
        *((TdAgent, {"gamma": value}, "gamma") for value in (-0.1, 1.1, np.nan, None)),
        *((TdLambdaAgent, {"lambda_": value}, "lambda_") for value in (-1, 2, np.nan)),
        *((NStepTdAgent, {"n": value}, "n must") for value in (0, 1.5, np.nan)),
        (TdAgent, {"initial_value": np.inf}, "initial_value"),
        (TdAgent, {"seed": -1}, "seed"),
        (McAgent, {"visits": "last"}, "visits"),
        (TdAgent, {"policy": np.ones((12, 3)) / 3}, r"shape \(12, 3\)"),
        (TdAgent, {"policy": np.ones((12, 4)) / 3}, "sum to 1"),
        (TdAgent, {"policy": np.full((12, 4), np.nan)}, "sum to 1"),
        (TdAgent, {"policy": [[2, -1, 0, 0]] * 12}, "negative"),
        (TdAgent, {"policy": [-1] * 12}, r"integers in \[0, 4\)"),
        (TdAgent, {"policy": {0: {0: 1}}}, "state 1 is missing"),
        (TdAgent, {"policy": {(3, 0): {0: 1}}}, "not among the rows"),
        (TdAgent, {"policy": "random"}, "Cannot read the policy"),
        (agents.QLearningAgent, {"epsilon": 2}, "epsilon"),
        (agents.QLearningAgent, {"alpha": None, "alpha_decay": 0.9}, "1/N"),
        (agents.DynaQAgent, {"planning_steps": -1}, "planning_steps"),
        (agents.DynaQAgent, {"planning_steps": 1, "bonus": -1}, "bonus"),
        (agents.PrioritizedSweepingAgent, {"planning_steps": 0}, "planning_steps"),
        (agents.TrueOnlineTdAgent, {"lambda_": 0.5, "alpha": None}, "alpha"),
        (TdLambdaAgent, {"lambda_": 0.5, "traces": "dutch"}, "'accumulating' or 'replacing'"),
        (agents.OffPolicyMcAgent, {"sampling": "plain"}, "'weighted' or 'ordinary'"),
        (agents.McControlAgent, {"exploring_starts": "no"}, "exploring_starts"),
    ],
)
def test_invalid_arguments_raise_value_error(book, agent_class, options, message):
    with pytest.raises(ValueError, match=message):
        agent_class(book, **{"gamma": 0.9} | options)


@pytest.mark.parametrize("name", AGENTS_EXCEPT_R_MAX)
def test_nan_reward_raises_before_table_is_modified(book, name):
    agent = ALL_AGENTS[name](book, gamma=0.9)
    with pytest.raises(FloatingPointError, match="NaN"):
        feed_episode(agent, [A, B], [np.nan])
    assert not agent.V.any()


@pytest.mark.parametrize(
    "cls", [agents.PredictionAgent, agents.ControlAgent, *(method.agent_class for method in agents.METHODS.values())]
)
def test_docstring_documents_every_parameter(cls):
    parameters = inspect.signature(cls).parameters
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())
    assert {"env", "gamma", "alpha", "initial_value", "seed"} <= parameters.keys()
    documented = [
        line.split(":")[0].strip() for line in cls.__doc__.split("Args:")[1].splitlines() if line[4:5].isalpha()
    ]
    assert documented == list(parameters)
    assert "the discount" in pydoc.render_doc(cls)


def test_registry_contains_every_tabular_agent():
    public = {getattr(agents, name) for name in agents.__all__ if name.endswith("Agent")}
    concrete = public - {agents.PredictionAgent, agents.OffPolicyAgent, agents.ControlAgent}
    linear = {agents.LinearMcAgent, agents.LinearTdAgent, agents.TdcAgent, agents.LstdAgent}  # These require features.
    assert {method.agent_class for method in agents.METHODS.values()} == concrete - linear


class CustomUpdate(agents.ControlAgent):
    def update(self, state, action, reward, next_state, terminated, truncated):
        self.learn(self.Q, (state, action), reward)


class CallsSuper(agents.SarsaAgent):
    def update(self, *step):
        super().update(*step)


class ReplaysThroughSuper(agents.QLearningAgent):
    def update(self, *step):
        super().update(*step)
        self.plan()

    def get_action(self, state):
        self.plan()
        return super().get_action(state)

    def plan(self):
        super().update(2, 3, 1.0, 3, True, False)


class ReplaysRecursively(agents.ControlAgent):
    def update(self, s, a, r, s2, terminated, truncated, is_real=True):
        if is_real:
            self.update(2, 3, 1.0, 3, True, False, is_real=False)


class DecaysManually(agents.ControlAgent):
    def update(self, state, action, reward, next_state, terminated, truncated):
        self.epsilon *= self.epsilon_decay if terminated or truncated else 1


class DefinesDecayAttribute(agents.QLearningAgent):
    def update(self, s, a, r, s2, terminated, truncated, info=None):
        self.decay = 0.999
        self.alpha *= self.decay


class UpdateMixin:
    update = CustomUpdate.update.__wrapped__


@pytest.mark.parametrize(
    "cls",
    [
        CustomUpdate,
        CallsSuper,
        ReplaysThroughSuper,
        ReplaysRecursively,
        DecaysManually,
        type("ReusesUpdate", (agents.ControlAgent,), {"update": CustomUpdate.update}),
        DefinesDecayAttribute,
        type("UsesMixin", (UpdateMixin, agents.ControlAgent), {}),
    ],
)
def test_epsilon_decays_once_per_episode_with_custom_update(book, cls):
    agent = cls(book, gamma=0.9, epsilon=1, epsilon_decay=0.9)
    train(agent, book, episodes=49)
    feed_episode(agent, [A, B, D], [0, 0])
    assert agent.epsilon == pytest.approx(0.9**50)


def test_decay_wrapper_preserves_arguments_and_return_value(book):
    class CustomAgent(agents.ControlAgent):
        def update(self, s, a, r, s2, done, timed_out=False, **kwargs):
            return r, kwargs

    agent = CustomAgent(book, gamma=0.9, epsilon=1, epsilon_decay=0.5)
    assert (agent.update(A, 0, 3, B, False, info=1), agent.epsilon) == ((3, {"info": 1}), 1)
    assert (agent.update(s=A, a=0, r=4, s2=B, done=False, timed_out=True), agent.epsilon) == ((4, {}), 0.5)


def test_sample_average_rejects_table_without_update_counts(book):
    agent = agents.QLearningAgent(book, gamma=0.9, alpha=None)
    with pytest.raises(ValueError, match="own table only"):
        agent.learn(agent.Q.copy(), (A, 0), 1.0)


def test_decay_requires_full_update_signature(book):
    cls = type("FiveArguments", (agents.ControlAgent,), {"update": lambda self, s, a, r, s2, done: None})
    cls(book, gamma=0.9).update(A, 0, 0.0, B, True)
    with pytest.raises(ValueError, match="episode ends cannot be detected"):
        cls(book, gamma=0.9, epsilon_decay=0.9)


@pytest.mark.parametrize("name", AGENTS_EXCEPT_R_MAX)
@pytest.mark.parametrize("in_place", [True, False])
def test_training_preserves_restored_optimal_table(name, in_place):
    env = make_grid("cliff", step_reward=-2)
    optimal = agents.value_iteration(env, gamma=1)
    options = {"policy": optimal.pi} if name in PREDICTION_AGENTS else {"epsilon": 0, "min_epsilon": 0}
    # Without these overrides, the two agents would modify a table that is already exact.
    options |= {"ordinary": {"behavior": optimal.pi}, "dyna+": {"bonus": 0}}.get(name, {})
    agent = ALL_AGENTS[name](env, gamma=1, **options)
    table_name = "V" if name in PREDICTION_AGENTS else "Q"
    if in_place:
        getattr(agent, table_name)[:] = getattr(optimal, table_name)
    else:
        setattr(agent, table_name, getattr(optimal, table_name).copy())
    train(agent, env, episodes=5, seed=0)
    np.testing.assert_allclose(getattr(agent, table_name), getattr(optimal, table_name))


@pytest.mark.parametrize("name", AGENTS_EXCEPT_R_MAX)
def test_watcher_receives_update_records(book, name):
    agent = ALL_AGENTS[name](book, gamma=0.9, alpha=0.5, initial_value=2)
    updates = []
    agent.watcher = updates.append
    feed_episode(agent, [B, D], [4])
    is_weighted = name in ("weighted", "off-policy mc control")  # Their first update has W/C = 1.
    assert updates[0][1:] == (2, 4, 4 if is_weighted else 3)
    assert updates[0].entry == B if name in PREDICTION_AGENTS else updates[0].entry[-2:] == (B, 0)


def test_behavior_can_differ_from_target_policy(book):
    agent = type("CustomAgent", (agents.PredictionAgent,), {})(book, gamma=0.9, policy=[1] * 12)
    assert agent.behavior is agent.pi
    agent.behavior = [2] * 12
    agent.pi = [3] * 12
    assert (agent.get_action(0), agent.pi[0].argmax(), agent.behavior[0].argmax()) == (2, 3, 2)
    with pytest.raises(ValueError, match="TdAgent is on-policy"):
        TdAgent(book, gamma=0.9).behavior = [2] * 12


@pytest.mark.parametrize("method", agents.METHODS.values(), ids=agents.METHODS)
def test_every_argument_is_an_attribute(book, method):
    agent = method.agent_class(book, gamma=0.9, **method.defaults)
    for name, parameter in list(inspect.signature(method.agent_class).parameters.items())[1:]:
        expected = ({"gamma": 0.9, "policy": 0.25, "behavior": 0.25} | method.defaults).get(name, parameter.default)
        assert np.all(getattr(agent, name) == expected), name


def test_class_attribute_overrides_default(book):
    class HighEpsilon(agents.QLearningAgent):
        epsilon = 0.5

    class CustomConstructor(HighEpsilon):
        def __init__(self, env):
            super().__init__(env, gamma=0.9)

    class FirstVisitMc(McAgent):
        gamma = 0.5
        visits = "first"
        policy = [1] * 12

    assert [HighEpsilon(book, gamma=0.9).epsilon, CustomConstructor(book).epsilon] == [0.5, 0.5]
    assert HighEpsilon(book, gamma=0.9, epsilon=0.2).epsilon == 0.2
    feed_episode(agent := FirstVisitMc(book), [A, B, A, D], [1, 0, 4])
    assert (agent.V[A], agent.get_action(A)) == (2, 1)
    with pytest.raises(ValueError, match="epsilon"):
        type("InvalidEpsilon", (HighEpsilon,), {"epsilon": 7})(book, gamma=0.9)
    with pytest.raises(TypeError, match="Rename the method"):
        type("NameCollision", (TdAgent,), {"policy": lambda self, state: 0})(book, gamma=0.9)


def test_subclass_can_declare_new_parameter(book):
    @agents.with_arguments
    class CustomAgent(agents.OffPolicyTdAgent):
        scale: float

        def set_up(self, env):
            super().set_up(env)
            self.V[:] = self.scale * self.rho[:, 0]

    assert CustomAgent(book, gamma=0.9, scale=3, behavior=[[0.5, 0.3, 0.1, 0.1]] * 12).V[0] == 1.5
    assert list(inspect.signature(CustomAgent).parameters)[-1] == "scale"
    for arguments, message in [({}, "missing.*'scale'"), ({"scale": 1, "scael": 1}, "unexpected.*'scael'")]:
        with pytest.raises(TypeError, match=message):
            CustomAgent(book, gamma=0.9, **arguments)


def test_values_can_be_a_property(book):
    class SingleWeightAgent(agents.PredictionAgent):
        weight = 0.0
        V = property(lambda self: np.full(12, self.weight))

        def update(self, state, action, reward, next_state, terminated, truncated):
            self.weight += reward

    result = agents.compare(book, {"a": SingleWeightAgent}, gamma=0.9, runs=1, episodes=1, seed=0)
    [[episode_return]] = result.returns["a"]
    assert result.errors["a"][0, 0] == pytest.approx(agents.rms_error(np.full(12, episode_return), book, gamma=0.9))


def test_subclass_can_override_default_behavior(book):
    biased_policy = [[0.5, 0.3, 0.1, 0.1]] * 12
    cls = type("CustomAgent", (agents.OffPolicyTdAgent,), {"behavior": biased_policy})
    assert (cls(book, gamma=0.9).rho[0, 0], cls(book, gamma=0.9, behavior=None).rho[0, 0]) == (0.5, 1)


def test_mutable_default_is_copied_per_instance(book):
    @agents.with_arguments
    class CustomAgent(TdAgent):
        visit_counts: np.ndarray = np.zeros(3)

    CustomAgent(book, gamma=0.9).visit_counts += 1
    assert not CustomAgent(book, gamma=0.9).visit_counts.any()


def test_parameter_assignment_is_applied_or_rejected(book):
    agent = McAgent(book, gamma=0.9)
    agent.policy = [2] * 12
    assert (agent.get_action(0), agent.policy[0], agent.pi[0, 2]) == (2, 2, 1)
    agent.visits = "first"
    with pytest.raises(ValueError, match="visits cannot change after construction: it was 'every'"):
        train(agent, book, steps=1)


def test_decay_rejects_update_assigned_after_class_creation(book):
    cls = type("CustomAgent", (agents.ControlAgent,), {})
    cls.update = UpdateMixin.update
    with pytest.raises(ValueError, match="Define it in the class"):
        cls(book, gamma=0.9, epsilon_decay=0.9)


@pytest.mark.parametrize(
    "name", [name for name in AGENTS_EXCEPT_R_MAX if name not in ("true online", "expected", "double")]
)
def test_alpha_power_sets_step_size_exponent(book, name):
    make_agent = partial(ALL_AGENTS[name], book, gamma=0, alpha=None, alpha_power=0.5)
    if name in ("weighted", "off-policy mc control"):
        with pytest.raises(ValueError, match="alpha_power must be 1"):
            make_agent()
        return
    agent = make_agent(**{"planning_steps": 0} if "dyna" in name else {})
    for reward in (4, 8):
        feed_episode(agent, [A, D], [reward])
    assert agent.V[A] == pytest.approx(4 + 4 / np.sqrt(2))
    with pytest.raises(ValueError, match="Pass alpha=None"):
        make_agent(alpha=0.1)


@pytest.mark.parametrize("name", AGENTS_EXCEPT_R_MAX)
def test_initial_value_accepts_and_copies_table(book, name):
    table = np.arange(12.0) if name in PREDICTION_AGENTS else np.arange(48.0).reshape(12, 4)
    agent = ALL_AGENTS[name](book, gamma=0.9, initial_value=table)
    np.testing.assert_array_equal(getattr(agent, "Q", agent.V), table)
    train(agent, book, steps=50, seed=0)
    assert table.ravel().tolist() == list(range(table.size))
    for invalid_table, message in [(table[1:], "shape"), (table * np.nan, "finite")]:
        with pytest.raises(ValueError, match=message):
            ALL_AGENTS[name](book, gamma=0.9, initial_value=invalid_table)


@pytest.mark.parametrize(
    ("agent_class", "options", "name"),
    [
        (agents.LstdAgent, {"features": np.eye(12)}, "w"),
        (agents.LinearTdAgent, {"features": np.eye(12)}, "V"),
        (agents.QLearningAgent, {}, "V"),
    ],
)
def test_assignment_to_computed_table_raises(book, agent_class, options, name):
    with pytest.raises(ValueError, match="read-only"):
        getattr(agent_class(book, gamma=0.9, **options), name)[:] = 1


def test_subclass_without_methods_inherits_divergence_threshold():
    class Subclass(agents.LinearTdAgent):
        pass

    env = gym.make("gridworld_gym/Baird-v0")
    options = {"policy": [1] * 7, "behavior": [[6 / 7, 1 / 7]] * 7, "initial_weights": [1, 1, 1, 1, 1, 1, 10, 1]}
    with pytest.raises(FloatingPointError, match="diverged"):
        agents.train(Subclass(env, gamma=0.99, features=env.unwrapped.features, **options), env, steps=5000, seed=0)


def test_factory_may_have_annotation_that_is_undefined_at_runtime():
    def make_agent(env: UndefinedType, gamma: float):  # noqa: F821
        return agents.TdAgent(env, gamma=gamma)

    result = agents.compare("GridWorld-v0", {"td": make_agent}, gamma=0.9, runs=2, episodes=5, seed=0)
    assert len(result.errors["td"]) == 2


@pytest.mark.slow
def test_long_job_runs_if_numba_is_disabled():
    code = """
        import gymnasium as gym, agents, gridworld_gym
        env = gym.make("GridWorld-v0")
        print(agents.train(agents.TdAgent(env, gamma=0.9), env, steps=300_000, seed=0).lengths.sum() > 299_000)
    """
    assert run_python(code, NUMBA_DISABLE_JIT="1") == "True"
