"""`watch`: an animation of agents learning, for a notebook, a window or a file."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import starmap
from pathlib import Path

from agents.utils import (
    Env,
    Progress,
    check_boolean,
    check_finite,
    check_integer,
    seed_global_generators,
    write_atomically,
)

from ...rendering import notebook
from ...rendering.colors import Pixels
from ...rendering.recordings import Player, RecordingFrame, save_gif
from .interactive import show_in_window
from .viewer import Viewer, Watchable

MAX_AGENTS = 3
DEFAULT_FRAMES = 240
MAX_FRAMES = 1_000
MAX_RECORDING_STEPS = 10_000_000


def watch(
    env: Env,
    *agents: Watchable,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    frames: int = DEFAULT_FRAMES,
    view: str = "V",
    speed: float = 8,
    titles: Sequence[str] = (),
    same_walk: bool = False,
) -> Animation:
    """Animate copies of up to three agents as they learn side by side, update by update.

    Agents with the same fixed behavior policy learn from one rollout. Each control agent generates its own episodes.

    A custom agent must have `update`, and `V` or `Q`. Without `get_action`, it acts uniformly at random. If it does
    not call the base class's `learn`, the side panel shows only the changes in its table.

    Args:
        env: An env with a map. It is copied, and does not change.
        *agents: One to three agents or `DynamicProgramming` objects. They are copied, and do not change.
        steps: The length of a recording in steps, at most 10,000,000. If both this and `episodes` are None, the length
            is derived from `frames` and `speed`.
        episodes: The length of a recording in episodes, instead of `steps`.
        seed: The random seed of the rollouts, and of Python's and NumPy's global generators while they run.
        frames: The maximum number of frames in a recording, at most 1,000. A longer run is sampled at equal intervals.
        view: The initial view: "V", "Q", "policy", "visits" or "error".
        speed: The number of steps per second, from 0.25 to 1,000,000.
        titles: One title per agent. The defaults are the names of their algorithms.
        same_walk: Whether all agents learn from one rollout, whose actions the first agent selects.

    Returns:
        The animation. No step is taken until it is shown or saved.

    Raises:
        ValueError: If an argument is out of range, both `steps` and `episodes` are set, `env` has no map, an agent
            lacks the standard `update` method, or the env or an agent cannot be copied.
    """
    if not 1 <= len(agents) <= MAX_AGENTS:
        raise ValueError(f"watch accepts 1 to {MAX_AGENTS} agents, got {len(agents)}.")
    if steps is not None and episodes is not None:
        raise ValueError(f"Pass either episodes or steps, not both: got episodes={episodes}, steps={steps}.")
    if not 0.25 <= check_finite("speed", speed) <= 1e6:
        raise ValueError(f"speed must be from 0.25 to 1000000 steps per second, got {speed:g}.")
    if check_integer("frames", frames) > MAX_FRAMES:
        raise ValueError(f"frames must be at most {MAX_FRAMES:,}, got {frames:,}. A longer run is sampled to fit.")
    length = check_integer("steps", steps or 0, minimum=0) if episodes is None else check_integer("episodes", episodes)
    if length > MAX_RECORDING_STEPS:
        parameter = "steps" if episodes is None else "episodes"
        raise ValueError(f"{parameter} must be at most {MAX_RECORDING_STEPS:,}, got {length:,}.")
    viewer = Viewer(env, agents, seed, titles, view, check_boolean("same_walk", same_walk))
    if episodes is not None and not viewer.rollouts:
        raise ValueError(
            f"episodes={episodes} does not apply to dynamic programming. Pass steps, the number of sweeps."
        )
    return Animation(viewer, speed, steps, episodes or math.inf, frames)


class Animation:
    """The result of `watch`, which a notebook displays as a player. Each `show` or `save` restarts the run.

    Create it with `watch`.

    Args:
        viewer: The learners and their rollouts.
        speed: The number of steps per second.
        steps: The length of a recording in steps, or None to derive it from `frames` and `speed`.
        episodes: The length of a recording in episodes, or infinity to use `steps`.
        frames: The maximum number of frames in a recording.
    """

    def __init__(self, viewer: Viewer, speed: float, steps: int | None, episodes: float, frames: int) -> None:
        self._viewer = viewer
        self._speed = speed
        self._steps = steps
        self._episodes = episodes
        self._max_frames = frames
        self._steps_per_frame = max(1, round(speed / 10))
        self._seconds_per_frame = self._steps_per_frame / speed

    def __repr__(self) -> str:
        titles = ", ".join(learner_view.title for learner_view in self._viewer.learner_views)
        return f"<Animation of {titles}: use .show() or .save(path)>"

    def _repr_html_(self) -> str:
        return self._player.html

    def _ipython_display_(self) -> None:
        """Display the last frame as a separate output, since exports that sanitize HTML remove embedded images."""
        notebook.display({"image/png": self._player.last_frame_png, "text/plain": repr(self)}, raw=True)
        notebook.display({"text/html": self._player.html, "text/plain": ""}, raw=True)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Record the animation to a file, without opening a window.

        Args:
            path: The output path, ending in .gif, or in .html for a self-contained page.

        Returns:
            The path of the saved file, which has another name if `path` is in use.

        Raises:
            ValueError: If `path` has another suffix or is not writable, or the episodes exceed 10,000,000 steps.
        """
        suffix = Path(path).suffix.lower()
        if suffix == ".gif":
            return write_atomically(
                path, lambda temporary_path: save_gif(temporary_path, self._render_frames(), self._seconds_per_frame)
            )
        if suffix == ".html":
            return write_atomically(
                path, lambda temporary_path: temporary_path.write_text(self._player.page, encoding="utf-8")
            )
        raise ValueError(f"The recording's path must end with .gif or .html, got {path}.")

    def show(self, paused: bool = False) -> None:
        """Open a window in which the agents learn until it is closed. In a notebook, display the player instead.

        Args:
            paused: Whether the window starts paused.

        Raises:
            RuntimeError: If there is neither a notebook nor a display.
        """
        if notebook.can_animate():
            notebook.display(self)
            return
        with seed_global_generators(self._viewer.seed):
            self._viewer.restart()
            show_in_window(self._viewer, self._speed, paused)

    @cached_property
    def _player(self) -> Player:
        return Player(self._viewer.create_dashboard(), self._generate_frames(), self._seconds_per_frame)

    def _render_frames(self) -> Iterator[Pixels]:
        return starmap(self._viewer.create_dashboard().draw, self._generate_frames())

    def _generate_frames(self) -> Iterator[RecordingFrame]:
        viewer = self._viewer
        steps = self._count_steps()
        n_frames = min(self._max_frames, 1 + math.ceil(steps / self._steps_per_frame))
        frame_interval = steps / max(n_frames - 1, 1)
        status = f"Sampled: a frame is {float(f'{frame_interval:.3g}'):,.10g} steps" if frame_interval > 1 else ""
        # User agents often sample from the global generators.
        with seed_global_generators(viewer.seed), Progress(steps, "step") as progress:
            viewer.restart()
            for frame_index in range(n_frames):
                target_step = steps * frame_index // (n_frames - 1) if n_frames > 1 else steps
                viewer.advance(target_step - progress.done, self._episodes)
                progress.done = target_step
                yield viewer.build_scenes(), viewer.build_side_panel(), status

    def _count_steps(self) -> int:
        """Return the recording's length in steps. A length in episodes requires a dry run without rendering."""
        if self._episodes == math.inf:
            return self._steps_per_frame * (self._max_frames - 1) if self._steps is None else self._steps
        with seed_global_generators(self._viewer.seed), Progress():
            self._viewer.restart()
            steps = self._viewer.advance(MAX_RECORDING_STEPS, self._episodes)
        if steps == MAX_RECORDING_STEPS:
            raise ValueError(
                f"episodes={self._episodes} exceeds the limit of {MAX_RECORDING_STEPS:,} steps. Pass steps instead."
            )
        return steps
