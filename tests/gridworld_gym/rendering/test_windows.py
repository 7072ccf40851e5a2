"""Tests of real windows on an Xvfb display, with key presses sent by xdotool."""

import os
import shutil
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb, xdotool")

# Runs the CLI with Dashboard.draw patched to print each frame's step, agent state, title and status.
INSTRUMENTED_CLI = """
import sys
from gridworld_gym import cli
from gridworld_gym.rendering.dashboard import Dashboard
draw = Dashboard.draw
def log_and_draw(self, scenes, sections, status=""):
    print(sections[0][0], scenes[0].agent_state, scenes[0].panel.title, status, sep="|", flush=True)
    return draw(self, scenes, sections, status)
Dashboard.draw = log_and_draw
sys.exit(cli.main())
"""


@pytest.fixture
def display_environ():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1000x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}", "SDL_VIDEODRIVER": "x11"}
        server.terminate()


def run_xdotool(display_environ, *arguments):
    return subprocess.run(
        ["xdotool", *arguments], env=display_environ, check=True, capture_output=True, text=True, timeout=60
    )


def run_with_key_presses(display_environ, arguments, keys):
    """Run the CLI, send `keys`, and assert that Escape exits with 0. Return one output line per frame."""
    command = [sys.executable, "-c", INSTRUMENTED_CLI, *arguments.split()]
    with subprocess.Popen(command, env=display_environ, stdout=subprocess.PIPE, text=True) as process:
        try:
            run_xdotool(display_environ, "search", "--sync", "--onlyvisible", "--class", ".", "windowfocus", "--sync")
            for key in keys:
                run_xdotool(display_environ, *key.split())
                time.sleep(0.15)
            run_xdotool(display_environ, "key", "Escape")
            assert process.wait(30) == 0
            return process.stdout.read().splitlines()
        finally:
            process.kill()


def test_play_steps_once_per_key_press(display_environ):
    hold_up_key = "keydown Up sleep 1 keyup Up"
    frames = run_with_key_presses(
        display_environ, "play book --agent td", [hold_up_key, "key Up Right Right Right", "key n"]
    )
    assert frames[-1] == "Episode 1, step 5|3|TD(0): visits|any move starts a new episode"


def test_watch_pauses_steps_and_resets(display_environ):
    keys = ["key Right Right Right", "key p", "key r", "key Up space"]
    frames = [line.split("|") for line in run_with_key_presses(display_environ, "watch book --paused --speed 1", keys)]
    frame_summaries = [(step, title, status) for step, _, title, status in frames]
    assert ("Episode 1, step 3", "TD(0): policy", "paused") in frame_summaries
    assert ("Episode 1, step 0", "TD(0): policy", "2 steps a second") in frame_summaries


def test_envs_have_separate_windows_and_sigterm_terminates_process(display_environ):
    code = """
import gymnasium as gym, gridworld_gym, pygame
first_env, second_env = (gym.make("GridWorld-v0", render_mode="human") for _ in range(2))
first_env.reset(), second_env.reset()
pygame.event.post(pygame.Event(pygame.WINDOWCLOSE, window=first_env.unwrapped._renderer._window._native))
second_env.step(2), first_env.step(2)
print("ready", flush=True)
while True:
    second_env.step(2), first_env.step(2)
"""
    with subprocess.Popen(
        [sys.executable, "-c", code], env=display_environ, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "ready\n" in process.stdout
            assert len(run_xdotool(display_environ, "search", "--onlyvisible", "--class", ".").stdout.split()) == 1
            process.terminate()
            assert process.wait(30) == -15
        finally:
            process.kill()
