"""`train`, and the `Trainer` that executes a `Run` in chunks and collects its history."""

import reprlib
import time
from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from ..algorithms.base import AgentLike, estimate_step_cost
from ..algorithms.checkpoints import UNLIMITED, Checkpoints
from ..algorithms.loop import Run
from ..jit.compiled_loop import CompiledLoop
from ..jit.dispatch import SCALARS_THRESHOLD, RunDispatcher, select_python_backend, try_compile_loop
from ..mdp.description import EnvDescription, describe_env, describe_steppable_env
from ..mdp.introspection import WrapperStack
from ..utils.progress import Progress
from ..utils.types import Env
from ..utils.validation import check_integer, check_seed
from .divergence import DivergenceDetector
from .history import History
from .preparation import prepare, reset_episode

MAX_EPISODE_STEPS = 1_000_000  # Applies to envs with no time limit.
MAX_EPISODES = 100_000_000  # A history uses 17 bytes per episode.
CHUNK_SECONDS = 0.02  # The target interval between progress updates and Ctrl-C checks.


def check_run_length(function_name: str, episodes: int | None, steps: int | None) -> int:
    """Validate that exactly one of `episodes` and `steps` is set, and return its value."""
    if (episodes is None) == (steps is None):
        raise ValueError(
            f"{function_name} requires either episodes= or steps=, but not both, "
            f"got episodes={reprlib.repr(episodes)} and steps={reprlib.repr(steps)}."
        )
    if steps is not None:
        return min(check_integer("steps", steps), UNLIMITED - 1)
    check_episode_count(length := check_integer("episodes", episodes))
    return length


def check_episode_count(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise ValueError(
            f"A run can record at most {MAX_EPISODES:,} episodes, got {episodes:,}. Call train several times instead."
        )


class Trainer:
    """Executes a run in chunks, and calls `chunk_callback` after each one. The constructor resets the env."""

    def __init__(
        self,
        agent: AgentLike,
        description: EnvDescription,
        seed: int | None,
        episodes: int = UNLIMITED,
        steps: int = UNLIMITED,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self.description = description
        env = description.stack.env
        state, _ = env.reset(seed=seed)
        reset_episode(agent)
        checkpoints = checkpoints or Checkpoints(np.empty(0, np.int64), False, np.empty(0))
        self.run = Run(agent, env, state, episodes, steps, checkpoints)
        self.segment_end = min(episodes, steps)  # In the unit of `run.progress`.
        self.chunk_callback: Callable[[Run], None] = lambda run: None
        self.chunk_steps = max(1, 256 // estimate_step_cost(agent))
        is_unbounded = not self.run.counts_steps and description.step_limit is None
        self._max_episode_steps = MAX_EPISODE_STEPS if is_unbounded else UNLIMITED
        self._returns = array("d")
        self._lengths = array("q")
        self._truncated = array("b")
        self._was_compiled = False

    def begin_segment(self, progress: int) -> None:
        """Begin a segment that ends when ``run.progress`` reaches `progress`.

        A run that counts episodes stops at an episode boundary, so other code may use the env until the next call.
        """
        self.segment_end = progress
        run = self.run
        if not run.counts_steps:
            run.max_episodes = progress
            if run.episodes > 0:
                run.begin_episode()

    def run_in_python(self, until_step: int) -> None:
        run = self.run
        self._run_chunks(run.advance, min(until_step, run.steps + SCALARS_THRESHOLD // estimate_step_cost(run.agent)))
        if run.progress < self.segment_end and run.steps < until_step:
            with select_python_backend(run, self.description.stack):
                self._run_chunks(run.advance, until_step)

    def finish(self, loop: CompiledLoop | None) -> None:
        """Run to the end of the segment in the compiled `loop`, or in Python if it is None."""
        if loop is None:
            self.run_in_python(UNLIMITED)
            return
        with loop.simulate_run(self.run, self.description.stack) as run_steps:
            self._run_chunks(run_steps, UNLIMITED)
        self._was_compiled = True

    def build_history(self) -> History:
        """Return the history. Call it only once, after the run. An unfinished episode is recorded as truncated."""
        run = self.run
        if run.length > 0:
            self._returns.append(run.episode_return)
            self._lengths.append(run.length)
            self._truncated.append(True)
        returns = np.frombuffer(self._returns)
        lengths = np.frombuffer(self._lengths, np.int64)
        return History(returns, lengths, np.frombuffer(self._truncated, bool), self._was_compiled)

    def _run_chunks(self, run_steps: Callable[[int], None], until_step: int) -> None:
        run = self.run
        until_step = min(until_step, self.segment_end) if run.counts_steps else until_step
        try:
            while not run.is_done and run.steps < until_step:
                start_time = time.perf_counter()
                first_step = run.steps
                run_steps(min(self.chunk_steps, until_step - run.steps, self._max_episode_steps + 1 - run.length))
                if run.steps - first_step == self.chunk_steps:
                    growth_factor = CHUNK_SECONDS / (time.perf_counter() - start_time + 1e-9)
                    self.chunk_steps = int(max(1, min(self.chunk_steps * min(growth_factor, 4), 2**19)))
                self._collect_episodes()
                self.chunk_callback(run)
        except KeyboardInterrupt:
            reset_episode(run.agent)  # Copying a long episode out of the compiled loop would take seconds.
            raise

    def _collect_episodes(self) -> None:
        run = self.run
        episode_count = run.pending_count
        if episode_count:
            self._returns.frombytes(run.returns[:episode_count].tobytes())
            self._lengths.frombytes(run.lengths[:episode_count].tobytes())
            self._truncated.frombytes(run.truncated[:episode_count].tobytes())
            run.pending_count = 0
            check_episode_count(run.episodes)
        if run.length > self._max_episode_steps:
            raise RuntimeError(
                f"An episode exceeded {MAX_EPISODE_STEPS:,} steps and may never terminate. "
                "Set max_episode_steps on the env, or train with steps=."
            )


def train(
    agent: AgentLike,
    env: Env,
    *,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    compiled: bool | None = None,
    callback: Callable[[Any, int], object] | None = None,
    every: int | None = None,
) -> History:
    """Train `agent` in `env` for a number of episodes or steps.

    The agent is updated in place, and keeps its learned values after a KeyboardInterrupt or a divergence error.

    Args:
        agent: An object with `get_action` and `update` methods.
        env: A single Gymnasium env with discrete observations and actions.
        episodes: The number of episodes. Pass exactly one of `episodes` and `steps`.
        steps: The number of steps. An unfinished last episode is truncated.
        seed: The seed for the agent and the env. The global random generators are not seeded, so seed them
            separately if the agent samples from them.
        compiled: True requires the JIT-compiled loop, and False uses the Python loop. None compiles if that is
            possible and the estimated cost is at least 500,000 TD(0) steps. Both loops give the same results.
        callback: ``callback(agent, done)`` is called whenever `done`, the number of completed episodes or steps, is
            a multiple of `every`. It truncates no episode, and may modify the agent or the env's dynamics. With
            `steps`, an episode is in progress, so the callback must not step or reset the env.
        every: The interval between calls of `callback`, in episodes or steps. The default is 1.

    Returns:
        The return, length and truncation flag of each episode.

    Raises:
        ValueError: If an argument is invalid, the agent does not match the env, or the run exceeds 100,000,000
            episodes.
        NotCompilable: If `compiled` is True and the job cannot be compiled.
        FloatingPointError: If a reward is not finite, or the values diverge. They have diverged if, after training,
            one is not finite or is at least 100 times the largest return that the observed rewards and the initial
            values allow. Off-policy Monte Carlo, LSTD and Dyna-Q+ need only stay finite, and magnitudes below 10¹⁰
            are always accepted for a user-defined class.
        RuntimeError: If an episode exceeds 1,000,000 steps while training by `episodes` with no time limit, or
            `callback` steps or resets the env during an episode.
    """
    run_length = check_run_length("train", episodes, steps)
    if compiled not in (None, True, False):
        raise ValueError(f"compiled must be None, True or False, got {reprlib.repr(compiled)}.")
    if (callback, every) != (None, None) and not callable(callback):
        raise ValueError(f"callback must be a function of (agent, done), got {reprlib.repr(callback)}.")
    every = run_length if callback is None else check_integer("every", 1 if every is None else every)
    seed = check_seed(seed)
    description = describe_steppable_env(env)
    prepare(agent, description, seed)
    limits = (run_length, UNLIMITED) if steps is None else (UNLIMITED, run_length)
    trainer = Trainer(agent, description, seed, *limits)
    run = trainer.run
    divergence_detector = DivergenceDetector.resume(agent)
    dispatcher = RunDispatcher(run, run_length)

    with Progress(run_length, "episode" if steps is None else "step") as progress:

        def update_progress(run: Run) -> None:
            progress.done = run.progress

        trainer.chunk_callback = update_progress
        while run.progress < run_length:
            trainer.begin_segment(min(run.progress + every, run_length))
            # Select the backend for each segment, since the callback may have modified the agent or the env.
            if compiled is None:
                trainer.finish(_run_until_jit_threshold(trainer, dispatcher))
            else:
                trainer.finish(CompiledLoop(run, trainer.description) if compiled else None)
            if callback is not None and run.progress % every == 0:
                _run_callback(callback, run, description.stack)
                trainer.description = describe_env(env)
    divergence_detector.check(agent, run.checkpoints.max_abs_reward, run.steps)
    return trainer.build_history()


def _run_until_jit_threshold(trainer: Trainer, dispatcher: RunDispatcher) -> CompiledLoop | None:
    """Run in Python until the remaining cost justifies compiling. Re-estimate it whenever the step count doubles."""
    run = trainer.run
    next_check_step = run.steps + trainer.chunk_steps
    while run.progress < trainer.segment_end:
        if dispatcher.should_compile_until(trainer.segment_end):
            return try_compile_loop(run, trainer.description)
        trainer.run_in_python(until_step=next_check_step)
        next_check_step *= 2
    return None


def _run_callback(callback: Callable[[Any, int], object], run: Run, stack: WrapperStack) -> None:
    def get_env_state() -> object:
        return repr(getattr(stack.base, "s", None)), [wrapper._elapsed_steps for wrapper in stack.time_limits]

    is_within_episode = run.counts_steps and not run.is_done
    initial_env_state = get_env_state() if is_within_episode else None
    callback(run.agent, run.progress)
    if is_within_episode and get_env_state() != initial_env_state:
        raise RuntimeError("callback must not step or reset the env during an episode. Use a separate env in it.")
