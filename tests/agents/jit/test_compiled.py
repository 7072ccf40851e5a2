import contextlib
import functools
import math
import signal
import sys
import tracemalloc
from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
from helpers import ALL_AGENTS, make_fickle_taxi, make_grid, run_python

import agents
from agents import Memory, NotCompilable, TdAgent, compilable, train
from agents.jit import compiled_loop, dispatch
from agents.training.trainer import Trainer

pytest.importorskip("numba")


def train_and_snapshot(make_agent, env, compiled, **length):
    """Train twice, the second time without a seed, and return the histories and the final agent and env state."""
    agent = make_agent(env, gamma=0.9)
    histories = [train(agent, env, seed=seed, compiled=compiled, **length) for seed in (3, None)]
    assert compiled is None or histories[0].compiled == compiled
    numeric_attributes = {
        name: value for name, value in vars(agent).items() if isinstance(value, np.ndarray | int | float | list)
    }
    episodes = [(history.returns, history.lengths, history.truncated) for history in histories]
    return numeric_attributes, episodes, agent.rng.random(), env.np_random.random(), env.unwrapped.s


def assert_backends_identical(make_agent, env, **length):
    np.testing.assert_equal(
        train_and_snapshot(make_agent, env, True, **length), train_and_snapshot(make_agent, env, False, **length)
    )


@pytest.mark.parametrize("name", ALL_AGENTS)
@pytest.mark.slow
def test_backends_are_bit_identical(name):
    make_agent = ALL_AGENTS[name]
    assert_backends_identical(make_agent, make_grid(max_episode_steps=20), episodes=100)
    assert_backends_identical(
        make_agent, make_grid("windy", gusts=True, slip=0.1, start="anywhere", max_episode_steps=-1), steps=5001
    )
    assert_backends_identical(make_agent, gym.make("FrozenLake-v1"), episodes=200)


@pytest.mark.parametrize("name", ["Taxi-v4", "CliffWalking-v1", "FrozenLake8x8-v1"])
def test_backends_match_on_toy_text_envs_with_stochastic_policy(name):
    env = agents.Indexed(gym.make(name))
    policy = np.random.default_rng(0).dirichlet(np.ones(env.action_space.n), size=env.observation_space.n)
    assert_backends_identical(functools.partial(TdAgent, policy=policy), env, steps=3000)


@pytest.mark.parametrize("name", ["mc first", "n-step", "lambda", "sarsa"])
@pytest.mark.slow
def test_switching_backend_mid_episode_preserves_results(monkeypatch, name):
    env = make_grid("windy", slip=0.3, start="anywhere")
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 1)
    assert train(ALL_AGENTS[name](env, gamma=0.9), env, episodes=8, seed=3).compiled
    np.testing.assert_equal(
        *(train_and_snapshot(ALL_AGENTS[name], env, compiled, episodes=8) for compiled in (None, False))
    )


def test_float32_rewards_compile_but_float32_probabilities_do_not():
    env = gym.make("FrozenLake-v1")
    for row in env.unwrapped.P.values():
        for action in row:
            row[action] = [(p, s2, np.float32(r - 0.04), terminated) for p, s2, r, terminated in row[action]]
    assert_backends_identical(agents.McAgent, env, steps=2000)
    env.unwrapped.P[0][0] = [(np.float32(p), *rest) for p, *rest in env.unwrapped.P[0][0]]
    with pytest.raises(NotCompilable, match="float32"):
        train(TdAgent(env, gamma=0.9), env, steps=1, compiled=True)


def make_agent_with_env_rng(env, gamma):
    agent = TdAgent(env, gamma=gamma)
    agent.rng = env.np_random
    return agent


def make_agent_with_watcher(env, gamma):
    agent = TdAgent(env, gamma=gamma)
    agent.watcher = id
    return agent


class EnvSubclass(type(make_grid().unwrapped)):
    pass


def patch_method(obj, name):
    setattr(obj, name, functools.partial(getattr(obj, name)))
    return obj


@pytest.mark.parametrize(
    ("make_env", "make_agent", "reason"),
    [
        (make_grid, type("UserAgent", (TdAgent,), {}), "not marked @compilable"),
        (make_grid, lambda env, gamma: patch_method(TdAgent(env, gamma=gamma), "eval"), "eval has been patched"),
        (lambda: patch_method(make_grid(), "step"), TdAgent, "step has been patched"),
        (lambda: patch_method(make_grid().unwrapped, "reset"), TdAgent, "reset has been patched"),
        (EnvSubclass, TdAgent, "EnvSubclass is not"),
        (lambda: gym.wrappers.RecordEpisodeStatistics(make_grid()), TdAgent, "RecordEpisodeStatistics"),
        (lambda: make_grid(render_mode="human"), TdAgent, "human"),
        (make_fickle_taxi, TdAgent, "fickle"),
        (make_grid, make_agent_with_watcher, "has a watcher"),
        (make_grid, make_agent_with_env_rng, r"same object as env\.np_random"),
    ],
)
def test_jit_blocker_forces_python_loop(make_env, make_agent, reason, monkeypatch):
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 1)
    with make_env() as env:
        env.metadata["render_fps"] = 1e6 if env.render_mode else env.metadata["render_fps"]
        with pytest.raises(NotCompilable, match=reason):
            train(make_agent(env, gamma=0.9), env, steps=10, compiled=True)
        assert not train(make_agent(env, gamma=0.9), env, steps=50).compiled


@pytest.mark.parametrize(
    ("owner", "name"),
    [(TdAgent, "eval"), (TdAgent, "learn"), (EnvSubclass.__base__, "step"), (gym.wrappers.TimeLimit, "step")],
)
def test_patched_class_is_not_compilable(book, monkeypatch, owner, name):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(original)(lambda *args: original(*args)))
    with pytest.raises(NotCompilable, match="patched"):
        train(TdAgent(book, gamma=0.9), book, steps=10, compiled=True)


def halve_value(x):
    return x / 2


@compilable
class AllFeaturesAgent(agents.PredictionAgent):
    """Uses the language features that the manual lists as compilable."""

    def __init__(self, env, gamma):
        super().__init__(env, gamma=gamma)
        self.steps = 0
        self.trace = np.zeros(self.n_states)
        self.recent_rewards = Memory(float)
        self.metadata = {"unused": "An attribute of an unsupported type is allowed if compiled code never reads it."}

    @property
    def decaying_step_size(self):
        return 1 / np.sqrt(self.steps)

    def compute_scaled_target(self, reward, state, scale=1.0):
        return scale * reward + self.gamma * self.V[state]

    def update(self, state, action, reward, next_state, terminated, truncated):
        self.steps += 1
        self.recent_rewards.append(reward + self.rng.normal())
        noisy_reward = self.recent_rewards.pop(0) if len(self.recent_rewards) > 3 else 0.0
        self.trace *= halve_value(self.gamma)
        self.trace[state] = self.pi[state, action]
        self.V += (
            self.decaying_step_size
            * (self.compute_scaled_target(noisy_reward, next_state, scale=0.5) - self.V[state])
            * self.trace
        )


@compilable
class EpsilonDecayAgent(agents.ControlAgent):
    def update(self, s, a, r, s2, terminated, truncated):
        self.learn(self.Q, (s, a), r + self.gamma * self.best_value(s2) * (not terminated))
        if terminated or truncated:
            self.epsilon = self.epsilon / (1 + self.epsilon)


@pytest.mark.slow
def test_backends_match_with_user_defined_epsilon_decay(book):
    assert_backends_identical(EpsilonDecayAgent, book, episodes=30)


def test_long_initial_episodes_do_not_trigger_compilation():
    env = make_grid("windy")
    assert not train(EpsilonDecayAgent(env, gamma=1, alpha=0.5), env, episodes=2000, seed=0).compiled


def test_backends_match_for_user_defined_agent(book):
    assert_backends_identical(AllFeaturesAgent, book, steps=3000)


def make_agent_class(update):
    def __init__(self, env, gamma):
        TdAgent.__init__(self, env, gamma=gamma)
        self.one_and_infinity = np.array([1, np.inf])
        self.log = []
        self.total = 0
        self.float32_array = np.zeros(2, np.float32)
        self.states = Memory(int)
        self.int32_array = np.ones(2, np.int32)
        self.matrix = np.ones((2, 2))

    return compilable(type("UserAgent", (TdAgent,), {"__init__": __init__, "update": update}))


def add_float_to_int(self, s, a, r, s2, terminated, truncated):
    self.total += r


def rebind_array(self, s, a, r, s2, terminated, truncated):
    self.V = self.V * 0.5


def create_attribute(self, s, a, r, s2, terminated, truncated):
    self.last_state = s


def rebind_array_to_modified_copy(self, s, a, r, s2, terminated, truncated):
    V = self.V.copy()
    V *= 0.5
    self.V = V


def call_property_setter(self, s, a, r, s2, terminated, truncated):
    self.pi = self.pi


def read_unbound_local(self, s, a, r, s2, terminated, truncated):
    if terminated:
        target = r
    elif not truncated:
        target = r + self.V[s2]
    self.V[s] = target


def add_overlapping_slices(self, s, a, r, s2, terminated, truncated):
    V = self.V
    V[1:] += V[:-1]


def add_floats_to_int_array(self, s, a, r, s2, terminated, truncated):
    self.int32_array += self.V[:2]


def add_transpose(self, s, a, r, s2, terminated, truncated):
    self.matrix += self.matrix.T


def compute_reciprocal(n):
    return n**-1


class SuperCaller:
    def call_super(self, s, a, r, s2, terminated, truncated):
        super().update(s, a, r, s2, terminated, truncated)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (
            lambda self, s, a, r, s2, terminated, truncated: self.log.append(s),
            r"self\.log has unsupported type list \(line \d+\)",
        ),
        (lambda self, s, a, r, s2, terminated, truncated: self.float32_array[0], "unsupported type float32"),
        (lambda self, s, a, r, s2, terminated, truncated: open("x"), "open"),  # noqa: SIM115
        (lambda self, s, a, r, s2, terminated, truncated: np.random.random(), "self.rng"),
        (lambda self, s, a, r, s2, terminated, truncated: [np.random.random() for _ in range(2)], "self.rng"),
        (lambda self, s, a, r, s2, terminated, truncated: (lambda: np.random.random())(), "self.rng"),
        ((lambda xp: lambda self, s, a, r, s2, terminated, truncated: xp.random.random())(np), "self.rng"),
        (lambda self, *step: self.eval(1), r"UserAgent\.eval"),
        (add_float_to_int, "self.total has type int"),
        (rebind_array, "rebinds self.V"),
        (rebind_array_to_modified_copy, "rebinds self.V"),
        (call_property_setter, "assigns to self.pi"),
        (lambda self, s, a, r, s2, terminated, truncated: r * ~terminated, "use the not operator"),
        (lambda self, s, a, r, s2, terminated, truncated: compute_reciprocal(s), "negative power"),
        (lambda self, s, a, r, s2, terminated, truncated: self.states.append(r), r"Use Memory\(float\)"),
        (lambda self, s, a, r, s2, terminated, truncated: sum([x for x in self.states]), "index a Memory"),  # noqa: C416
        (lambda self, s, a, r, s2, terminated, truncated: self.rng.integers(4), "both bounds"),
        (lambda self, s, a, r, s2, terminated, truncated: self.rng.choice(4), "choice is not supported"),
        (read_unbound_local, "target may be read before assignment"),
        (add_overlapping_slices, "overlapping operands"),
        (lambda self, s, a, r, s2, terminated, truncated: round(r, 2), "rounds ties differently"),
        (add_floats_to_int_array, "UserAgent.update cannot be compiled"),
        (add_transpose, "overlapping operands"),
        (lambda self, s, a, r, s2, terminated, truncated: (self.V[s] > 0) + (self.V[s2] > 0), "two bools"),
        (
            lambda self, s, a, r, s2, terminated, truncated: self.int32_array[0] * self.int32_array[1],
            "narrower than 64 bits",
        ),
        (lambda self, s, a, r, s2, terminated, truncated: np.sqrt(self.int32_array[0]), "narrower than 64 bits"),
        (lambda self, s, a, r, s2, terminated, truncated: np.float32(r) * 0.1, "float32"),
        (lambda self, s, a, r, s2, terminated, truncated: np.add(self.V[1:], self.V[:-1], self.V[1:]), "may overlap"),
        (create_attribute, "self.last_state does not exist"),
        (SuperCaller.call_super, "super"),
    ],
)
@pytest.mark.slow
def test_unsupported_code_raises_with_concise_message(book, update, message):
    with pytest.raises(NotCompilable, match=message) as exc_info:
        train(make_agent_class(update)(book, gamma=0.9), book, steps=10, compiled=True)
    assert len(str(exc_info.value)) < 400


@pytest.mark.parametrize("item_count", [3, 40, 2000])
@pytest.mark.slow
def test_memory_accepts_any_number_of_appends_per_step(book, item_count):
    def update(self, s, a, r, s2, terminated, truncated):
        for item in range(item_count):
            self.states.append(item)

    agent = make_agent_class(update)(book, gamma=0.9)
    train(agent, book, steps=600_000 // item_count, compiled=True)
    assert agent.states == list(range(item_count)) * (600_000 // item_count)


@pytest.mark.slow
def test_semantic_checks_accept_safe_operations(book):
    def update(self, s, a, r, s2, terminated, truncated):
        self.int32_array[a % 2] += 1
        self.matrix[0] += self.matrix[1]
        self.matrix[1] *= 0.5 * self.matrix[1]
        self.V[1:] += self.V[:-1].copy()
        self.V *= 0.25
        self.V[s] += (r > 0) + 1 / self.int32_array[0]

    assert_backends_identical(make_agent_class(update), book, steps=500)


def make_delayed_failure_class(compute):
    """Return an agent class that calls `compute(self, n)`, where n reaches 0 long after the consistency check."""

    def update(self, s, a, r, s2, terminated, truncated):
        self.total += 1
        self.states.append(s)
        self.V[s] += 0.1 * (r + self.rng.random() - self.V[s])
        self.N[0] = self.total - 20_000
        self.V[s2] += min(compute(self, self.total - 20_000), 7.0) * 1e-3

    return make_agent_class(update)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.slow
def test_division_by_zero_array_entry_returns_infinity(book):
    assert_backends_identical(make_delayed_failure_class(lambda self, n: 1 / self.N[0]), book, steps=30_000)


@pytest.mark.parametrize(
    ("compute", "error"),
    [
        (lambda self, n: 1 / n, ZeroDivisionError),
        (lambda self, n: 5 % n, ZeroDivisionError),
        (lambda self, n: math.log(abs(n)), ValueError),
        (lambda self, n: math.sqrt(-n - 1), ValueError),
        (lambda self, n: math.exp(1000.0 * (n == 0)), OverflowError),
        (lambda self, n: int(self.one_and_infinity[int(n == 0)]), OverflowError),
    ],
)
@pytest.mark.slow
def test_backends_raise_same_exception_at_same_step(book, compute, error):
    tables = []
    for compiled in (False, True):
        agent = make_delayed_failure_class(compute)(book, gamma=0.9)
        with pytest.raises(error):
            train(agent, book, steps=30_000, seed=0, compiled=compiled)
        assert agent.total == len(agent.states) == 20_000
        tables.append(agent.V)
    np.testing.assert_allclose(*tables, rtol=1e-12)


@pytest.mark.slow
def test_consistency_check_detects_aliasing_that_static_checks_miss(book):
    def update(self, s, a, r, s2, terminated, truncated):
        self.V[s] += 1
        self.tail_view += self.head_view

    agent = make_agent_class(update)(book, gamma=0.9)
    shared_array = np.ones(4)
    agent.tail_view = shared_array[1:]
    agent.head_view = shared_array[:-1]
    with pytest.raises(NotCompilable, match="failed the consistency check"):
        train(agent, book, steps=20, compiled=True)
    assert (agent.V.any(), shared_array.tolist()) == (False, [1] * 4)


@pytest.mark.slow
def test_global_array_compiles_unless_it_aliases_agent_table(book):
    table = np.arange(12.0)
    cls = make_agent_class(lambda self, s, a, r, s2, terminated, truncated: self.learn(self.V, s, table[s2]))
    assert_backends_identical(cls, book, steps=100)
    agent = cls(book, gamma=0.9)
    agent.V = table[:]
    with pytest.raises(NotCompilable, match="through a global"):
        train(agent, book, steps=1, compiled=True)


@pytest.mark.slow
def test_modified_named_tuple_invalidates_cache(book):
    for fields, expected in [("first second", 1), ("second first", 2)]:
        Pair = namedtuple("Pair", fields)
        cls = make_agent_class(lambda self, s, a, r, s2, terminated, truncated: self.V.fill(Pair(1.0, 2.0).first))  # noqa: B023
        agent = cls(book, gamma=0.9)
        train(agent, book, steps=1, compiled=True)
        assert agent.V[0] == expected


def test_backend_does_not_depend_on_earlier_jobs(book):
    for cls in (AllFeaturesAgent, TdAgent):
        assert train(cls(book, gamma=0.9), book, steps=dispatch.JIT_THRESHOLD).compiled
        assert not train(cls(book, gamma=0.9), book, steps=2 * dispatch.BINDING_COST).compiled
    assert train(AllFeaturesAgent(book, gamma=0.9), book, episodes=30_000, seed=0).compiled


@pytest.mark.parametrize(("cls", "expected"), [(AllFeaturesAgent, [True, False]), (TdAgent, [True, True])])
def test_only_built_in_agents_stay_compiled_near_the_end_of_a_job(book, monkeypatch, cls, expected):
    backends = []
    finish = Trainer.finish
    monkeypatch.setattr(Trainer, "finish", lambda self, loop: backends.append(loop is not None) or finish(self, loop))
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 12_000)
    train(cls(book, gamma=0.9), book, steps=12_000, callback=lambda agent, done: None, every=6_000)
    assert backends == expected


def test_compare_compiles_when_episodes_exceed_their_estimate(monkeypatch):
    backends = []
    finish = Trainer.finish
    monkeypatch.setattr(Trainer, "finish", lambda self, loop: backends.append(loop is not None) or finish(self, loop))
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 10_000)
    env = make_grid("cliff")  # It has 192 state-action pairs, and a random episode nearly always lasts 1,000 steps.
    agents.compare(env, {"td": TdAgent}, gamma=0.9, runs=4, episodes=5, seed=0, n_jobs=1)
    assert backends == [False, True, True, True]


def test_agent_compiles_after_epsilon_is_set_to_integer_zero(book):
    agent = agents.QLearningAgent(book, gamma=0.9)
    agent.epsilon = 0
    assert train(agent, book, steps=10, compiled=True).compiled


@pytest.mark.slow
def test_modified_numba_helper_invalidates_cache(book):
    import numba

    for helper, expected in [(lambda x: x + 1.0, 1), (lambda x: x + 2.0, 2)]:
        ufunc = numba.vectorize(helper)
        cls = make_agent_class(lambda self, s, a, r, s2, terminated, truncated: self.V.fill(ufunc(0.0)))  # noqa: B023
        agent = cls(book, gamma=0.9)
        train(agent, book, steps=1, compiled=True)
        assert agent.V[0] == expected


def test_default_backend_warns_and_falls_back_to_python(book, monkeypatch):
    monkeypatch.setattr(dispatch, "JIT_THRESHOLD", 1)
    agent = make_agent_class(lambda self, s, *rest: self.log.append(s))(book, gamma=0.9)
    with pytest.warns(UserWarning, match="Python loop"):
        train(agent, book, steps=100_000)
    assert len(agent.log) == 100_000


@pytest.mark.slow
def test_compiled_loop_rejects_invalid_indices_and_actions(book):
    with pytest.raises(IndexError):
        train(
            make_agent_class(lambda self, s, a, r, s2, terminated, truncated: self.learn(self.V, s + 12, r))(
                book, gamma=0.9
            ),
            book,
            steps=5,
            compiled=True,
        )
    out_of_range_class = compilable(type("OutOfRangeAgent", (TdAgent,), {"get_action": lambda self, state: 4}))
    with pytest.raises(ValueError, match="Invalid action"):
        train(out_of_range_class(book, gamma=0.9), book, steps=5, compiled=True)
    float_action_class = compilable(type("FloatActionAgent", (TdAgent,), {"get_action": lambda self, state: 1.5}))
    with pytest.raises(NotCompilable, match="must return an integer"):
        train(float_action_class(book, gamma=0.9), book, steps=5, compiled=True)


PRELUDE = """
        import sys, gymnasium as gym, gridworld_gym, agents
        env = gym.make("GridWorld-v0")
"""


@pytest.mark.slow
def test_disk_cache_is_reused_until_code_changes(tmp_path):
    """The class is in a script without a file, as in a notebook; its helper and constant are in a module."""
    code = """
        import numba.core.event, rule
        @agents.compilable
        class UserAgent(agents.TdAgent):
            def eval(self, state, reward, next_state, done):
                self.V[0] = helper() + rule.CONSTANT + {}
        helper = rule.helper
        agent = UserAgent(env, gamma=0.9)
        with numba.core.event.install_recorder("numba:compile") as compiles:
            agents.train(agent, env, steps=1, compiled=True)
        print(int(agent.V[0]), bool(compiles.buffer))
    """

    def run_script(helper_value, constant, literal):
        (tmp_path / "rule.py").write_text(f"CONSTANT = {constant}\ndef helper():\n    return {helper_value}\n")
        env_vars = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        return run_python(PRELUDE + code.format(literal), cwd=tmp_path, **env_vars)

    versions = [(1, 10, 100), (1, 10, 100), (2, 10, 100), (2, 20, 100), (2, 20, 200)]
    assert [run_script(*version) for version in versions] == [
        "111 True",
        "111 False",
        "112 True",
        "122 True",
        "222 True",
    ]


def test_small_job_does_not_import_numba():
    code = """
        agents.train(agents.TdAgent(env, gamma=0.9), env, episodes=200)
        print("numba" in sys.modules)
    """
    assert run_python(PRELUDE + code) == "False"


PRINT_WARNINGS_SCRIPT = """
        import warnings
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_: print("warning:", message)
        agents.jit.dispatch.JIT_THRESHOLD = 1
        for _ in range(2):
            print(agents.train(agents.TdAgent(env, gamma=0.9), env, steps=10).compiled)
        print(round(agents.value_iteration(env, gamma=0.9).V[8], 6))
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise ImportError('Numba needs an older NumPy')", "Numba needs an older NumPy"),
        ("__version__ = '0.68.1'", "cannot import name"),
        ("raise ModuleNotFoundError('No numba', name='numba')", None),
    ],
)
def test_numba_import_failure_warns_once_if_installed(tmp_path, source, cause):
    (tmp_path / "numba.py").write_text(source)
    force_compile_script = """
        try:
            agents.train(agents.TdAgent(env, gamma=0.9), env, steps=1, compiled=True)
        except agents.NotCompilable as error:
            print(error)
    """
    output = run_python(PRELUDE + PRINT_WARNINGS_SCRIPT + force_compile_script, cwd=tmp_path)
    *warning_lines, first_compiled, second_compiled, value, error_message = output.splitlines()
    assert (first_compiled, second_compiled, value) == ("False", "False", "0.6561")
    assert [cause in line for line in warning_lines] == ([True] if cause else [])
    assert error_message.startswith("The compiled loop requires numba, from the extra 'fast': ")


@pytest.mark.slow
def test_corrupt_cache_warns_once_and_is_rebuilt(tmp_path):
    def run_script():
        return run_python(PRELUDE + PRINT_WARNINGS_SCRIPT, NUMBA_CACHE_DIR=str(tmp_path)).splitlines()

    assert run_script() == ["True", "True", "0.6561"]
    for file in tmp_path.rglob("*.nb[ci]"):
        file.write_bytes(file.read_bytes()[:40])
    warning, *results = run_script()
    assert (warning.startswith("warning: numba's cache"), results) == (True, ["True", "True", "0.6561"])
    assert run_script() == results


@pytest.mark.slow
def test_unwritable_cache_directory_warns_and_still_compiles():
    code = """
        import numba.core.caching
        def raise_permission_error(self):
            raise PermissionError
        numba.core.caching._CacheLocator.ensure_cache_path = raise_permission_error
    """
    warning, *results = run_python(PRELUDE + code + PRINT_WARNINGS_SCRIPT).splitlines()
    assert ("NUMBA_CACHE_DIR" in warning, results) == (True, ["True", "True", "0.6561"])


@pytest.mark.slow
def test_interrupt_during_compilation_propagates_and_preserves_state(book, monkeypatch):
    def compile_with_suppressed_interrupt(*arguments):
        with contextlib.suppress(KeyboardInterrupt):  # LLVM's callbacks suppress it too.
            signal.raise_signal(signal.SIGINT)
        return compile_loop(*arguments)

    compile_loop = compiled_loop.compile_loop
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(compiled_loop, "compile_loop", compile_with_suppressed_interrupt)
    agent = make_agent_class(lambda self, s, a, r, s2, terminated, truncated: self.V.fill(6.0))(book, gamma=0.9)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(agent, book, steps=1, compiled=True)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert not agent.V.any()
    assert train(agent, book, steps=1, compiled=True).compiled


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize(
    ("constructor", "invariant"),
    [
        ("DynaQAgent(env, gamma=0.9, planning_steps=3)", "agent.model.n_tried == (agent.model.row_of >= 0).sum()"),
        ("TdLambdaAgent(env, gamma=0.9, lambda_=0.5)", "agent.z.entries == [] and (agent.z.position < 0).all()"),
    ],
)
@pytest.mark.slow
def test_interrupt_preserves_agent_invariants(constructor, invariant):
    code = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores SIGINT.
        agent = agents.{constructor}
        agents.train(agents.{constructor}, env, steps=1, compiled=True)
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            agents.train(agent, env, steps=10**13, compiled=True)
        except KeyboardInterrupt:
            print(agent.V.any(), {invariant})
    """
    assert run_python(PRELUDE + code) == "True True"


@pytest.mark.parametrize("name", ["td", "n-step", "lambda"])
@pytest.mark.slow
def test_peak_memory_is_independent_of_step_count(name):
    env = make_grid("teleports", max_episode_steps=-1)

    def measure_peak_memory(steps):
        tracemalloc.start()
        train(ALL_AGENTS[name](env, gamma=0.9), env, steps=steps, compiled=True)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(1)
    assert measure_peak_memory(30_000_000) < 20_000_000  # Less than one byte per step.


@pytest.mark.parametrize("compiled", [False, True])
def test_callback_can_add_wall_on_agent_cell(compiled):
    def add_wall(agent, done):
        env.unwrapped.world = ["S.#.G" if done == 2 else "S...G", "....."]

    env = make_grid(["S...G", "....."])
    history = train(TdAgent(env, gamma=0.9, policy=[3] * 10), env, steps=3, callback=add_wall, compiled=compiled)
    assert (history.lengths.tolist(), history.truncated.tolist()) == ([3], [False])


@pytest.mark.slow
def test_rule_can_use_lazy_imports(tmp_path):
    (tmp_path / "constants.py").write_text("lazy from math import pi")
    code = """
        lazy import constants
        lazy from math import sqrt
        lazy from random import random
        @agents.compilable
        class Deterministic(agents.TdAgent):
            def eval(self, state, reward, next_state, done):
                self.V[0] = sqrt(constants.pi)
        @agents.compilable
        class Unseeded(agents.TdAgent):
            def eval(self, state, reward, next_state, done):
                self.V[0] = random()
        agent = Deterministic(env, gamma=0.9)
        agents.train(agent, env, steps=1, compiled=True)
        print(agent.V[0])
        try:
            agents.train(Unseeded(env, gamma=0.9), env, steps=1, compiled=True)
        except agents.NotCompilable as error:
            print(error)
    """
    value, error = run_python(PRELUDE + code, cwd=tmp_path).splitlines()
    assert float(value) == math.sqrt(math.pi)
    assert "global random generator" in error
