"""Tests of the HTML player in a real browser."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import agents
from gridworld_gym import lab

JS_HELPERS = """
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const results = {};
const queryAll = (selector) =>
  [...[...document.querySelectorAll(".gridworld-player")].at(-1).querySelectorAll(selector)];
const query = (selector) => queryAll(selector)[0];
"""
CONTROLS_SCRIPT = """
const click = (name) => query(`[name=${name}]`).click();
const moveSlider = (frame) => { query("input").value = frame; query("input").dispatchEvent(new Event("input")); };
const recordState = async (name) => {
  await sleep(500);
  results[name] = [query("output").value, query("canvas").toDataURL(),
    queryAll(".row span").map((element) => element.textContent)];
};
await recordState("start");
click("step"); click("step"); await recordState("step");
moveSlider(45); await recordState("slide");
moveSlider(39); click("back"); await recordState("back");
click("play"); await sleep(400); click("play"); await recordState("pause");
query("input").value = 7; dispatchEvent(new Event("pageshow")); await recordState("restored");
click("play"); await sleep(9000); await recordState("end");
"""
LAYOUT_SCRIPT = """
await sleep(500);
const getBoxes = (selector) => queryAll(selector).map((element) => element.getBoundingClientRect().toJSON());
results.controls = getBoxes("button, input");
results.boards = getBoxes(".boards canvas");
results.rows = getBoxes(".row");
results.scale = query("canvas").clientWidth / query("canvas").width;
results.width = document.documentElement.scrollWidth;
results.visibleImageCount = [...document.images].filter((element) => element.offsetParent).length;
results.headings = queryAll("b").map((element) => element.textContent);
"""


def run_in_chromium(page, script, width=1366, height=650):
    """Run `script` in `page` and return its `results`. It uses an iframe, since a window cannot have phone width."""
    if not shutil.which("chromium"):
        pytest.skip("requires Chromium")
    post_results = "parent.postMessage(JSON.stringify(results), '*')"
    with page.open("a", encoding="utf-8") as file:
        file.write(f"<script>(async () => {{{JS_HELPERS}{script}{post_results}}})()</script>")
    listener_html = "<script>onmessage = (event) => document.querySelector('pre').textContent = event.data</script>"
    outer_html = f'<pre></pre>{listener_html}<iframe src="{page.name}" width="{width}" height="{height}"></iframe>'
    (outer_path := page.with_name("outer.html")).write_text(outer_html, encoding="utf-8")
    offline_flags = (
        "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"
    )
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        *offline_flags.split(),
        f"--user-data-dir={page.parent / 'profile'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--virtual-time-budget=30000", "--dump-dom", outer_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom)[1]))


def test_controls_display_expected_frames(book, tmp_path):
    animation = lab.watch(book, agents.TdAgent(book, gamma=0.9, alpha=0.5, initial_value=1), steps=50, seed=1)
    page = animation.save(tmp_path / "page.html")
    # Append a second player, as in a notebook.
    page.write_text(page.read_text(encoding="utf-8") + animation._repr_html_(), encoding="utf-8")
    results = run_in_chromium(page, CONTROLS_SCRIPT)

    frame_indices = {name: int(counter.split()[0]) for name, (counter, *_) in results.items()}
    assert frame_indices == {"start": 0, "step": 2, "slide": 45, "back": 38, "pause": 41, "restored": 7, "end": 50}
    panels = [
        [text for _, rows in sections for row in rows for text in row]
        for _, sections, _ in animation._generate_frames()
    ]
    left, top, width, height = animation._viewer.create_dashboard().regions[0]
    with Image.open(animation.save(tmp_path / "same.gif")) as gif:
        for name, (_, url, panel) in results.items():
            gif.seek(frame_indices[name])
            assert panel == panels[frame_indices[name]]
            with Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) as canvas:
                board = gif.crop((left, top, left + width, top + height))
                np.testing.assert_array_equal(canvas.convert("RGB"), board.convert("RGB"))


@pytest.mark.parametrize(("width", "height"), [(390, 700), (930, 650), (1366, 650)])
def test_layout_fits_phone_and_laptop_viewports(book, tmp_path, width, height):
    """930 pixels is the width of JupyterLab's output area on a 1366-pixel screen."""
    learners = [agents.TdAgent(book, gamma=0.9), agents.McAgent(book, gamma=0.9)]
    titles = ["</div><i>'\"&lt;", "MC"]
    page = lab.watch(book, *learners, steps=3, seed=0, titles=titles).save(tmp_path / "page.html")
    assert 'name="viewport"' in page.read_text(encoding="utf-8")
    results = run_in_chromium(page, LAYOUT_SCRIPT, width, height)
    assert all(min(box["width"], box["height"]) >= 44 and box["bottom"] < height for box in results["controls"])
    assert min(box["height"] for box in results["rows"]) >= 16
    assert (
        results["width"] <= width,
        results["scale"] > (0.5 if width == 930 else 0.7),
        results["visibleImageCount"],
    ) == (True, True, 0)
    first_board, second_board = results["boards"]
    assert (second_board["top"] >= first_board["bottom"]) == (width < 500)
    assert results["headings"][1].startswith(titles[0])


def test_200_step_recording_is_self_contained_and_under_2_mb(book, tmp_path):
    path = lab.watch(book, agents.TdAgent(book, gamma=0.9, alpha=0.1), steps=200, seed=0).save(tmp_path / "td.html")
    page = path.read_text(encoding="utf-8")
    assert (len(page) < 2_000_000, page.count("iVBORw0KGgo")) == (True, 201 + 1)  # The PNG signature, in base64.
    assert not re.search(r"https?:|href=|src=\"(?!data:)", page)
