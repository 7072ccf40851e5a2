"""Classic textbook MDPs, defined through the public interface of `MdpEnv`."""

import itertools
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .mdp import MdpEnv
from .problems.named import OutcomesByAction
from .worlds.validation import check_integer, check_unit_interval


def student(**options: Any) -> MdpEnv:
    """Create the student MDP of David Silver's lecture 2.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start="C1"`` and ``gamma=1``.
    """
    transitions: dict[str, OutcomesByAction] = {
        "C1": {"study": [(1, "C2", -2, False)], "facebook": [(1, "FB", -1, False)]},
        "C2": {"study": [(1, "C3", -2, False)], "sleep": [(1, "Sleep", 0, True)]},
        "C3": {
            "study": [(1, "Sleep", 10, True)],
            "pub": [(0.2, "C1", 1, False), (0.4, "C2", 1, False), (0.4, "C3", 1, False)],
        },
        "FB": {"facebook": [(1, "FB", -1, False)], "quit": [(1, "C1", 0, False)]},
        "Sleep": {},
    }
    return MdpEnv(transitions, **{"start": "C1", "gamma": 1, **options})


def gambler(heads: float = 0.4, **options: Any) -> MdpEnv:
    """Create the gambler's problem (Sutton and Barto, Example 4.3). The state is the capital, and the action the stake.

    Args:
        heads: The probability of winning a bet.
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start=50`` and ``gamma=1``.

    Raises:
        WorldError: If `heads` is not in [0, 1].
    """
    check_unit_interval("heads", heads)

    def get_transitions(capital: int) -> OutcomesByAction:
        return {
            stake: [(heads, capital + stake, capital + stake == 100, False), (1 - heads, capital - stake, 0, False)]
            for stake in range(1, min(capital, 100 - capital) + 1)  # Empty in the terminal states 0 and 100.
        }

    return MdpEnv(get_transitions, **{"start": 50, "gamma": 1, **options})


class Cars(NamedTuple):
    """The number of cars at each of the two rental locations."""

    first: int
    second: int


def car_rental(**options: Any) -> MdpEnv:
    """Create Jack's car rental (Sutton and Barto, Example 4.2).

    The action is the net number of cars moved from the first location to the second. The reward uses the expected
    rental income given the next state.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start=(10, 10)`` and ``gamma=0.9``.
    """

    def get_transitions(cars: Cars) -> OutcomesByAction:
        return {
            n_moved: [
                (p * q, state_grid[first][second], 10 * (first_rentals + second_rentals) - 2 * abs(n_moved), False)
                for p, first, first_rentals in _compute_daily_outcomes(
                    min(cars.first - n_moved, 20), request_rate=3, return_rate=3
                )
                for q, second, second_rentals in _compute_daily_outcomes(
                    min(cars.second + n_moved, 20), request_rate=4, return_rate=2
                )
            ]
            for n_moved in range(-min(cars.second, 5), min(cars.first, 5) + 1)
        }

    state_grid = [[Cars(first, second) for second in range(21)] for first in range(21)]
    transitions = {cars: get_transitions(cars) for row in state_grid for cars in row}
    return MdpEnv(transitions, **{"start": Cars(10, 10), "gamma": 0.9, **options})


@cache
def _compute_daily_outcomes(n_cars: int, request_rate: float, return_rate: float) -> list[tuple[float, int, float]]:
    """Return (probability, final car count, expected rentals given that count) for one day at one location."""
    probabilities = defaultdict[int, float](float)
    weighted_rentals = defaultdict[int, float](float)
    for n_rented, p in enumerate(_compute_poisson_pmf(request_rate, max_count=n_cars)):
        for n_returned, q in enumerate(_compute_poisson_pmf(return_rate, max_count=20 - n_cars + n_rented)):
            probabilities[n_cars - n_rented + n_returned] += p * q
            weighted_rentals[n_cars - n_rented + n_returned] += p * q * n_rented
    return [(p, final_count, weighted_rentals[final_count] / p) for final_count, p in sorted(probabilities.items())]


def _compute_poisson_pmf(mean: float, max_count: int) -> list[float]:
    """Return the Poisson probabilities of 0 to `max_count`. The last one includes the tail."""
    probabilities = np.cumprod([np.exp(-mean), *(mean / np.arange(1, 80))])
    return [*probabilities[:max_count].tolist(), float(probabilities[max_count:].sum())]


class Hand(NamedTuple):
    """A blackjack state."""

    sum: int
    card: int  # The dealer's face-up card.
    ace: int  # 1 if the player has a usable ace, which counts as 11.


CARD_PROBABILITIES = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}  # For an infinite deck.


def blackjack(**options: Any) -> MdpEnv:
    """Create blackjack, with the rules of Gymnasium's Blackjack-v1 at sab=False.

    Action 0 sticks, and action 1 hits. Unlike in Sutton and Barto's Example 5.1, a natural counts as an ordinary 21.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. By default `start` is the distribution of the initial deal, and ``gamma=1``.
    """

    def get_transitions(state: tuple[int, int, int]) -> OutcomesByAction:
        hand = Hand(*state)  # `start` may be a plain tuple.
        stick_outcomes = [
            (p, hand, np.sign(hand.sum - dealer_total), True)
            for p, dealer_total in _compute_dealer_distribution(*_add_card(0, 0, hand.card))
        ]
        hit_outcomes = []
        for card, p in CARD_PROBABILITIES.items():
            total, usable_ace = _add_card(hand.sum, hand.ace, card)
            hit_outcomes.append((p, Hand(total, hand.card, usable_ace), -1 if total > 21 else 0, total > 21))
        return {0: stick_outcomes, 1: hit_outcomes}

    start = defaultdict[Hand, float](float)
    for (first_card, p), (second_card, q), (dealer_card, r) in itertools.product(CARD_PROBABILITIES.items(), repeat=3):
        total, usable_ace = _add_card(*_add_card(0, 0, first_card), second_card)
        start[Hand(total, dealer_card, usable_ace)] += p * q * r
    return MdpEnv(get_transitions, **{"start": dict(sorted(start.items())), "gamma": 1, **options})


def _add_card(total: int, usable_ace: int, card: int) -> tuple[int, int]:
    """Return the hand's total and usable-ace flag after drawing `card`."""
    hard_total = total - 10 * usable_ace + card
    return (hard_total + 10, 1) if (usable_ace or card == 1) and hard_total <= 11 else (hard_total, 0)


@cache
def _compute_dealer_distribution(total: int, usable_ace: int) -> list[tuple[float, int]]:
    """Return (probability, final total) pairs for a dealer who hits below 17. A bust has total 0."""
    if total >= 17:
        return [(1.0, total if total <= 21 else 0)]
    probabilities = defaultdict[int, float](float)
    for card, p in CARD_PROBABILITIES.items():
        for q, final_total in _compute_dealer_distribution(*_add_card(total, usable_ace, card)):
            probabilities[final_total] += p * q
    return [(p, final_total) for final_total, p in probabilities.items()]


def river_swim(length: int = 6, **options: Any) -> MdpEnv:
    """Create Osband's RiverSwim.

    Action 0 moves left deterministically, toward a small reward. Action 1 moves right stochastically, toward a large
    reward.

    Args:
        length: The number of states.
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start=0`` and ``gamma=0.9``.

    Raises:
        WorldError: If `length` is not an integer >= 2.
    """
    last_state = check_integer("length", length, minimum=2) - 1

    def get_transitions(s: int) -> OutcomesByAction:
        if s == 0:
            return {0: [(1, 0, 0.005, False)], 1: [(0.6, 1, 0, False), (0.4, 0, 0, False)]}
        if s == last_state:
            return {0: [(1, s - 1, 0, False)], 1: [(0.6, s, 1, False), (0.4, s - 1, 1, False)]}
        return {0: [(1, s - 1, 0, False)], 1: [(0.35, s + 1, 0, False), (0.6, s, 0, False), (0.05, s - 1, 0, False)]}

    return MdpEnv(get_transitions, **{"start": 0, "gamma": 0.9, **options})


class DeepSeaState(NamedTuple):
    row: int
    column: int


def deep_sea(size: int = 10, **options: Any) -> MdpEnv:
    """Create bsuite's DeepSea.

    Each step moves down one row, and left (action 0) or right (action 1). Only moving right on every step reaches the
    reward of 1.

    Args:
        size: The number of rows and columns, which is also the episode length.
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start=(0, 0)`` and ``gamma=1``.

    Raises:
        WorldError: If `size` is not an integer >= 1.
    """
    last_index = check_integer("size", size, minimum=1) - 1

    def get_transitions(state: DeepSeaState) -> OutcomesByAction:
        row, column = state
        left_state = DeepSeaState(row + 1, max(column - 1, 0))
        right_state = DeepSeaState(row + 1, min(column + 1, last_index))
        terminated = row == last_index
        return {
            0: [(1, left_state, 0, terminated)],
            1: [(1, right_state, (column == last_index) - 0.01 / size, terminated)],
        }

    return MdpEnv(get_transitions, **{"start": DeepSeaState(0, 0), "gamma": 1, **options})


def random_walk_1000(**options: Any) -> MdpEnv:
    """Create the 1000-state random walk (Sutton and Barto, Example 9.1).

    Termination has reward −1 on the left and +1 on the right.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its defaults are ``start=499`` and ``gamma=1``.
    """

    def get_transitions(s: int) -> OutcomesByAction:
        targets = [*range(s - 100, s), *range(s + 1, s + 101)]
        return {
            0: [
                (1 / 200, target, 0, False) if 0 <= target < 1000 else (1 / 200, s, np.sign(target), True)
                for target in targets
            ]
        }

    return MdpEnv(get_transitions, **{"start": 499, "gamma": 1, **options})


def boyan_chain(**options: Any) -> MdpEnv:
    """Create Boyan's chain, which runs from state 12 to the terminal state 0.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env. Its four `features` interpolate linearly between states 12, 8, 4 and 0. Its defaults are ``start=12``
        and ``gamma=1``.
    """
    transitions: dict[int, OutcomesByAction] = {0: {}, 1: {0: [(1, 0, -2, True)]}}
    transitions |= {s: {0: [(0.5, s - 1, -3, False), (0.5, s - 2, -3, False)]} for s in range(2, 13)}
    env = MdpEnv(transitions, **{"start": 12, "gamma": 1, **options})
    env.features = np.maximum(0, 1 - abs(np.arange(13)[:, None] - [12, 8, 4, 0]) / 4)
    return env


def baird(**options: Any) -> MdpEnv:
    """Create Baird's counterexample (Sutton and Barto, Example 11.1).

    States 0 to 5 are the upper states, and every reward is 0.

    Args:
        **options: Keyword arguments for `MdpEnv`.

    Returns:
        The env, with the example's eight `features`. By default `start` is uniform, and ``gamma=0.99``.
    """
    actions: OutcomesByAction = {"dashed": [(1 / 6, s, 0, False) for s in range(6)], "solid": [(1, 6, 0, False)]}
    env = MdpEnv(dict.fromkeys(range(7), actions), **{"start": [1 / 7] * 7, "gamma": 0.99, **options})
    env.features = np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])
    return env
