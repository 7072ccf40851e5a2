"""Peer implementations for the benchmarks: code that users would otherwise write themselves."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from agents.mdp import Model


def run_dict_td(steps: int) -> None:
    """Run TD(0) on Saitoh's grid in typical course style: dict tables, tuple states and np.random.choice."""
    offsets = [(-1, 0), (1, 0), (0, -1), (0, 1)]
    rewards = {(0, 3): 1.0, (1, 3): -1.0}
    initial_state = (2, 0)
    goal = (0, 3)
    wall = (1, 1)
    pi: dict[Any, dict[int, float]] = defaultdict(lambda: dict.fromkeys(range(4), 0.25))
    V: dict[Any, float] = defaultdict(float)

    def step(state: tuple[int, int], action: int) -> tuple[tuple[int, int], float, bool]:
        row = state[0] + offsets[action][0]
        col = state[1] + offsets[action][1]
        next_state = (row, col) if 0 <= row < 3 and 0 <= col < 4 and (row, col) != wall else state
        return next_state, rewards.get(next_state, 0.0), next_state == goal

    state = initial_state
    for _ in range(steps):
        action = np.random.choice(list(pi[state]), p=list(pi[state].values()))
        next_state, reward, done = step(state, action)
        V[state] += 0.01 * (reward + (0 if done else 0.9 * V[next_state]) - V[state])
        state = initial_state if done else next_state


def run_list_td(env: Any, steps: int) -> None:
    """Run TD(0) on `env` with minimal Python overhead: an inline update, a list for V, and presampled actions."""
    V = [0.0] * env.observation_space.n
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=steps).tolist():
        next_state, reward, terminated, truncated, _ = env.step(action)
        V[state] += 0.01 * (reward + (0.0 if terminated else 0.9 * V[next_state]) - V[state])
        state = env.reset()[0] if terminated or truncated else next_state


def run_dense_td_lambda(env: Any, steps: int) -> None:
    V, z = np.zeros((2, env.observation_space.n))
    state, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(4, size=steps).tolist():
        next_state, reward, terminated, truncated, _ = env.step(action)
        z[state] += 1
        V += 0.01 * (reward + (0.0 if terminated else 0.9 * V[next_state]) - V[state]) * z
        z *= 0.0 if terminated or truncated else 0.9 * 0.8
        state = env.reset()[0] if terminated or truncated else next_state


def make_fused_q_learning_job(model: Model, steps: int) -> Callable[[], Any]:
    """Return a job that runs the env and Q-learning in one numba function.

    Ties are broken at random, and episodes are truncated at 1,000 steps.
    """
    import numba

    def run_training(
        next_states: Any, rewards: Any, terminations: Any, thresholds: Any, initial_state: int, rng: Any
    ) -> Any:
        Q = np.zeros(next_states.shape[:2])
        state = initial_state
        episode_length = 0
        for _ in range(steps):
            if rng.random() < 0.1:
                action = int(rng.random() * 4)
            else:
                max_q = max(Q[state, 0], Q[state, 1], Q[state, 2], Q[state, 3])
                tie_count = 0
                action = -1
                for a in range(4):
                    tie_count += Q[state, a] == max_q
                ties_to_skip = int(rng.random() * tie_count) if tie_count > 1 else 0
                while ties_to_skip >= 0:
                    action += 1
                    ties_to_skip -= Q[state, action] == max_q
            outcome = 0
            u = rng.random() if len(thresholds) else 0.0
            for threshold in thresholds:
                outcome += u >= threshold
            next_state = next_states[state, action, outcome]
            done = terminations[state, action, outcome]
            next_value = 0.0 if done else max(Q[next_state, 0], Q[next_state, 1], Q[next_state, 2], Q[next_state, 3])
            Q[state, action] += 0.1 * (rewards[state, action, outcome] + 0.9 * next_value - Q[state, action])
            if done or episode_length == 999:
                state = initial_state
                episode_length = 0
            else:
                state = next_state
                episode_length += 1
        return Q

    compiled_training = numba.njit(run_training)
    thresholds = model.probability[0, 0].cumsum()[:-1]
    tables = model.next_state, model.reward, model.terminated, thresholds, int(model.start.argmax())
    return lambda: compiled_training(*tables, np.random.default_rng(0))


def make_jax_sweep_job(model: Model, true_values: Any, alphas: Any, runs: int, episodes: int) -> Callable[[], Any]:
    """Return a job that computes the mean RMS error of TD(0) for each α under `vmap`.

    Uses γ = 1, and requires a deterministic `model`.
    """
    import jax
    import jax.numpy as jnp

    next_states, rewards, terminations = (
        jnp.asarray(table[:, :, 0]) for table in (model.next_state, model.reward, model.terminated)
    )
    initial_state = jnp.int32(model.start.argmax())
    nonterminal_states = np.flatnonzero(~model.absorbing)

    def run_training(alpha: Any, key: Any) -> Any:
        def step(carry: Any) -> Any:
            V, state, _, key = carry
            # One hash per step is several times faster than split followed by randint.
            key = jax.random.fold_in(key, 0)
            action = jax.random.key_data(key)[0] % model.n_actions
            next_state = next_states[state, action]
            done = terminations[state, action]
            target = rewards[state, action] + jnp.where(done, 0.0, V[next_state])
            return V.at[state].add(alpha * (target - V[state])), next_state, done, key

        def run_episode(V: Any, key: Any) -> Any:
            V = jax.lax.while_loop(lambda carry: ~carry[2], step, (V, initial_state, False, key))[0]
            return V, jnp.sqrt(jnp.mean((V - true_values)[nonterminal_states] ** 2))

        return jax.lax.scan(run_episode, jnp.zeros(model.n_states), jax.random.split(key, episodes))[1]

    compiled_training = jax.jit(jax.vmap(jax.vmap(run_training, (None, 0)), (0, None)))
    return lambda: np.asarray(compiled_training(jnp.asarray(alphas), jax.random.split(jax.random.key(0), runs))).mean(
        axis=(1, 2)
    )


def record_episodes(env: Any, episodes: int) -> list[Any]:
    dataset = []
    rng = np.random.default_rng(0)
    for _ in range(episodes):
        state, _ = env.reset()
        transitions = []
        done = False
        while not done:
            action = int(rng.random() * 4)
            next_state, reward, terminated, truncated, _ = env.step(action)
            transitions.append((state, action, reward, next_state, terminated))
            state = next_state
            done = terminated or truncated
        dataset.append(transitions)
    return dataset


def replay_td(dataset: list[Any], n_states: int) -> None:
    V = [0.0] * n_states
    for episode in dataset:
        states, rewards, terminations = (
            column.tolist() for column in (episode.observations, episode.rewards, episode.terminations)
        )
        for state, next_state, reward, done in zip(states, states[1:], rewards, terminations, strict=False):
            V[state] += 0.01 * (reward + (0.0 if done else 0.9 * V[next_state]) - V[state])


def solve_batch_td(dataset: list[Any], n_states: int) -> Any:
    states, next_states = (
        np.concatenate([episode.observations[index_slice] for episode in dataset])
        for index_slice in (slice(-1), slice(1, None))
    )
    rewards = np.concatenate([episode.rewards for episode in dataset])
    terminations = np.concatenate([episode.terminations for episode in dataset])
    transition_counts = np.bincount(states * n_states + next_states, ~terminations, n_states**2).reshape(
        n_states, n_states
    )
    visit_counts = np.bincount(states, minlength=n_states).clip(1)
    return np.linalg.solve(np.diag(visit_counts) - 0.9 * transition_counts, np.bincount(states, rewards, n_states))


def draw_heatmap(V: Any) -> tuple[Any, Any, list[Any]]:
    """Draw `V` as a heatmap, and return the figure, the image and the value labels."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4))
    ax = figure.subplots()
    image = ax.imshow(V, cmap="RdBu", vmin=-1, vmax=1)
    figure.colorbar(image)
    return figure, image, [ax.text(col, row, f"{V[row, col]:.2f}", ha="center") for row, col in np.ndindex(V.shape)]


def render_animation(value_snapshots: list[Any]) -> str:
    from matplotlib.animation import FuncAnimation

    figure, image, labels = draw_heatmap(value_snapshots[0])

    def draw_frame(V: Any) -> list[Any]:
        image.set_data(V)
        return [label.set_text(f"{value:.2f}") for label, value in zip(labels, V.flat, strict=True)]

    return FuncAnimation(figure, draw_frame, value_snapshots).to_jshtml()


def make_jax_td_job(model: Model, steps: int) -> Callable[[], Any]:
    """Return a job that runs TD(0) on a deterministic `model` as one `lax.scan`, with presampled actions."""
    import jax
    import jax.numpy as jnp

    next_states, rewards, terminations = (
        jnp.asarray(table[:, :, 0]) for table in (model.next_state, model.reward, model.terminated)
    )
    initial_state = int(model.start.argmax())

    def step(carry: Any, action: Any) -> Any:
        V, state = carry
        next_state = next_states[state, action]
        done = terminations[state, action]
        target = rewards[state, action] + jnp.where(done, 0.0, 0.9 * V[next_state])
        return (V.at[state].add(0.01 * (target - V[state])), jnp.where(done, initial_state, next_state)), None

    def run_training(key: Any) -> Any:
        actions = jax.random.randint(key, (steps,), 0, model.n_actions)
        return jax.lax.scan(step, (jnp.zeros(model.n_states), jnp.int32(initial_state)), actions)[0][0]

    compiled_training = jax.jit(run_training)
    return lambda: compiled_training(jax.random.key(0)).block_until_ready()


def make_jax_linear_td_job(model: Model, features: Any, steps: int) -> Callable[[], Any]:
    """Return a job like `make_jax_td_job` for linear TD(0).

    Sparse `features` must be binary. Only their active weights are read and updated.
    """
    import jax
    import jax.numpy as jnp

    next_states, rewards, terminations = (
        jnp.asarray(table[:, :, 0]) for table in (model.next_state, model.reward, model.terminated)
    )
    initial_state = int(model.start.argmax())
    is_dense = isinstance(features, np.ndarray)
    x = jnp.asarray(features if is_dense else features.indices.reshape(model.n_states, -1))

    def predict_value(w: Any, state: Any) -> Any:
        return x[state] @ w if is_dense else w[x[state]].sum()

    def step(carry: Any, action: Any) -> Any:
        w, state = carry
        next_state = next_states[state, action]
        done = terminations[state, action]
        scaled_td_error = 0.001 * (
            rewards[state, action] + jnp.where(done, 0.0, 0.9 * predict_value(w, next_state)) - predict_value(w, state)
        )
        w = w + scaled_td_error * x[state] if is_dense else w.at[x[state]].add(scaled_td_error)
        return (w, jnp.where(done, initial_state, next_state)), None

    def run_training(key: Any) -> Any:
        actions = jax.random.randint(key, (steps,), 0, model.n_actions)
        return jax.lax.scan(step, (jnp.zeros(features.shape[1]), jnp.int32(initial_state)), actions)[0][0]

    compiled_training = jax.jit(run_training)
    return lambda: compiled_training(jax.random.key(0)).block_until_ready()


def estimate_value_padded(dataset: list[Any], pi: Any, method: str) -> float:
    shape = len(dataset), max(len(episode.actions) for episode in dataset)
    rho = np.ones(shape)
    rewards = np.zeros(shape)
    for index, episode in enumerate(dataset):
        step_count = len(episode.actions)
        rho[index, :step_count] = pi[episode.observations[:-1], episode.actions] / episode.probabilities
        rewards[index, :step_count] = episode.rewards
    discounts = 0.9 ** np.arange(shape[1])
    if method == "weighted":
        return float(np.average(rewards @ discounts, weights=rho.prod(axis=1)))
    return float(((rho.cumprod(axis=1) * rewards) @ discounts).mean())


def make_spsolve_job(model: Model, gamma: float) -> Callable[[], Any]:
    """Return a job that solves the uniform policy's Bellman equations with `spsolve`. Setup is outside the job."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spsolve

    pi = np.full((model.n_states, model.n_actions), 1 / model.n_actions)
    A = (eye_array(model.n_states) - gamma * model.compute_policy_matrix(pi)).tocsc()
    rewards = model.expected_reward.mean(axis=1)
    return lambda: spsolve(A, rewards)


def make_quantecon_job(model: Model, gamma: float, method: str, **options: Any) -> Callable[[], Any]:
    """Return a job that solves QuantEcon's `DiscreteDP` to within epsilon / 2. Setup is outside the job."""
    from quantecon.markov import DiscreteDP
    from scipy.sparse import csr_matrix

    if model.is_dense:
        mdp = DiscreteDP(model.expected_reward, np.array(model.probability), gamma)
    else:
        states, actions = np.divmod(np.arange(model.n_states * model.n_actions), model.n_actions)
        coordinates = np.arange(len(states)).repeat(model.n_outcomes), model.next_state.ravel()
        transition_matrix = csr_matrix((model.probability.ravel(), coordinates), (len(states), model.n_states))
        mdp = DiscreteDP(model.expected_reward.ravel(), transition_matrix, gamma, states, actions)
    return lambda: mdp.solve(method, max_iter=100_000, **options).v
