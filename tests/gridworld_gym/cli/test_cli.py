import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, make_grid
from PIL import Image

import agents
from gridworld_gym import PRESETS
from gridworld_gym.cli import main
from gridworld_gym.cli.agent_specs import CONTROL_AGENTS, parse_specs


@pytest.fixture
def run_cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_cli(command, expected_status=0):
        assert main(shlex.split(command)) == expected_status
        captured = capfd.readouterr()
        return (
            captured.err if expected_status == 2 else json.loads(captured.out) if "--json" in command else captured.out
        )

    return run_cli


def test_evaluate_matches_python_api_and_saves_picture(run_cli, book):
    text = run_cli("evaluate --out values.png")
    data = run_cli("evaluate --json")
    assert "-0.103 -0.221 -0.437 -0.786" in text
    for name, agent_class in [("td", agents.TdAgent), ("mc", agents.McAgent)]:
        agent = agent_class(book, gamma=0.9)
        agents.train(agent, book, episodes=1000, seed=0)
        assert data["agents"][name]["V"] == agent.V.tolist()
        assert f"RMS error {agents.rms_error(agent.V, book, gamma=0.9):.3g}" in text
    with Image.open("values.png") as image:
        assert image.width > 3 * image.height


def test_evaluate_applies_its_options(run_cli):
    Path("right.txt").write_text(">>G")
    Path("line.txt").write_text("S.G")
    command = "evaluate line.txt --policy right.txt --agent td --alpha 0.5 --gamma 0.5 --episodes 2 --json"
    data = run_cli(command)
    assert (data["agents"]["td"]["V"], data["exact"]) == ([0.125, 0.75, 0], [0.5, 1, 0])
    assert run_cli(f"{command} --step-limit 1")["agents"]["td"]["truncated"] == 2
    assert run_cli("evaluate --policy optimal --json")["exact"][8] == pytest.approx(0.9**4)
    assert run_cli("evaluate --seed 1 --json") != run_cli("evaluate --seed 2 --json") | {"seed": 1}


@pytest.mark.parametrize(
    "world", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1", "gridworld_gym/Windy-v0"]
)
def test_evaluate_and_train_accept_gymnasium_ids(run_cli, world):
    text = run_cli(f"evaluate {world} --episodes 5 --out a.png")
    assert ("RMS error" in text) == ("no model" not in text) == (world != "Blackjack-v1")
    text = run_cli(f"train {world} --episodes 5 --out b.png")
    assert ("greedy policy: value " in text) == ("no exact score" not in text) == (world != "Blackjack-v1")
    assert Path("a.png").exists()
    assert Path("b.png").exists()


def test_evaluate_reports_off_policy_estimates_and_variances(run_cli):
    data = run_cli("evaluate --policy optimal --behavior random --episodes 5000 --json --out a.png")
    assert list(data["agents"]) == ["off-policy-td", "off-policy-mc", "off-policy-mc sampling=ordinary"]
    assert data["agents"]["off-policy-mc"]["V"] == pytest.approx(data["exact"])
    assert data["agents"]["off-policy-td"]["rms_error"] < 0.01
    variances = run_cli("evaluate --variance --json --out b.png")["variance"]
    assert {n: table[8] for n, table in variances.items()} == pytest.approx(
        {"1": 0.003732, "4": 0.019699, "return": 0.127907}, abs=1e-6
    )
    assert list(run_cli("evaluate --variance --agent n-step:n=2,8 --json")["variance"]) == ["1", "2", "8", "return"]


@pytest.mark.parametrize(
    ("arguments", "world", "fields"),
    [
        ("cs188-bridge --set slip=0.01", "cs188-bridge", {"slip": 0.01}),
        (
            "book --set Step-Reward=-.5 --set gamma=0.5 --set start=anywhere",
            "book",
            {"step_reward": -0.5, "gamma": 0.5, "start": "anywhere"},
        ),
        (
            "book --set actions=up,right --set wind=0,1,1,0 --set gusts=True",
            "book",
            {"actions": ["up", "right"], "wind": [0, 1, 1, 0], "gusts": True},
        ),
        ("book --set cells.X.wall=true", "book", {"cells": {"X": {"wall": True}}}),
        ("teleports --set bump_reward=none", "teleports", {"bump_reward": None}),
        ("cliff --set cells.C.reward=-0.5", "cliff", {"cells": {"C": {"reward": -0.5, "teleport": [3, 0]}}}),
        (
            "book --set layout=S%.G --set cells.%.reward=-1 --set cells...reward=0.01",
            "S%.G",
            {"cells": {"%": {"reward": -1}, ".": {"reward": 0.01}}},
        ),
        ("FrozenLake-v1 --set is_slippery=false --gamma 0.99", "frozen-lake", {"slip": 0}),
    ],
)
def test_set_option_overrides_world_fields(run_cli, arguments, world, fields):
    env = make_grid([world] if "%" in world else world, **fields)
    expected = agents.value_iteration(env, gamma=env.unwrapped.world.gamma)
    np.testing.assert_allclose(run_cli(f"solve {arguments} --json")["Q"], expected.Q)


@pytest.mark.parametrize("name", agents.METHODS)
def test_compare_accepts_every_agent(run_cli, name):
    assert "final RMS error" in run_cli(f"compare book {name} --runs 2 --episodes 3")


def test_solve_prints_solution_and_worlds_lists_presets(run_cli):
    assert "↑→  →  ↑  ←" in run_cli("solve book --out q.pdf")
    assert run_cli("solve cliff --json")["start_value"] == pytest.approx(-13)
    assert [line.split()[0] for line in run_cli("worlds").splitlines()[1:]] == list(PRESETS)


@pytest.mark.parametrize("agent", CONTROL_AGENTS)
def test_train_reports_step_count_and_exact_score(run_cli, agent, book):
    data = run_cli(f"train book --agent {agent} --steps 500 --json")
    assert data["steps"] == 500
    assert data["score"]["value"] == pytest.approx(agents.exact_values(book, gamma=0.9, policy=data["pi"])[8])


def test_infinite_values_are_null_in_json(run_cli):
    Path("w.toml").write_text("layout = 'S..G#.'\ngamma = 1\nstep_reward = -1\nactions = ['left', 'right']")
    # After one step the agent avoids the action it took, so for some seeds it moves left and never terminates.
    outputs = (run_cli(f"train w.toml --steps 1 --seed {seed} --json") for seed in range(20))
    data = next(output for output in outputs if output["pi"][0] == [1, 0])
    assert {key: data["score"][key] for key in ("value", "optimal_value", "regret", "loops")} == {
        "value": None,
        "optimal_value": -1,
        "regret": None,
        "loops": True,
    }
    assert run_cli("solve w.toml --json --out v.png")["V"] == [-1, 0, 1, 0, 0, None]
    assert "-inf" in run_cli("solve w.toml")


def test_compare_saves_figure_and_csv(run_cli):
    text = run_cli("compare random-walk td:alpha=0.05,0.1 mc:alpha=0.01 --runs 3 --episodes 4 --out f.pdf --csv d.csv")
    assert "td alpha=0.1" in text
    assert Path("f.pdf").read_bytes().startswith(b"%PDF")
    assert len(Path("d.csv").read_text().splitlines()) == 1 + 3 * 3 * 4


@pytest.mark.parametrize(
    ("text", "expected_labels"),
    [
        ("TD, mc", ["td", "mc"]),
        ("td:alpha=0.1,none,mc:visits=first", ["td alpha=0.1", "td alpha=None", "mc visits=first"]),
        ("n-step:n=1,2:alpha=1", ["n-step n=1 alpha=1", "n-step n=2 alpha=1"]),
        ("td_lambda:lambda=0.5,alpha=0.1", ["td-lambda lambda=0.5 alpha=0.1"]),
    ],
)
def test_parse_specs_expands_option_combinations(text, expected_labels):
    assert [spec.label for spec in parse_specs(text, agents.METHODS)] == expected_labels


@pytest.mark.parametrize(
    "agent", ["td,mc", "dp", "value-iteration --view Q", "double-q --view error", "td-lambda --view policy"]
)
def test_watch_records_without_a_display(run_cli, agent):
    run_cli(f"watch cliff --agent {agent} --frames 4 --speed 5 --out w.gif")
    with Image.open("w.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (4, 200)
        assert len(np.unique(gif)) > 20


def test_watch_accepts_user_agents_and_locates_their_errors(run_cli):
    Path("Mine.py").write_text((ROOT / "tests/support/students.py").read_text(encoding="utf-8"), encoding="utf-8")
    run_cli("watch --agent Mine.py:Td,n-step:n=2,Mine.py:ActingQLearning --episodes 2 --frames 3 --out w.html")
    assert Path("w.html").read_text(encoding="utf-8").count("iVBORw0KGgo") == 3 + 1  # 3 frames and the fallback image.
    Path("bad.py").write_text("class A:\n def __init__(self, env): self.V = {}\n def update(self, *step): 1 / 0")
    assert "bad.py, line 3: ZeroDivisionError" in run_cli("watch --agent bad.py:A --out w.gif", expected_status=2)


def test_check_passes_correct_agent_and_diagnoses_incorrect_agent(run_cli):
    students_path = shlex.quote(str(ROOT / "tests" / "support" / "students.py"))
    assert "PASSED" in run_cli(f"check {students_path}:Td --like td")
    report = run_cli(f"check {students_path}:BookMc --like mc:visits=first --json", expected_status=1)
    assert not report["passed"]
    assert report["mistake"].startswith("every-visit")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class A:\n def __init__(s, *a, **k):\n  print('noise')\n  while True: pass", "infinite loop"),
        ("class A(:", "SyntaxError"),
        ("import os; os._exit(0)", "exited before"),
        ("", "no class or function A"),
    ],
)
def test_check_reports_submission_that_hangs_exits_or_fails_to_load(run_cli, source, message):
    Path("a.py").write_text(source)
    assert message in run_cli("check a.py:A --like td --timeout 2 --json", expected_status=1)["message"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate clif", "Did you mean 'cliff'"),
        ("evaluate Nothing-v0", "Nothing"),
        ("evaluate CartPole-v1", "Box"),
        ("evaluate --alpha nan", "alpha"),
        ("evaluate --gamma 2", "gamma"),
        ("evaluate --episodes 0", "episodes"),
        ("evaluate --step-limit 0", "--step-limit"),
        ("evaluate --seed -1", "seed"),
        ("evaluate --agent sarsa", "does not support agent 'sarsa'"),
        ("evaluate --agent td:alhpa=1", "Did you mean 'alpha'"),
        ("evaluate --policy best", "existing policy file, got 'best'"),
        ("evaluate teleports --gamma 1", "never terminate"),
        ("evaluate --out nowhere/v.png", "does not exist"),
        ("evaluate --out v.txt", ".png"),
        ("evaluate --agent td --behavior optimal", "--behavior requires an off-policy agent"),
        ("evaluate --behavior optimal", "does not cover"),
        ("watch --agent q-learning,off-policy-td --same-walk --out a.gif", "must be the first agent"),
        ("solve --set slipp=0.1", "Did you mean 'slip'"),
        ("solve --set world=cliff", "Use WORLD"),
        ("solve --set name=x", "'name'"),
        ("evaluate --variance --agent td-lambda", "td, n-step and mc"),
        ("solve --set slip", "FIELD=VALUE"),
        ("solve --set slip=0,1", "slip must be"),
        ("solve FrozenLake-v1 --set slip=0.1", "unexpected keyword"),
        ("solve gridworld_gym/Mdp-v0", "transitions"),
        ("solve Blackjack-v1", "no model"),
        ("train --agent sarsa,q-learning", "accepts one agent, got 2"),
        ("compare book td --episodes 100000000 --csv .", "is a directory"),
        ("compare book td --episodes 100000000 --out a.doc", ".pdf"),
        ("compare book mc --episodes 100000000 --out a.png --plot alpha", "constant alpha"),
        ("watch", "no display"),
        ("watch Blackjack-v1", "requires a grid"),
        ("watch --out a.mp4", ".gif"),
        ("play", "no display"),
        ("check a.py --like td", "must be an existing file"),
        ("check . --like td", "must contain a .py"),
        ("check . --like td --shape bok", "shape must be"),
        ("check . --like td --csv a.py", ".csv"),
    ],
)
def test_invalid_input_prints_one_line_error(run_cli, command, message):
    [line] = run_cli(command, expected_status=2).splitlines()
    assert line.startswith("error: ")
    assert message in line


def list_group_pids(group_id):
    pids = []
    for stat_path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, process_group_id = stat_path.read_text().rsplit(")", 1)[1].split()[:3]
            if int(process_group_id) == group_id and state != "Z":
                pids.append(int(stat_path.parent.name))
    return pids


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("command", "process_count"),
    [
        ("check loop.py:A --like td --timeout 999", 3),
        ("compare Blackjack-v1 td --episodes 5000000 --jobs 2", 4),
        ("watch --out a.gif --speed 100000 --frames 1000", 1),
    ],
)
@pytest.mark.slow
def test_sigterm_leaves_no_processes_or_temporary_files(tmp_path, command, process_count):
    (tmp_path / "loop.py").write_text("while True: pass")
    arguments = [sys.executable, "-B", "-m", "gridworld_gym", *command.split()]
    with subprocess.Popen(arguments, cwd=tmp_path, start_new_session=True) as child:
        try:
            wait_until(lambda: len(list_group_pids(child.pid)) >= process_count)
            time.sleep(2)
            child.terminate()
            assert child.wait(60) == 128 + signal.SIGTERM
            wait_until(lambda: not list_group_pids(child.pid))
        finally:
            for pid in list_group_pids(child.pid):
                os.kill(pid, signal.SIGKILL)
    assert [file.name for file in tmp_path.iterdir()] == ["loop.py"]


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_FSIZE")
@pytest.mark.parametrize("command", ["solve --out a.png", "solve --out a.pdf", "compare book td --runs 2 --out a.pdf"])
def test_failed_write_prints_one_line_error_and_preserves_existing_file(run_cli, command):
    import resource

    run_cli(command)
    [file] = Path().iterdir()
    original_bytes = file.read_bytes()
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, original_limits[1]))
    try:
        [line] = run_cli(command, expected_status=2).splitlines()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert "too large" in line
    assert (list(Path().iterdir()), file.read_bytes()) == ([file], original_bytes)


def test_local_agents_module_does_not_shadow_package(tmp_path):
    (tmp_path / "agents.py").write_text("raise RuntimeError")
    subprocess.run([sys.executable, "-m", "gridworld_gym", "solve"], cwd=tmp_path, check=True)


def test_check_prints_a_report_with_a_lone_surrogate(tmp_path):
    (tmp_path / "td.py").write_text(
        "class Td:\n def __init__(self, env, gamma, alpha): raise ValueError('bad \\ud83d')"
    )
    command = [sys.executable, "-m", "gridworld_gym", "check", "td.py:Td", "--like", "td"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, "ValueError: bad ?" in result.stdout) == (1, True)


@pytest.mark.parametrize("option", ["--save", "--csv"])
def test_compare_does_not_replace_benchmark_report(run_cli, option):
    report_bytes = (ROOT / "docs" / "benchmark.npz").read_bytes()
    Path("runs.npz").write_bytes(report_bytes)
    assert "contains a saved benchmark report" in run_cli(f"compare book td --runs 2 {option} runs.npz", 2)
    with pytest.raises(ValueError, match="contains a saved benchmark report"):
        agents.compare("GridWorld-v0", {"td": agents.TdAgent}, gamma=0.9, runs=2, episodes=2).save("runs.npz")
    assert Path("runs.npz").read_bytes() == report_bytes


def raise_disk_full(self, path):
    raise OSError(28, "No space left on device", path)


def test_failed_csv_write_does_not_discard_other_outputs(run_cli, monkeypatch):
    monkeypatch.setattr(agents.Comparison, "to_csv", raise_disk_full)
    assert "No space left" in run_cli("compare book td --runs 2 --episodes 5 --csv runs.csv --save runs.npz", 2)
    assert len(agents.Comparison.load("runs.npz").errors["td"]) == 2


def test_failed_csv_write_still_prints_grades(run_cli, monkeypatch, capfd):
    monkeypatch.setattr(agents.grading.Grades, "to_csv", raise_disk_full)
    Path("homework.py").write_text("class Agent: ...", encoding="utf-8")
    assert main(["check", "homework.py", "--like", "td", "--csv", "grades.csv", "--json"]) == 2
    assert json.loads(capfd.readouterr().out)["result"] == "could-not-run"
