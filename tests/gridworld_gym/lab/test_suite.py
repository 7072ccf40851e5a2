import itertools
import re
import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import ROOT, run_python
from joblib.externals.loky import get_reusable_executor

from agents import QLearningAgent, SarsaAgent
from gridworld_gym.cli import main, user_code
from gridworld_gym.lab import BASELINES, SUITE, Report, benchmark
from gridworld_gym.lab.suite import execution

SUITE_1_REPORT_PATH = ROOT / "tests" / "support" / "report-v1.npz"


@pytest.fixture
def run_small_benchmark(monkeypatch, tmp_path):
    """Return `benchmark` with two abilities and small step budgets, in this process and a temporary directory."""
    monkeypatch.setattr(execution, "SUITE", {name: replace(SUITE[name], steps=300) for name in ("basics", "change")})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(execution.tempfile, "tempdir", str(tmp_path))
    return partial(benchmark, runs=2, seed=0, n_jobs=1)


def test_report_has_consistent_scores_and_round_trips(run_small_benchmark):
    report = run_small_benchmark({"$_mine": partial(SarsaAgent, alpha=0.5)})
    assert list(report.scores) == ["$_mine", *BASELINES]
    for table, expected_shape in [(report.scores, (2,)), (report.final_scores, (2,)), (report.level_scores, (2, 3))]:
        assert [runs.shape for runs in table["$_mine"].values()] == [expected_shape] * 2
    np.testing.assert_allclose(report.level_scores["$_mine"]["basics"].mean(axis=1), report.scores["$_mine"]["basics"])
    assert f"{report.scores['$_mine']['basics'].mean():.2f}" == str(report).splitlines()[2].split()[1]
    np.testing.assert_equal(vars(Report.load(report.save("report"))), vars(report))
    np.testing.assert_equal(
        vars(run_small_benchmark({"$_mine": partial(SarsaAgent, alpha=0.5)}, n_jobs=2)), vars(report)
    )
    assert not np.array_equal(*report.curves["Dyna-Q (baseline)"]["basics"])
    figure = report.plot()
    figure.canvas.draw()
    assert [ax.get_title() for ax in figure.axes[2:]] == ["basics", "change"]
    plt.close(figure)


def test_interquartile_mean_matches_worked_example():
    """The middle 50% is 0.4, 0.5, 0.5 and 0.6. Only b varies: its sum has standard error 0.2, and t(1) is 12.706."""
    scores = {"a": [0, 0], "b": [0.4, 0.6], "c": [1, 1], "d": [0.5, 0.5]}
    curves = {"x": {ability: np.array(runs, float)[:, None] for ability, runs in scores.items()}}
    report = Report(1, 2, 0, {}, {ability: [1] for ability in scores}, curves=curves)
    assert report.interquartile_mean("x") == pytest.approx((0.5, 0.5 - 12.7062 * 0.05, 0.5 + 12.7062 * 0.05), abs=1e-5)


def test_mean_reflects_failed_ability():
    curves = {"x": {name: np.full((2, 1), float(name != "risk")) for name in SUITE}}
    curves["x"]["noise"] = np.array([[0.68], [1.0]])
    report = Report(2, 2, 0, {}, {name: [1] for name in SUITE}, curves=curves)
    margin = 12.7062 * 0.16  # t(1) times the standard error of the one ability that varies.
    assert report.mean("x") == pytest.approx((6.84 / 8, (6.84 - margin) / 8, (6.84 + margin) / 8), abs=1e-5)
    assert str(report).splitlines()[2].endswith("to 1.11   risk")


def test_suite_1_report_loads_and_rejects_new_runs(run_small_benchmark):
    report = Report.load(SUITE_1_REPORT_PATH)
    expected_row = "A2C 0.80 0.78 0.40 0.42 0.00 0.00 0.00 0.29 0.09 to 0.48"
    assert str(report).splitlines()[3].split() == expected_row.split()
    assert "Interquartile mean" in report.save_plot("old.svg").read_text(encoding="utf-8")
    np.testing.assert_equal(vars(Report.load(report.save("old.npz"))), vars(report))
    with pytest.raises(ValueError, match="suite_version=1"):
        run_small_benchmark({}, runs=3, file="old.npz")


def test_documented_table_matches_saved_report():
    report = Report.load(ROOT / "docs" / "benchmark.npz")
    assert str(report) in (ROOT / "docs" / "benchmarking.md").read_text(encoding="utf-8")


def test_ability_subset_matches_full_suite_and_can_be_resumed(run_small_benchmark):
    full_report = run_small_benchmark({"a": SarsaAgent})
    partial_report = run_small_benchmark({"a": SarsaAgent}, abilities=["change"], file="runs.npz")
    assert (list(partial_report.scores["a"]), "1 of 8 abilities" in str(partial_report)) == (["change"], True)
    np.testing.assert_equal(partial_report.curves["a"]["change"], full_report.curves["a"]["change"])
    np.testing.assert_equal(
        vars(run_small_benchmark({"a": SarsaAgent}, file="runs.npz", resume=True)), vars(full_report)
    )


class FailingAgent(SarsaAgent):
    """An agent whose constructor raises `error` from instance number `first_failure_index` onward."""

    instance_counter = itertools.count()
    first_failure_index = None
    error = None

    def __init__(self, env, gamma, seed):
        super().__init__(env, gamma=gamma, seed=seed)
        if next(self.instance_counter) >= (np.inf if self.first_failure_index is None else self.first_failure_index):
            raise self.error


def configure_failing_agent(monkeypatch, first_failure_index=None, error=None):
    for name, value in {
        "instance_counter": itertools.count(),
        "first_failure_index": first_failure_index,
        "error": error,
    }.items():
        monkeypatch.setattr(FailingAgent, name, value)
    return {"failing": FailingAgent}


@pytest.mark.parametrize("file", [None, "runs.npz"])
def test_interrupted_benchmark_saves_runs_and_resumes(run_small_benchmark, monkeypatch, file):
    full_report = run_small_benchmark(configure_failing_agent(monkeypatch))
    total_instances = next(FailingAgent.instance_counter)
    with pytest.raises(KeyboardInterrupt) as exc_info:
        run_small_benchmark(configure_failing_agent(monkeypatch, total_instances // 2, KeyboardInterrupt), file=file)
    file = re.search(r"are in (.*\.npz).*resume=True", exc_info.value.__notes__[0])[1]
    assert "-" in str(Report.load(file)).splitlines()[2].split()
    resumed_report = run_small_benchmark(configure_failing_agent(monkeypatch), file=file, seed=None, resume=True)
    assert next(FailingAgent.instance_counter) == total_instances - 3  # One run, of three levels, had finished.
    np.testing.assert_equal((vars(resumed_report), vars(Report.load(file))), (vars(full_report), vars(full_report)))


@pytest.mark.parametrize("first_failure_index", [0, 10])
def test_agent_failure_is_isolated_and_can_be_retried(run_small_benchmark, monkeypatch, first_failure_index):
    full_report = run_small_benchmark({"q": QLearningAgent, **configure_failing_agent(monkeypatch)})
    with pytest.warns(UserWarning, match=r"failing failed .*ZeroDivisionError.*test_suite.py"):
        report = run_small_benchmark(
            {"q": QLearningAgent, **configure_failing_agent(monkeypatch, first_failure_index, ZeroDivisionError)},
            file="runs.npz",
        )
    assert [label for label in report.scores if not report.is_finished(label)] == ["failing"]
    assert "failing failed" in str(report)
    assert "not finished" in report.save_plot("report.svg").read_text(encoding="utf-8")
    assert (
        "failing"
        in run_small_benchmark(
            configure_failing_agent(monkeypatch), file="runs.npz", resume=True, abilities=["basics"]
        ).failures
    )
    np.testing.assert_equal(
        vars(run_small_benchmark(configure_failing_agent(monkeypatch), file="runs.npz", resume=True)), vars(full_report)
    )


def test_incompatible_report_file_is_rejected_and_unchanged(run_small_benchmark):
    def make_factories(alpha):
        return {"a": lambda env, gamma: SarsaAgent(env, gamma=gamma, alpha=alpha)}

    run_small_benchmark(make_factories(0.5), file="runs.npz")
    Path("notes.npz").write_text("my notes")
    original_bytes = Path("runs.npz").read_bytes()
    for factories, options, message in [
        (make_factories(0.5), {}, "already has runs of 'a'.*resume=True.*another label"),
        (make_factories(0.4), {"resume": True}, "alpha=0.5, but this agent has 0.4"),
        ({"a": partial(QLearningAgent, alpha=0.5)}, {"resume": True}, "class='SarsaAgent'"),
        (make_factories(0.5), {"resume": True, "file": None}, "resume=True requires file"),
        (make_factories(0.5), {"seed": 1}, "has seed=0"),
        (make_factories(0.5), {"runs": 3}, "has runs=2"),
        (make_factories(0.5), {"file": "notes.npz"}, "not a saved benchmark report"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_small_benchmark(factories, **{"file": "runs.npz"} | options)
    assert (Path("runs.npz").read_bytes(), Path("notes.npz").read_text()) == (original_bytes, "my notes")


@pytest.mark.parametrize(
    ("factories", "options", "message"),
    [
        ({}, {"abilities": ["basic"]}, "basics"),
        ({}, {"abilities": "basics"}, "a non-empty list"),
        ({"a": lambda make_env, gamma, steps, seed: None}, {}, "lab.Script"),
        ({}, {"abilities": []}, "a non-empty list"),
        ({"a": partial(SarsaAgent, gamma=0.5)}, {}, "its own gamma"),
        ({"a": partial(SarsaAgent, alpha=7)}, {}, "a failed on its first step.*alpha"),
        ({"Dyna-Q (baseline)": SarsaAgent}, {}, "reserved for a baseline"),
        ([SarsaAgent], {}, "labels"),
        ({}, {"runs": 0}, "runs"),
        ({}, {"runs": 10**6}, "at most"),
        ({}, {"file": "no/directory.npz"}, "does not exist"),
    ],
)
def test_benchmark_rejects_invalid_arguments(run_small_benchmark, factories, options, message):
    with pytest.raises(ValueError, match=message):
        run_small_benchmark(factories, **options)


@pytest.mark.filterwarnings("default:mine.py")
def test_cli_runs_user_agents_in_worker_processes(run_small_benchmark, capfd):
    get_reusable_executor().shutdown()  # A real command starts new workers, which inherit its sys.path.
    Path("rates.py").write_text("ALPHA = 0.5")
    Path("mine.py").write_text(
        "import agents, rates\n"
        "def make(env, gamma): return agents.SarsaAgent(env, gamma=gamma, alpha=rates.ALPHA)\n"
        "from gridworld_gym import lab\n"
        "@lab.Script\n"
        "def script(make_env, gamma, steps, seed):\n"
        "    agent = agents.SarsaAgent(env := make_env(), gamma=gamma, alpha=0.5, seed=seed)\n"
        "    agents.train(agent, env, steps=steps)\n"
        "def broken(env, gamma): return 1 / 0\n"
    )
    command = "benchmark mine.py:make mine.py:script sarsa:alpha=0.5 --runs 2 --out report.svg --save runs.npz"
    assert main(command.split()) == 0
    scores = Report.load("runs.npz").scores
    for label in ("mine.py:make", "mine.py:script"):
        for ability, runs in scores[label].items():
            np.testing.assert_allclose(runs, scores["sarsa alpha=0.5"][ability], atol=1e-9)
    assert "Scores by ability" in Path("report.svg").read_text(encoding="utf-8")
    assert main(["benchmark", "mine.py:make", "mine.py:broken", "--runs", "2", "--save", "runs.npz", "--resume"]) == 1
    for name, message in [("mine.py", "FILE.py:NAME"), ("mine.py:absent", "defines no"), ("no.py:a", "no such file")]:
        assert main(["benchmark", name]) == 2
        assert message in capfd.readouterr().err


def test_new_label_is_added_to_existing_file(run_small_benchmark):
    run_small_benchmark({"a": SarsaAgent}, file="runs.npz")
    extended_report = run_small_benchmark({"b": QLearningAgent}, file="runs.npz")
    np.testing.assert_equal(vars(extended_report), vars(run_small_benchmark({"a": SarsaAgent, "b": QLearningAgent})))


def test_file_lock_rejects_concurrent_benchmark(run_small_benchmark):
    lock_errors = []

    def start_second_benchmark(env, gamma):
        if not lock_errors:
            with pytest.raises(ValueError, match="Another benchmark") as exc_info:
                run_small_benchmark({"b": QLearningAgent}, file="./runs.npz")
            lock_errors.append(exc_info)
        return SarsaAgent(env, gamma=gamma)

    assert run_small_benchmark({"a": start_second_benchmark}, file="runs.npz").is_finished("a")
    assert run_small_benchmark({"b": QLearningAgent}, file="runs.npz").is_finished("a")


def test_interrupted_cli_prints_resume_command(run_small_benchmark, monkeypatch, capfd):
    monkeypatch.setattr(user_code, "load_callable", lambda text: FailingAgent)
    configure_failing_agent(monkeypatch, 5, KeyboardInterrupt)
    assert main(["benchmark", "my agent.py:FailingAgent", "--runs", "2", "--abilities", "Change", "--jobs", "1"]) == 130
    _, *command = shlex.split(capfd.readouterr().err.splitlines()[-1])
    configure_failing_agent(monkeypatch)
    assert main(command[:-1]) == 2
    assert main(command) == 0
    assert Report.load(command[-2]).is_finished("my agent.py:FailingAgent")


def test_output_is_utf8_in_an_ascii_locale():
    code = f"""
        import agents
        from gridworld_gym import lab
        env = lab.make_env("windy-kings")
        agent = agents.SarsaLambdaAgent(env, gamma=0.9, lambda_=0.5)
        print(lab.Report.load({str(SUITE_1_REPORT_PATH)!r}), lab.solve(env, gamma=1), lab.watch(env, agent))
        print(agents.compare(env, {{"α 学": agents.SarsaAgent}}, gamma=0.9, runs=1, steps=9))
        print([agents.check(agents.QLearningAgent, like="sarsa")])
    """
    stdout = run_python(code, LC_ALL="C")
    assert all(text in stdout for text in ["SARSA(λ) (baseline)", "of SARSA(λ)", "α 学", "→"])
