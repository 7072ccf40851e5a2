"""The viewer in a window: live learning for `watch`, and keyboard control for `play`."""

import time

from agents.algorithms import AgentLike
from agents.utils import Env

from ...rendering.window import ACTION_KEY_NAMES, Window
from .viewer import VIEW_KEY_LEGEND, VIEWS, Viewer

FRAME_SECONDS = 1 / 30
PLAYBACK_KEY_LEGEND = [
    ("Space", "pause"),
    ("Right", "one step"),
    ("Up", "faster"),
    ("Down", "slower"),
    ("R", "reset"),
    ("Esc", "quit"),
]


def show_in_window(viewer: Viewer, speed: float, paused: bool) -> None:
    dashboard = viewer.create_dashboard(keys=[PLAYBACK_KEY_LEGEND, VIEW_KEY_LEGEND])
    pending_steps = 0.0
    last_time = time.monotonic()
    needs_redraw = True
    with Window("gridworld watch") as window:
        while window.is_open:
            if needs_redraw:
                status = "paused" if paused else f"{speed:,g} steps a second"
                window.show(dashboard.draw(viewer.build_scenes(), viewer.build_side_panel(), status))
                window.require_display("Record it instead, with --out or .save, as a .gif or .html file.")
            keys = window.wait(FRAME_SECONDS)
            for key in keys:
                if key == "escape":
                    return
                if key == "space":
                    paused = not paused
                elif key == "right":
                    paused = True
                    viewer.advance()
                elif key in ("up", "down"):
                    speed = min(speed * 2, 2**17) if key == "up" else max(speed / 2, 0.25)
                elif key == "r":
                    viewer.restart()
                viewer.view = VIEWS.get(key, viewer.view)

            now = time.monotonic()
            pending_steps = 0.0 if paused else pending_steps + speed * (now - last_time)
            last_time = now
            needs_redraw = bool(keys) or pending_steps >= 1
            batch_size = 1
            # Stop after one frame's duration: handling key presses has priority over reaching `speed`.
            while pending_steps >= 1 and time.monotonic() < now + FRAME_SECONDS:
                batch_size = min(2 * batch_size, int(pending_steps))
                viewer.advance(batch_size)
                pending_steps -= batch_size
            pending_steps %= 1


def play(env: Env, agent: AgentLike | None = None, *, seed: int | None = None, title: str = "") -> None:
    """Open a window in which the arrow keys select the actions, and block until it is closed.

    The keys 7, 9, 1 and 3 select the diagonal actions, and 5 selects "stay".

    Args:
        env: An env with a map. It is copied, and does not change.
        agent: An optional agent. A copy of it learns from the transitions.
        seed: The random seed.
        title: The agent's title. The default is the name of its algorithm.

    Raises:
        ValueError: If `env` has no map, `agent` lacks the standard `update` method, or either cannot be copied.
        RuntimeError: If there is no display.
    """
    view = "Q" if hasattr(agent, "Q") else "V"  # max Q would hide the update of a non-greedy action.
    viewer = Viewer(env, [agent] if agent else [], seed, [title] if agent else [], view)
    action_by_key = {ACTION_KEY_NAMES[name]: action for action, name in enumerate(viewer.world.actions)}
    digit_legend = [(ACTION_KEY_NAMES[name], name) for name in viewer.world.actions if ACTION_KEY_NAMES[name].isdigit()]
    view_legend = VIEW_KEY_LEGEND if agent else [("V", "map"), ("N", "visits")]
    dashboard = viewer.create_dashboard(
        keys=[[("Arrows", "move"), *digit_legend], [*view_legend, ("R", "reset"), ("Esc", "quit")]]
    )

    with Window("gridworld play") as window:
        while window.is_open:
            status = "any move starts a new episode" if viewer.rollouts[0].is_done else ""
            window.show(dashboard.draw(viewer.build_scenes(), viewer.build_side_panel(), status))
            window.require_display("Use gridworld watch --out FILE.gif to record without one.")
            while window.is_open and not (keys := window.wait(0.02)):
                pass
            for key in keys:
                if key == "escape":
                    return
                if key == "r":
                    viewer.restart()
                elif (action := action_by_key.get(key.strip("[]"))) is not None:  # Keypad names have brackets.
                    [rollout] = viewer.rollouts
                    if rollout.is_done:
                        rollout.begin_episode()
                    elif (mask := rollout.get_action_mask(rollout.state)) is None or mask[action]:
                        rollout.step(action)
                viewer.view = VIEWS.get(key, viewer.view)
