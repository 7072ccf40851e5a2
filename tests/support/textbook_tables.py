"""Published and independently computed tables of the presets. None marks a cell that is not compared."""

# (preset, quantity, options, tolerance, values)
TABLES = [
    # Saitoh, Deep Learning from Scratch 4: computed independently by a linear solve
    (
        "book",
        "v_random",
        {},
        1e-08,
        [
            [0.0256663943, 0.094553749, 0.2054649922, 0.0],
            [-0.031813674, None, -0.4979521093, -0.3726771561],
            [-0.103433153, -0.2210229222, -0.4368451013, -0.7857136508],
        ],
    ),
    # Saitoh, Deep Learning from Scratch 4:
    # the book's repository, stored output of its dynamic-programming notebook (stopped early, hence the tolerance)
    ("book", "v_random", {}, 0.007, [[0.03, 0.1, 0.21, 0], [-0.03, None, -0.5, -0.37], [-0.1, -0.22, -0.43, -0.78]]),
    # Saitoh, Deep Learning from Scratch 4:
    # the book's repository, stored output of its dynamic-programming notebook
    ("book", "v_optimal", {}, 0.005, [[0.81, 0.9, 1, 0], [0.73, None, 0.9, 1], [0.66, 0.73, 0.81, 0.73]]),
    # Saitoh, Deep Learning from Scratch 4:
    # the book's repository, stored output of its dynamic-programming notebook
    (
        "book",
        "value_iteration_sweep",
        {"sweep": 2, "in_place": True},
        0.005,
        [[0, 0.9, 1, 0], [0, None, 0.9, 1], [0, 0.73, 0.81, 0.73]],
    ),
    # Sutton and Barto, 2nd edition, Example 3.5: Figure 3.2, as transcribed by others
    (
        "teleports",
        "v_random",
        {},
        0.05,
        [
            [3.3, 8.8, 4.4, 5.3, 1.5],
            [1.5, 3, 2.3, 1.9, 0.5],
            [0.1, 0.7, 0.7, 0.4, -0.4],
            [-1, -0.4, -0.4, -0.6, -1.2],
            [-1.9, -1.3, -1.2, -1.4, -2],
        ],
    ),
    # Sutton and Barto, 2nd edition, Example 3.5: Figure 3.5, as transcribed by others
    (
        "teleports",
        "v_optimal",
        {},
        0.05,
        [
            [22, 24.4, 22, 19.4, 17.5],
            [19.8, 22, 19.8, 17.8, 16],
            [17.8, 19.8, 17.8, 16, 14.4],
            [16, 17.8, 16, 14.4, 13],
            [14.4, 16, 14.4, 13, 11.7],
        ],
    ),
    # Sutton and Barto, 2nd edition, Example 4.1: Figure 4.1, as transcribed by others
    (
        "corners",
        "v_random",
        {},
        1e-08,
        [[0, -14, -20, -22], [-14, -18, -20, -20], [-20, -20, -18, -14], [-22, -20, -14, 0]],
    ),
    # Sutton and Barto, 2nd edition, Example 4.1: Figure 4.1, as transcribed by others
    (
        "corners",
        "evaluation_sweep",
        {"sweep": 3, "in_place": False},
        0.0501,
        [[0, -2.4, -2.9, -3], [-2.4, -2.9, -3, -2.9], [-2.9, -3, -2.9, -2.4], [-3, -2.9, -2.4, 0]],
    ),
    # Sutton and Barto, 2nd edition, Example 6.2: the text, as transcribed by others
    (
        "random-walk",
        "v_random",
        {},
        1e-08,
        [[0, 0.16666666666666666, 0.3333333333333333, 0.5, 0.6666666666666666, 0.8333333333333334, 0]],
    ),
    # Sutton and Barto, 2nd edition, Example 7.1: closed form
    (
        "random-walk-19",
        "v_random",
        {},
        1e-08,
        [
            [
                0,
                -0.9,
                -0.8,
                -0.7,
                -0.6,
                -0.5,
                -0.4,
                -0.3,
                -0.2,
                -0.1,
                0.0,
                0.1,
                0.2,
                0.3,
                0.4,
                0.5,
                0.6,
                0.7,
                0.8,
                0.9,
                0,
            ]
        ],
    ),
    # Sutton and Barto, 2nd edition, Example 6.5: the text, as transcribed by others
    ("windy", "v_optimal_at_start", {}, 1e-08, -15),
    # Sutton and Barto, 2nd edition, Exercise 6.9: computed independently
    ("windy-kings", "v_optimal_at_start", {}, 1e-08, -7),
    # Sutton and Barto, 2nd edition, Example 6.6: computed independently; Gymnasium's CliffWalking agrees
    ("cliff", "v_optimal_at_start", {}, 1e-08, -13),
    # Sutton and Barto, 2nd edition, Example 8.1: a shortest path of 14 steps
    ("dyna-maze", "v_optimal_at_start", {}, 1e-08, 0.5133420832795048),
    # Russell and Norvig, 3rd edition, the 4x3 world: Figure 17.3, as in aima-java's tests
    (
        "aima-3e",
        "v_optimal",
        {},
        0.0005,
        [[0.812, 0.868, 0.918, 1], [0.762, None, 0.66, -1], [0.705, 0.655, 0.611, 0.388]],
    ),
    # Russell and Norvig, 4th edition, the 4x3 world: Figure 17.3, as transcribed by others
    (
        "aima-4e",
        "v_optimal",
        {},
        5e-05,
        [[0.8516, 0.9078, 0.9578, None], [0.8016, None, 0.7003, None], [0.7453, 0.6953, 0.6514, 0.4279]],
    ),
    # Berkeley CS188, BookGrid: the lecture's figure, as transcribed by others
    ("cs188-book", "v_optimal", {}, 0.005, [[0.64, 0.74, 0.85, 1], [0.57, None, 0.57, -1], [0.49, 0.43, 0.48, 0.28]]),
    # Gymnasium, FrozenLake-v1: a public test suite's table
    (
        "frozen-lake",
        "v_optimal",
        {},
        1e-08,
        [
            [0.54202593, 0.49880319, 0.47069569, 0.4568517],
            [0.55845096, 0, 0.35834807, 0],
            [0.59179874, 0.64307982, 0.61520756, 0],
            [0, 0.74172044, 0.86283743, 0],
        ],
    ),
    # Gymnasium, FrozenLake8x8-v1: a third party's published output
    ("frozen-lake-8x8", "v_optimal_at_start", {}, 1e-08, 0.41464036178745123),
]
