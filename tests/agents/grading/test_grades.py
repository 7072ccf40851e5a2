"""Tests of grading files, notebooks and directories."""

import csv
import inspect
import json
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest
import templates

from agents import check_file, check_folder
from gridworld_gym.cli import main

CORRECT_SOURCE = "from collections import defaultdict\n" + inspect.getsource(templates.SaitohTd)


def make_notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "raise SystemExit"}, *cells], "nbformat": 4})


def test_directory_grades_have_one_row_per_file(tmp_path, capfd, monkeypatch):
    files = {
        "Zoë/HW.PY": CORRECT_SOURCE
        + "print('noise')\ndef train(env, gamma, alpha): env.step(0)\nwhile 1: 0 and env.step(0)",
        "=1+1.py": CORRECT_SOURCE.replace("self.gamma * ", ""),
        "crash.py": "import os\nos._exit(0)",
        "infinite_loop.py": "while True: pass",
        "empty.ipynb": "",
        "in a notebook.ipynb": make_notebook(CORRECT_SOURCE),
        "two_classes.py": CORRECT_SOURCE + CORRECT_SOURCE.replace("SaitohTd", "Other"),
        ".ipynb_checkpoints/old.ipynb": "",
        "notes.txt": "",
    }
    for name, text in files.items():
        (path := tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert main(["check", "class", "--like", "td", "--timeout", "3", "--csv", "grades.csv"]) == 1
    captured = capfd.readouterr()
    assert "2 pass, 1 wrong, 4 could-not-run" in captured.out
    assert "noise" not in captured.out + captured.err
    with open("grades.csv", encoding="utf-8-sig", newline="") as file:
        rows = {row["file"]: row for row in csv.DictReader(file)}
    assert {name: row["result"] for name, row in rows.items()} == {
        "'=1+1.py": "wrong",
        "Zoë/HW.PY": "pass",
        "in a notebook.ipynb": "pass",
        **dict.fromkeys(["crash.py", "empty.ipynb", "infinite_loop.py", "two_classes.py"], "could-not-run"),
    }
    assert rows["'=1+1.py"]["mistake"].startswith("a missing gamma")
    assert "not a notebook" in rows["empty.ipynb"]["message"]
    assert "SaitohTd and Other" in rows["two_classes.py"]["message"]


def test_notebook_executes_only_imports_and_definitions(tmp_path):
    marker_path = tmp_path / "ran"
    cells = [
        "%matplotlib inline\n!pip install nothing\nimport random\nfrom google.colab import drive",
        "BASE = 0\nZERO = BASE * 2\nrng = random.Random(0)",
        "%%time\n" + CORRECT_SOURCE.replace("0 if done", "ZERO * rng.random() if done"),
        f"def train():\n    open({str(marker_path)!r}, 'w')\ndef plot():\n    return history",
        f"history = train()\nlog = open({str(marker_path)!r}, 'w')\ntrain()\nwhile True: pass",
        "half finished (",
    ]
    (path := tmp_path / "hw.ipynb").write_text(make_notebook(*cells), encoding="utf-8")
    assert (check_file(path).result, marker_path.exists()) == ("pass", False)
    path.write_text(make_notebook(*cells[::2]), encoding="utf-8")
    message = check_file(path, "SaitohTd").message
    assert all(substring in message for substring in ["cell 3", "'ZERO' is not defined", "No module named 'google"]), (
        message
    )


def test_algorithm_name_selects_function_and_adapter_is_sent_to_subprocess(tmp_path):
    (tmp_path / "dp.py").write_text(inspect.getsource(templates), encoding="utf-8")
    grades = check_folder(tmp_path, like="value-iteration")
    assert grades["dp.py"].message.startswith("PASSED: value_iteration")
    report = check_file(tmp_path / "dp.py", "policy_iteration", "policy-iteration", lambda f, P, gamma: f(P, 0.1))
    assert report.result == "wrong"
    with pytest.raises(ValueError, match="folder must be an existing directory"):
        check_folder(tmp_path / "dp.py")


def test_grading_by_name_runs_only_files_that_define_it(tmp_path, capfd):
    files = {
        "one/hw.py": CORRECT_SOURCE,
        "one/plots.py": f"from hw import SaitohTd\nopen({str(tmp_path / 'ran')!r}, 'w')",
        "two/deep/hw.ipynb": make_notebook(CORRECT_SOURCE),
        "three/hw.py": CORRECT_SOURCE.replace("SaitohTd", "Misnamed"),
        "four/report.pdf": "",
        "five/hw.py": CORRECT_SOURCE + "(",
        "helpers.py": "",
    }
    for name, text in files.items():
        (path := tmp_path / "class" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert main(["check", f"{tmp_path / 'class'}:SaitohTd", "--like", "td", "--json"]) == 1
    captured = capfd.readouterr()
    results = {file: report["result"] for file, report in json.loads(captured.out).items()}
    assert results == {"five/hw.py": "could-not-run", "one/hw.py": "pass", "two/deep/hw.ipynb": "pass"}
    assert (captured.err, (tmp_path / "ran").exists()) == ("Nothing to grade in: four, three\n", False)
    assert check_folder(tmp_path / "class" / "three", "SaitohTd").missing == ["hw.py"]
    assert check_folder(tmp_path / "class").missing == ["four"]
    csv_text = check_folder(tmp_path / "class", "SaitohTd").to_csv(tmp_path / "grades.csv").read_text(encoding="utf-8")
    assert [row.split(",")[:2] for row in csv_text.splitlines()[-2:]] == [
        [name, "could-not-run"] for name in ("four", "three")
    ]


INCORRECT_SOURCE = CORRECT_SOURCE.replace("self.gamma * ", "")
EVAL_SOURCE = "from collections import defaultdict\n" + textwrap.dedent(inspect.getsource(templates.SaitohTd.eval))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cells", "expected_result", "skipped_cell"),
    [
        (
            ["! echo a \\\n  b\n!{sys.executable} -V\nlen?\nfiles = !ls", " " + CORRECT_SOURCE.replace("\n", "\n ")],
            "pass",
            "",
        ),
        (["#@title Mine\n%%capture\n%%time\n" + CORRECT_SOURCE], "pass", ""),
        ([CORRECT_SOURCE, "%%script false\n" + INCORRECT_SOURCE], "pass", "cell 3: %%script"),
        ([INCORRECT_SOURCE, "%%writefile right.py\n" + CORRECT_SOURCE], "wrong", "cell 3: %%writefile"),
        ([INCORRECT_SOURCE, "%%add_to SaitohTd\n" + EVAL_SOURCE], "could-not-run", "cell 3: %%add_to"),
        ([CORRECT_SOURCE, CORRECT_SOURCE.replace("class SaitohTd", "@absent\nclass SaitohTd")], "could-not-run", ""),
        ([INCORRECT_SOURCE, EVAL_SOURCE + "SaitohTd.eval = eval"], "pass", ""),
        ([CORRECT_SOURCE, EVAL_SOURCE.replace("self.gamma * ", "") + "setattr(SaitohTd, 'eval', eval)"], "wrong", ""),
        (
            [
                "if True:\n    ZERO = [1]\n    1 / 0\nZERO[0] -= 1",
                CORRECT_SOURCE.replace("0 if done", "ZERO[0] if done"),
            ],
            "pass",
            "",
        ),
        (
            [
                INCORRECT_SOURCE,
                "try:\n    import absent\nexcept ImportError:\n" + textwrap.indent(CORRECT_SOURCE, "    "),
            ],
            "pass",
            "",
        ),
    ],
)
def test_notebook_follows_ipython_semantics(tmp_path, cells, expected_result, skipped_cell):
    (path := tmp_path / "hw.ipynb").write_text(make_notebook(*cells), encoding="utf-8")
    report = check_file(path, "SaitohTd")
    assert report.result == expected_result
    assert skipped_cell in report.message
    assert ("were not run" in report.message) == bool(skipped_cell)


def test_failed_import_is_ignored_unless_used(tmp_path):
    source = "import absent, collections\nplot = absent.plot\n" + CORRECT_SOURCE.replace(
        "state, reward", "state: absent.S, reward"
    )
    (tmp_path / "unused.py").write_text(source.replace("= defaultdict", "= collections.defaultdict"))
    (tmp_path / "used.py").write_text(source.replace("0 if done", "absent.zero if done"))
    grades = check_folder(tmp_path)
    assert [report.result for report in grades.values()] == ["pass", "could-not-run"]
    assert "No module named 'absent'" in grades["used.py"].message


@pytest.mark.skipif(sys.platform != "linux", reason="requires /proc")
def test_child_processes_of_submission_are_killed(tmp_path):
    spawn_expression = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(20)'])"
    (path := tmp_path / "hw.py").write_text(
        f"import subprocess, sys\nopen(__file__ + '.pid', 'w').write(str({spawn_expression}.pid))"
    )
    check_file(path)
    status_path = Path("/proc", (tmp_path / "hw.py.pid").read_text(), "status")
    with suppress(FileNotFoundError, ProcessLookupError):
        for _ in range(100):
            if "zombie" in status_path.read_text():
                return
            time.sleep(0.05)
        pytest.fail("The child process is still running after 5 seconds.")
