"""Feature matrices for the linear agents, with one row per state.

A state's coordinates are its row and column in a grid world, and its index in any other env.
"""

import math

import numpy as np
lazy from scipy.sparse import csr_array

from .mdp.description import EnvLike, describe_env
from .mdp.spaces import MAX_TABLE_SIZE
from .mdp.tables import TableLayout
from .utils.types import Floats, Ints
from .utils.validation import check_integer


def aggregation(env: EnvLike, groups: int) -> csr_array:
    """Return state aggregation features. Sutton and Barto, section 9.3.

    Args:
        env: the environment.
        groups: the number of equal intervals per axis, capped at the axis length.

    Returns:
        A sparse matrix whose row s is the one-hot encoding of the group of state s.

    Raises:
        ValueError: if `groups` is not a positive integer, or the matrix would exceed the size limit.
    """
    return tiles(env, groups, tilings=1)


def tiles(env: EnvLike, groups: int, tilings: int = 8) -> csr_array:
    """Return tile coding features. Sutton and Barto, section 9.5.4.

    Args:
        env: the environment.
        groups: the number of equal intervals per axis, capped at the axis length.
        tilings: the number of tilings. Each is a state aggregation, offset by a fraction of the tile width.

    Returns:
        A sparse binary matrix with one row per state, in which one feature per tiling is active.

    Raises:
        ValueError: if `groups` or `tilings` is not a positive integer, or the matrix would exceed the size limit.
    """
    lengths = _get_axis_lengths(describe_env(env).layout)
    coordinates = _make_coordinates(lengths, entries_per_state=check_integer("tilings", tilings))
    tile_counts = np.minimum(check_integer("groups", groups), lengths)
    displacement = 2 * np.arange(len(lengths)) + 1  # Asymmetric offsets (1, 3) avoid diagonal artifacts.
    shape = tuple(tile_counts + 1 if tilings > 1 else tile_counts)  # An offset tiling needs one more tile per axis.
    columns = np.empty((len(coordinates), tilings), np.int64)
    for k in range(tilings):
        tile = (coordinates * tile_counts * tilings + k * displacement % tilings * lengths) // (lengths * tilings)
        columns[:, k] = k * math.prod(shape) + np.ravel_multi_index(tuple(tile.T), shape)
    indptr = np.arange(0, columns.size + 1, tilings)
    return csr_array((np.ones(columns.size), columns.ravel(), indptr), (len(coordinates), tilings * math.prod(shape)))


def polynomial(env: EnvLike, degree: int) -> Floats:
    """Return polynomial features: the monomials of the coordinates, scaled to [0, 1]. Sutton and Barto, section 9.5.1.

    Args:
        env: the environment.
        degree: the maximum exponent of each coordinate.

    Returns:
        An array with one row per state and (degree + 1)ᵏ columns, for k axes.

    Raises:
        ValueError: if `degree` is not a non-negative integer, or the array would exceed the size limit.
    """
    s, c = _make_basis_inputs(describe_env(env).layout, check_integer("degree", degree, minimum=0))
    return np.asarray(np.prod(s[:, None, :] ** c, axis=2))


def fourier(env: EnvLike, order: int) -> Floats:
    """Return Fourier features cos(π s·c), for the coordinates s scaled to [0, 1]. Sutton and Barto, section 9.5.2.

    Args:
        env: the environment.
        order: the maximum component of the non-negative integer vectors c.

    Returns:
        An array with one row per state and (order + 1)ᵏ columns, for k axes.

    Raises:
        ValueError: if `order` is not a non-negative integer, or the array would exceed the size limit.
    """
    s, c = _make_basis_inputs(describe_env(env).layout, check_integer("order", order, minimum=0))
    return np.asarray(np.cos(np.pi * s @ c.T))


def _make_basis_inputs(layout: TableLayout, order: int) -> tuple[Floats, Ints]:
    """Return the state coordinates scaled to [0, 1], and all integer vectors with components in [0, `order`]."""
    lengths = _get_axis_lengths(layout)
    n_axes = len(lengths)
    coordinates = _make_coordinates(lengths, entries_per_state=(order + 1) ** n_axes)
    return coordinates / np.maximum(lengths - 1, 1), np.array(list(np.ndindex(*[order + 1] * n_axes)))


def _get_axis_lengths(layout: TableLayout) -> Ints:
    """Return the length of each axis. A grid with a single row or column has one axis."""
    return np.array(layout.map_shape if layout.map_shape and min(layout.map_shape) > 1 else [layout.n_states])


def _make_coordinates(lengths: Ints, entries_per_state: int) -> Ints:
    """Return the coordinates of each state, after checking the size of the feature matrix."""
    shape = lengths.tolist()
    n_states = math.prod(shape)
    if n_states * entries_per_state > MAX_TABLE_SIZE:
        raise ValueError(
            f"{n_states:,} states times {entries_per_state:,} features per state exceeds the limit of "
            f"{MAX_TABLE_SIZE:,} entries. Reduce tilings, degree or order."
        )
    return np.indices(shape).reshape(len(shape), -1).T
