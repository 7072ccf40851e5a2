"""What the runners of an experiment share: the checkpoint schedule, the seeds and the recorded measurements."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..algorithms.checkpoints import Checkpoints, RegretAccumulator
from ..jit.batch import serialize_generator_states
from ..mdp.description import EnvDescription
from ..mdp.spaces import MAX_TABLE_SIZE, is_zero_based_discrete
from ..solvers.action_gaps import ActionGaps
from ..solvers.reference import Reference
from ..training.trainer import check_run_length
from ..utils.seeding import make_agent_generator
from ..utils.types import Floats, Ints
from ..utils.validation import check_integer
from .adapter import AgentAdapter
from .curves import AgentDescription
from .scoring import PolicyScorer

DEFAULT_EPISODE_CHECKPOINTS = 1_000
DEFAULT_STEP_CHECKPOINTS = 100
DEFAULT_SNAPSHOT_ENTRIES = 4_000_000  # table entries stored per run, unless `checkpoints` is specified


@dataclass(frozen=True)
class CheckpointSchedule:
    """The episode or step counts at which a run is measured. The last of `positions` is the run length."""

    positions: Ints
    counts_steps: bool
    table_size: int  # an upper bound on the entries in one snapshot
    estimated_steps: int  # per run; it affects only the choice of backend and workers

    @classmethod
    def create_uniform(
        cls, description: EnvDescription, episodes: int | None, steps: int | None, checkpoints: int | None
    ) -> Self:
        length = check_run_length("compare", episodes, steps)
        has_table = is_zero_based_discrete(description.observation_space) and is_zero_based_discrete(
            description.action_space
        )
        table_size = int(np.prod(description.table_shape)) if has_table else 1
        if checkpoints is None:
            default_count = DEFAULT_EPISODE_CHECKPOINTS if steps is None else DEFAULT_STEP_CHECKPOINTS
            checkpoints = min(default_count, max(10, DEFAULT_SNAPSHOT_ENTRIES // table_size))
        elif min(check_integer("checkpoints", checkpoints), length) * table_size > MAX_TABLE_SIZE:
            raise ValueError(
                f"checkpoints={checkpoints} times the table size {table_size} exceeds the limit of "
                f"{MAX_TABLE_SIZE:,} entries per run. Reduce checkpoints."
            )
        checkpoint_count = min(int(checkpoints), length)
        positions = np.fromiter((length * i // checkpoint_count for i in range(1, checkpoint_count + 1)), np.int64)
        # Assume that an episode visits each state-action pair once. Without a model, most states may be unreachable.
        steps_per_episode = min(table_size if description.has_model else 10, description.step_limit or table_size)
        return cls(positions, steps is not None, table_size, length * (steps_per_episode if steps is None else 1))

    @property
    def length(self) -> int:
        return int(self.positions[-1])


@dataclass
class BatchSeeds:
    """The seeds of one batch of runs. All labels share them, so the generators are created only once."""

    env_seeds: Sequence[int]

    @cached_property
    def generator_states(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The initial states of the agent generators and of the env generators, with one row per run."""
        agent_generators = map(make_agent_generator, map(get_agent_seed, self.env_seeds))
        env_generators = map(np.random.default_rng, self.env_seeds)
        return serialize_generator_states(agent_generators), serialize_generator_states(env_generators)


def get_agent_seed(run_seed: int) -> int:
    """Derive the agent's seed. The env uses `run_seed`, so an agent with that seed could duplicate its stream."""
    return run_seed >> 32


class RunRecords:
    """The arrays of `Checkpoints`, with a row for each run. The row of a run whose values overflowed is NaN."""

    def __init__(self, run_count: int, checkpoint_count: int, table_size: int) -> None:
        self.snapshots = np.empty((run_count, checkpoint_count, table_size))
        sums = np.empty((6, run_count, checkpoint_count))
        self.return_sums, self.length_sums, self.episode_counts, self.unfinished_returns = sums[:4]
        self.max_abs_rewards, self.regret_totals = sums[4:]
        self.arrays: dict[str, Floats] = dict(vars(self))
        self.diverged = np.zeros(run_count, bool)
        self.policies: dict[int, Floats] = {}  # by run index; only policies that were queried, and not derived from Q

    def store_run(self, run_index: int, checkpoints: Checkpoints | None) -> None:
        for name, rows in self.arrays.items():
            rows[run_index] = np.nan if checkpoints is None else getattr(checkpoints, name)
        if policies := getattr(checkpoints, "policies", None):
            self.policies[run_index] = np.array(policies)


@dataclass
class Runner:
    """The base class that executes the runs of one agent in an experiment."""

    adapter: AgentAdapter
    gamma: float
    schedule: CheckpointSchedule
    description: AgentDescription
    reference: Reference | None  # for RMS errors, if the agent has a table and the true values are known
    scorer: PolicyScorer | None  # for policy regrets, if the agent learns a policy and there is a model
    action_gaps: ActionGaps | None  # for the regret of the actions taken, if there is a model
    run_cost: float  # the estimated cost of one run, in Python TD(0) steps
    is_compiled: bool = False
    asymptotic_error: float | None = None  # the RMS error that a linear agent converges to

    def run_batch(
        self, description: EnvDescription, seeds: BatchSeeds, records: RunRecords, raise_if_canceled: Callable[[], None]
    ) -> None:
        """Execute one run per seed, each on a copy of the described env, and store the results in `records`.

        `raise_if_canceled` is called periodically, and raises if the experiment has been canceled.
        """
        raise NotImplementedError


class QueryingCheckpoints(Checkpoints):
    """Checkpoints that query the agent for each snapshot.

    They serve the Python loop, where an agent may store a dict, replace its array, or define an arbitrary policy.
    """

    def __init__(
        self,
        schedule: CheckpointSchedule,
        read_table: Callable[[], Floats] | None,
        read_policy: Callable[[], Floats] | None,
        regret: RegretAccumulator | None,
    ) -> None:
        table = read_table().ravel() if read_table else np.empty(0)
        super().__init__(schedule.positions, schedule.counts_steps, table, regret)
        self._read_table = read_table
        self._read_policy = read_policy
        self.policies: list[Floats] = []

    def snapshot_agent(self) -> None:
        if self._read_table:
            self.snapshots[self.recorded_count] = self._read_table().ravel()
        if self._read_policy:
            self.policies.append(self._read_policy())
