"""Tests of printing, plotting and saving a `Comparison`."""

import csv
from contextlib import suppress
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import ROOT, make_grid

from agents import Comparison, McAgent, NStepTdAgent, QLearningAgent, SarsaAgent, TdAgent, compare
from agents.utils.io import save_archive


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def run_cliff_comparison(gamma, **run_length):
    agent_classes = {"on": SarsaAgent, "off": QLearningAgent}
    factories = {
        f"{name}, α = {alpha}": partial(agent_classes[name], alpha=alpha)
        for name in agent_classes
        for alpha in (0.5, 0.9)
    }
    return compare(make_grid("cliff"), factories, gamma=gamma, runs=9, seed=0, **run_length)


@cache
def run_mixed_comparison(**run_length):
    return compare(make_grid(), {"=td": TdAgent, "q/α": QLearningAgent}, gamma=0.9, runs=2, seed=2**70, **run_length)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_regret_is_first_column_and_default_plot_for_control():
    result = run_cliff_comparison(0.9, episodes=60)
    header, first_row, *_ = str(result).splitlines()[1:]
    assert header.split("   ")[0] == "agent"
    assert header.index("final regret") < header.index("mean return")
    assert f"{result.regrets['on, α = 0.5'][:, -1].mean():.4g} ±" in first_row
    [ax] = result.plot().axes
    assert "regret" in ax.get_ylabel()
    np.testing.assert_allclose(ax.lines[0].get_ydata(), result.regrets["on, α = 0.5"].mean(axis=0))


def test_infinite_regret_is_reported_as_median_and_loop_fraction():
    result = run_cliff_comparison(1, episodes=60)
    regrets = result.regrets["on, α = 0.9"]
    infinite_fraction = np.isinf(regrets).mean(axis=0)
    assert 0 < infinite_fraction[-1] < 1
    assert f"median {np.median(regrets[:, -1]):.4g}, {100 * infinite_fraction[-1]:.3g}% loop" in str(result)
    [ax] = result.plot("regret").axes
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), np.median(regrets, axis=0))
    assert ax.get_legend().texts[1].get_text() == f"on, α = 0.9: {infinite_fraction[-1]:.0%} loop at the end"
    ax.figure.canvas.draw()


def test_plots_have_expected_axis_labels_and_means():
    episode_result = run_cliff_comparison(1, episodes=60)
    step_result = run_cliff_comparison(1, steps=3000)
    label = "on, α = 0.5"
    for result, plot_name, axis_labels, curves in [
        (episode_result, "lengths", ("Episodes", "Steps per episode"), episode_result.lengths),
        (step_result, "cumulative-reward", ("Steps", "Cumulative reward"), step_result.cumulative_rewards),
    ]:
        [ax] = result.plot(plot_name).axes
        assert (ax.get_xlabel(), ax.get_ylabel()) == axis_labels
        np.testing.assert_allclose(ax.lines[0].get_ydata(), curves[label].mean(axis=0))
    [ax] = episode_result.plot("alpha").axes
    assert (get_legend_labels(ax), ax.get_ylabel().split(",")[0]) == (["SARSA", "Q-learning"], "Return per episode")
    assert ax.lines[0].get_ydata()[0] == pytest.approx(episode_result.returns[label].mean())


def test_returns_plot_forward_fills_checkpoints_without_episodes():
    result = run_mixed_comparison(steps=300)
    last_returns = [returns[~np.isnan(returns)][-1] for returns in result.returns["=td"]]
    assert np.isnan(result.returns["=td"][:, -1]).any()
    assert result.plot("returns").axes[0].lines[0].get_ydata()[-1] == pytest.approx(np.mean(last_returns))


@pytest.mark.parametrize(
    ("agent_class", "parameter_name", "values", "expected_prefixes"),
    [
        (NStepTdAgent, "n", (1, 2), ["n-step TD, n=1", "n-step TD, n=2"]),
        (McAgent, "visits", ("first", "every"), ["Monte Carlo, visits=first", "Monte Carlo, visits=every"]),
        (TdAgent, "policy", (None, [0] * 12), ["TD(0), policy=array"] * 2),
    ],
)
def test_alpha_plot_groups_agents_that_differ_only_in_alpha(agent_class, parameter_name, values, expected_prefixes):
    def make_factory(value, alpha):
        return lambda env, gamma: agent_class(env, gamma=gamma, alpha=alpha, **{parameter_name: value})

    factories = {f"{value}@{alpha}": make_factory(value, alpha) for value in values for alpha in (0.2, 0.1)}
    [ax] = compare(make_grid(), factories, gamma=0.9, runs=2, episodes=2).plot("alpha").axes
    assert [
        label[: len(prefix)] for label, prefix in zip(get_legend_labels(ax), expected_prefixes, strict=True)
    ] == expected_prefixes
    assert [list(line.get_xdata()) for line in ax.lines] == [[0.1, 0.2]] * 2


def test_prediction_plots_show_errors_and_bias_noise_floor():
    result = compare(make_grid(), {"td": TdAgent}, gamma=0.9, runs=5, episodes=4)
    errors_ax, bias_variance_ax = result.plot("all").axes
    assert errors_ax.get_ylabel() == "RMS error of V against v_π"
    np.testing.assert_allclose(bias_variance_ax.lines[2].get_ydata(), result.variance["td"] / 5)
    assert "max Q against V*" in run_mixed_comparison(episodes=3).plot("errors").axes[0].get_ylabel()
    with pytest.raises(ValueError, match="control agent"):
        result.plot("regret")


@pytest.mark.parametrize("plot_name", Comparison.PLOTS)
def test_every_plot_can_be_saved(plot_name, tmp_path):
    assert run_mixed_comparison(steps=300).save_plot(tmp_path / "plot.svg", plot_name).stat().st_size > 1000


@pytest.mark.parametrize("run_length", [{"episodes": 3}, {"steps": 300}])
def test_to_csv_and_to_dict_have_same_columns(run_length, tmp_path):
    result = run_mixed_comparison(**run_length)
    columns = result.to_dict()
    assert (
        ",".join(columns) == "label,run,episode,return,rms_error,step,length,cumulative_reward,regret,cumulative_regret"
    )
    with result.to_csv(tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    for name in list(columns)[1:]:
        np.testing.assert_array_equal([float(row[name]) for row in rows], columns[name])
    assert (columns["label"][0], rows[0]["label"]) == ("=td", "'=td")
    assert int(rows[-1]["step"]) == run_length.get("steps", result.lengths["q/α"][1].sum())
    np.testing.assert_array_equal(columns["regret"][columns["label"] == "q/α"], result.regrets["q/α"].ravel())


@pytest.mark.parametrize("run_length", [{"episodes": 3}, {"steps": 300}])
def test_save_and_load_round_trip_without_pickle(run_length, tmp_path):
    result = run_mixed_comparison(**run_length)
    path = result.save(tmp_path / "result")
    loaded = Comparison.load(path)
    np.testing.assert_equal(vars(loaded), vars(result))
    assert (str(loaded), loaded.seed, loaded.versions["numpy"]) == (str(result), 2**70, np.__version__)
    assert loaded.settings["agents"]["q/α"]["options"]["epsilon"] == 0.1
    with np.load(path, allow_pickle=False) as arrays:
        assert dict(arrays)["format_version"] == 1


def test_load_supports_format_version_1():
    result = Comparison.load(ROOT / "tests" / "support" / "comparison-v1.npz")
    assert (list(result.returns), list(result.regrets), result.steps.tolist()) == (["td", "q"], ["q"], [50, 100])
    assert result.errors["td"].shape == result.regrets["q"].shape == (2, 2)
    assert len(result.plot("all").axes) == 3


def test_load_rejects_invalid_files(tmp_path):
    path = tmp_path / "x.npz"
    original_bytes = run_mixed_comparison(episodes=3).save(path).read_bytes()
    for write_file, message in [
        (lambda: path.write_text("label,run"), "not a saved comparison"),
        (lambda: path.write_bytes(original_bytes[:500]), "corrupt"),
        (lambda: np.savez(path, V=np.zeros(3)), "not a saved comparison"),
        (lambda: save_archive(path, "benchmark report", {}, {}), "got a benchmark report"),
        (lambda: save_archive(path, "comparison", {}, {"format_version": 2}), "Upgrade"),
    ]:
        path.unlink()
        write_file()
        with pytest.raises(ValueError, match=message):
            Comparison.load(path)


def test_load_rejects_bit_flip_or_returns_identical_result(tmp_path):
    original_bytes = run_mixed_comparison(episodes=3).save(path := tmp_path / "x.npz").read_bytes()
    central_directory_offset = original_bytes.index(b"PK\x01\x02")  # zip checksums cover the preceding data
    for offset in [
        *range(80),
        *range(central_directory_offset, central_directory_offset + 250),
        *range(len(original_bytes) - 22, len(original_bytes)),
    ]:
        path.write_bytes(
            original_bytes[:offset] + bytes([original_bytes[offset] ^ 1 << offset % 8]) + original_bytes[offset + 1 :]
        )
        with suppress(ValueError):
            np.testing.assert_equal(vars(Comparison.load(path)), vars(run_mixed_comparison(episodes=3)))


def test_first_control_panel_shows_smoothed_returns_for_long_runs():
    result = run_cliff_comparison(1, episodes=250)
    axes = result.plot("all").axes
    assert (len(axes), axes[0].get_ylabel()) == (3, "Return per episode,\nsmoothed over 5 episodes")
    assert axes[0].lines[0].get_ydata()[100] == pytest.approx(result.returns["on, α = 0.5"][:, 98:103].mean())
