import re

import matplotlib.pyplot as plt
import pytest
from helpers import ROOT
from manual import PAGES, read_code_blocks, run_examples

SLOW_PAGES = ("benchmarking", "teaching")
PAGES_WITH_EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.stem in SLOW_PAGES else [])
    for page in PAGES
    if page.stem != "performance"
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES)
def test_examples_run_and_match_documented_output(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "110")
    assert run_examples(page) > 0
    plt.close("all")
    stdout = capfd.readouterr().out
    for language, filename, text in read_code_blocks(page):
        if language == "output" and not filename:
            assert text in stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for filename, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / (filename or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def run_completed_linear_td_starter(discount_expression):
    files = {filename: text for _, filename, text in read_code_blocks(ROOT / "docs" / "teaching.md")}
    target = f"reward + {discount_expression} * self.w @ self.x[next_state]"
    update = f"self.w += self.alpha * ({target} - self.w @ self.x[state]) * self.x[state]"
    exec(re.sub("raise NotImplementedError.*", update, files["linear_td.py"]), {})
    return files["linear_td.txt"]


@pytest.mark.slow
def test_linear_td_starter_accepts_correct_update(capsys):
    assert run_completed_linear_td_starter("self.gamma * (not terminated)") == capsys.readouterr().out


@pytest.mark.parametrize(
    "discount_expression", ["self.gamma", "(not terminated)", "self.gamma * (not (terminated or truncated))"]
)
def test_linear_td_starter_rejects_incorrect_discount(discount_expression):
    with pytest.raises(SystemExit, match="wrong"):
        run_completed_linear_td_starter(discount_expression)
