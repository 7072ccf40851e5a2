"""Graph algorithms on a model's transitions. Reachability depends only on which probabilities are nonzero."""

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import breadth_first_order, connected_components, dijkstra

from ..utils.types import Bools, Floats, Ints
from .model import Model


def has_any_action(actions: Bools) -> Bools:
    """Return the states that have at least one action in the boolean mask `actions`."""
    return np.asarray(actions.any(axis=1))


def find_reachable_states(model: Model, pi: Floats | None = None) -> Bools:
    """Return the states in which an agent can act, under `pi` or under any policy.

    If the model has no initial state distribution, return all states.
    """
    if model.start_probability is None:
        return np.ones(model.n_states, bool)
    is_edge = model.continuation_probability > 0
    if pi is not None:
        is_edge &= pi[:, :, None] > 0
    # Pure Python is fast enough here, and avoids importing SciPy for small jobs.
    sentinel = model.n_states
    successors = np.where(is_edge, model.next_state, sentinel).ravel().data
    stride = is_edge[0].size
    visited = bytearray(np.append(model.start > 0, True).tobytes())
    stack = np.flatnonzero(model.start > 0).tolist()
    while stack:
        offset = stack.pop() * stride
        for successor in successors[offset : offset + stride]:
            if not visited[successor]:
                visited[successor] = True
                stack.append(successor)
    return np.frombuffer(visited, bool)[:sentinel]


def sort_breadth_first(sources: Ints, edges: csr_array) -> Ints:
    """Return `sources` and all nodes reachable from them, in breadth-first order."""
    n = edges.shape[0]  # SciPy searches from a single node, so add node n with an edge to each source.
    columns = np.concatenate([edges.indices, sources], dtype=edges.indices.dtype)
    row_starts = np.concatenate([edges.indptr, [len(columns)]], dtype=columns.dtype)
    graph = csr_array((np.ones(len(columns)), columns, row_starts), shape=(n + 1, n + 1))
    return np.asarray(breadth_first_order(graph, n, return_predecessors=False)[1:])


def can_reach(targets: Bools, transition_matrix: csr_array) -> Bools:
    """Return the states from which a target is reachable. `transition_matrix` is states × next states."""
    reaches_target = np.zeros(len(targets), bool)
    reaches_target[sort_breadth_first(np.flatnonzero(targets), transition_matrix.T.tocsr())] = True
    return reaches_target


def compute_distances(targets: Bools, transition_matrix: csr_array) -> Floats:
    """Return the minimum number of steps from each state to a target, or infinity if none is reachable."""
    if not targets.any():
        return np.full(len(targets), np.inf)
    reverse_graph = transition_matrix.T.tocsr()
    return np.asarray(dijkstra(reverse_graph, indices=np.flatnonzero(targets), unweighted=True, min_only=True))


def find_recurrent_states(transition_matrix: csr_array, candidates: Bools) -> Bools:
    """Return the states in the mask `candidates` whose strongly connected component has no outgoing edge."""
    _, labels = connected_components(transition_matrix, connection="strong")
    source, target = transition_matrix.nonzero()
    is_transient = np.isin(labels, labels[source[labels[source] != labels[target]]])
    return candidates & ~is_transient


def find_shortest_path_actions(exits: Bools, allowed: Bools, model: Model) -> tuple[Bools, Bools]:
    """Return the `allowed` actions on shortest paths to an exit, and the states that cannot reach an exit.

    `exits` and `allowed` are states × actions masks. Any policy over the returned actions eventually takes an exit
    action. A state that cannot reach an exit keeps all its allowed actions.
    """
    exits = exits & allowed
    distance = compute_distances(has_any_action(exits), model.compute_policy_matrix(allowed))
    cannot_exit = np.isinf(distance)
    distance[cannot_exit] = model.n_states
    next_distance = np.where(model.terminated, -1.0, distance[model.next_state])
    can_reduce_distance = exits | (
        model.compute_expectation(~model.terminated & (next_distance < distance[:, None, None])) > 0
    )
    expected_distance = np.where(allowed & can_reduce_distance, model.compute_expectation(next_distance), np.inf)
    return allowed & (expected_distance <= expected_distance.min(axis=1, keepdims=True) + 1e-9), cannot_exit


def find_zero_reward_end_components(model: Model) -> tuple[Ints, Bools]:
    """Find the maximal sets of states in which an agent can remain indefinitely with zero reward.

    Return the representative (lowest) state of each state's component, and the mask of actions that stay inside a
    component. A state outside every component is its own representative.
    """
    is_internal = ~model.has_reward & ~model.can_terminate
    changes_state = model.compute_expectation(model.next_state != np.arange(model.n_states)[:, None, None]) > 0
    while True:
        _, labels = connected_components(model.compute_policy_matrix(is_internal), connection="strong")
        can_exit = is_internal & (model.compute_expectation(labels[model.next_state] != labels[:, None, None]) > 0)
        if not can_exit.any():
            return np.unique(labels, return_index=True)[1][labels], is_internal
        is_internal &= ~can_exit
        _remove_actions_into_sinks(is_internal, changes_state, model)


def _remove_actions_into_sinks(is_internal: Bools, changes_state: Bools, model: Model) -> None:
    """Clear the entries of `is_internal` for actions that may enter a sink: a state with no outgoing internal action.

    Such an action cannot belong to an end component. Removing it can turn its own state into a sink. Propagating
    that here avoids one component search per state of a chain.
    """
    outgoing_actions = (is_internal & changes_state).ravel()
    out_degree_array = outgoing_actions.reshape(is_internal.shape).sum(axis=1)
    sinks = np.flatnonzero(out_degree_array == 0).tolist()
    predecessors = model.transition_matrix.tocsc()
    column_starts = predecessors.indptr.data
    rows = predecessors.indices.data
    is_outgoing = outgoing_actions.data
    out_degrees = out_degree_array.tolist()
    while sinks:
        sink = sinks.pop()
        for row in rows[column_starts[sink] : column_starts[sink + 1]]:
            if is_outgoing[row]:
                is_outgoing[row] = False
                state = row // model.n_actions
                out_degrees[state] -= 1
                if out_degrees[state] == 0:
                    sinks.append(state)
    is_internal &= outgoing_actions.reshape(is_internal.shape) | ~changes_state
