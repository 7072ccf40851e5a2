"""Tests of the content that `watch` and `play` display."""

import math
import random
import re
from functools import partial

import numpy as np
import pytest
import students
import templates
from helpers import RIGHT, make_grid
from PIL import Image

import agents
from gridworld_gym import lab
from gridworld_gym.cli import main
from gridworld_gym.lab.viewer.viewer import VIEWS, Viewer
from gridworld_gym.rendering.values import find_path_cells


def make_viewer(names, world="SXG", **options):
    def make_learner(name):
        if name in lab.DP_METHODS:
            return lab.DynamicProgramming(name, gamma=0.5)
        return agents.METHODS[name].agent_class(env, gamma=0.5, alpha=0.5, **agents.METHODS[name].defaults)

    env = make_grid(world)
    return Viewer(env, [make_learner(name) for name in names.split(",")], seed=0, **options)


def test_td_updates_every_step_and_mc_at_episode_end():
    viewer = make_viewer("td,mc")
    viewer.rollouts[0].step(RIGHT)
    rollout_rows, td_rows, mc_rows = (dict(rows) for _, rows in viewer.build_side_panel())
    assert rollout_rows == {"return so far": "−1", "S": "(0, 0)", "A": "right", "R": "−1", "S'": "(0, 1)"}
    assert td_rows == {"old V(0, 0)": "0", "target": "−1", "error": "−1", "× α": "0.5", "new V(0, 0)": "−0.5"}
    assert list(mc_rows) == ["waits for the episode to end"]
    assert [scene.changed_states for scene in viewer.build_scenes()] == [[0], []]
    viewer.rollouts[0].step(RIGHT)
    assert [sorted(scene.changed_states) for scene in viewer.build_scenes()] == [[1], [0, 1]]
    assert viewer.learner_views[1].V.tolist() == [-0.25, 0.5, 0]


def test_side_panel_shows_reported_update(monkeypatch):
    monkeypatch.setattr(agents.TdAgent, "eval", lambda self, state, *_: self.learn(self.V, state, 42.0))
    viewer = make_viewer("td")
    viewer.advance()
    assert dict(viewer.build_side_panel()[1][1])["target"] == "42"


def test_viewer_matches_train_before_and_after_restart(book):
    viewer = make_viewer("sarsa", "book")
    agent = agents.SarsaAgent(book, gamma=0.5, alpha=0.5)
    steps = agents.train(agent, book, episodes=5, seed=0).lengths.sum()
    for _ in range(2):
        viewer.advance(steps)
        np.testing.assert_array_equal(viewer.learner_views[0].Q, agent.Q)
        assert viewer.rollouts[0].visit_counts.sum() == steps
        viewer.restart()


def test_dp_advances_one_sweep_per_step():
    viewer = make_viewer("dp", "book")
    viewer.advance()
    assert viewer.learner_views[0].V[6] == -0.25
    assert dict(viewer.build_side_panel()[0][1])["sweep"] == "1"


@pytest.mark.parametrize("name", [*agents.METHODS, *lab.DP_METHODS])
def test_every_agent_renders_distinct_views(name):
    viewer = make_viewer(name)
    dashboard = viewer.create_dashboard()
    for _ in range(20):
        viewer.advance()
    rendered_frames = set()
    for viewer.view in VIEWS.values():
        rendered_frames.add(dashboard.draw(viewer.build_scenes(), viewer.build_side_panel()).tobytes())
    assert len(rendered_frames) == len(VIEWS)


def test_policy_iteration_advances_until_policy_is_stable():
    viewer = make_viewer("policy-iteration", "book")
    for _ in range(9):
        viewer.advance()
    assert dict(viewer.build_side_panel()[0][1]).keys() == {"policy", "the policy is stable"}
    assert viewer.learner_views[0].compute_errors()[1] == pytest.approx(0)


def test_error_view_uses_per_learner_ground_truth(book):
    td_view, q_learning_view, dp_view = make_viewer("td,q-learning,value-iteration", "book").learner_views
    np.testing.assert_allclose(td_view.compute_errors()[0], -agents.exact_values(book, gamma=0.5))
    for learner_view in (q_learning_view, dp_view):
        np.testing.assert_allclose(learner_view.compute_errors()[0], -agents.value_iteration(book, gamma=0.5).V)


@pytest.mark.parametrize(("length", "frames"), [({"steps": 5}, 6), ({"episodes": 3}, 7)])
def test_watch_records_copies_of_the_agents(tmp_path, length, frames):
    env = make_grid("S.G", actions=["right"])
    agent = agents.TdAgent(env, gamma=0.9)
    animation = lab.watch(env, agent, **length)
    with Image.open(animation.save(tmp_path / "a.gif")) as gif:
        assert gif.n_frames == frames
    assert animation.save(tmp_path / "b.gif").read_bytes() == (tmp_path / "a.gif").read_bytes()
    assert (agent.V.any(), agent.watcher) == (False, None)


def test_dyna_q_shows_real_update_before_planning_updates():
    viewer = make_viewer("dyna-q")
    viewer.rollouts[0].step(RIGHT)
    rows = dict(viewer.build_side_panel()[1][1])
    assert list(rows.values()) == ["0", "", "−1", "−1", "0.5", "−0.4844", "−0.9844", "0 to 0"]
    assert {"the first of 6 updates:", "+ the later updates"} <= rows.keys()


def test_linear_mc_breakdown_includes_updates_of_other_states():
    env = make_grid("S.G")
    viewer = Viewer(env, [agents.LinearMcAgent(env, gamma=1, alpha=0.5, features=np.ones((3, 1)))], seed=0)
    for _ in range(2):
        viewer.rollouts[0].step(RIGHT)
    rows = dict(viewer.build_side_panel()[1][1])
    assert (rows["the first of 2 updates:"], rows["+ the later updates"], rows["new V(0, 0)"]) == ("", "0.25", "0.75")


def test_separate_rollouts_match_standalone_training():
    viewer = make_viewer("sarsa,q-learning,td", "cliff")
    env = make_grid("cliff")
    viewer.advance(10**6, episodes=3)
    for learner_view, rollout in zip(viewer.learner_views, viewer.rollouts, strict=True):
        standalone_agent = type(learner_view.agent)(env, gamma=0.5, alpha=0.5)
        assert agents.train(standalone_agent, env, episodes=3, seed=0).lengths.sum() == rollout.visit_counts.sum()
        np.testing.assert_array_equal(learner_view.V, standalone_agent.V)


def test_rollout_is_shared_for_equal_policies_or_on_request():
    assert len(make_viewer("td,mc,off-policy-td").rollouts) == 1
    assert len(make_viewer("td,q-learning,sarsa", share_rollout=True).rollouts) == 1
    env = make_grid("SXG")
    learners = [agents.TdAgent(env, gamma=0.5), agents.TdAgent(env, gamma=0.5, policy=[RIGHT] * 3)]
    assert len(Viewer(env, learners, seed=0).rollouts) == 2


def make_agent_factories(env):
    policy_kwargs = {"policy": np.tile([0.5, 0.3, 0.2, 0], (12, 1))}
    factories = {
        name: partial(
            method.agent_class, alpha=0.2, **method.defaults, **policy_kwargs if method.accepts_behavior else {}
        )
        for name, method in agents.METHODS.items()
    }
    factories["r-max"] = partial(factories["r-max"], m=2)
    factories["ordinary"] = partial(factories["off-policy-mc"], sampling="ordinary")
    factories |= {f"{name} 1/N": partial(factories[name], alpha=None) for name in ("mc", "td-lambda", "double-q")}
    linear_kwargs = {"features": agents.features.polynomial(env, 1)}
    for agent_class in (agents.LinearMcAgent, agents.LinearTdAgent, agents.TdcAgent, agents.LstdAgent):
        factories[agent_class.__name__] = partial(agent_class, **linear_kwargs)
    factories["linear off-policy"] = partial(
        agents.LinearTdAgent, **linear_kwargs, **policy_kwargs, behavior=np.full((12, 4), 0.25)
    )
    factories["linear λ"] = partial(agents.LinearTdAgent, **linear_kwargs, lambda_=0.5)
    return factories | {"student q-learning": partial(students.QLearning, alpha=0.2)}


SINGLE_UPDATE_AGENTS = {
    "td",
    "n-step",
    "td-lambda",
    "off-policy-td",
    "sarsa",
    "expected-sarsa",
    "q-learning",
    "double-q",
}
SINGLE_UPDATE_AGENTS |= {"sarsa-lambda", "off-policy-sarsa", "LinearTdAgent", "linear off-policy", "double-q 1/N"}


@pytest.mark.parametrize("name", make_agent_factories(make_grid()))
def test_side_panel_breakdown_reproduces_new_value(name):
    env = make_grid(step_reward=-0.1, start="anywhere", max_episode_steps=15)
    viewer = Viewer(env, [make_agent_factories(env)[name](env, gamma=0.9)], seed=0, view="Q")
    [learner_view] = viewer.learner_views
    change_count = 0

    def snapshot_table():
        return (learner_view.V if learner_view.Q is None else learner_view.Q).copy()

    for _ in range(200):
        table_before = snapshot_table()
        viewer.advance()
        rows = {label: float(value.replace("−", "-")) for label, value in viewer.build_side_panel()[1][1] if value}
        is_changed = (
            ~np.isclose(table_before, snapshot_table(), rtol=0, atol=1e-11).reshape(12, -1).all(axis=1)
            & viewer.world.live.ravel()
        )
        assert viewer.build_scenes()[0].changed_states == np.flatnonzero(is_changed).tolist()
        if not rows:
            assert not is_changed.any()
            continue
        (old_name, old_value), *_, (_, new_value) = rows.items()
        row, col, action = re.fullmatch(r"old .\((\d), (\d),? ?(\w*)\)", old_name).groups()
        index = (4 * int(row) + int(col), *[viewer.world.actions.index(action) for _ in action[:1]])
        assert (old_value, new_value) == pytest.approx((table_before[index], snapshot_table()[index]), rel=1e-3)

        tolerance = 2e-3 * max(map(abs, [old_value, new_value, rows.get("error", 0)]))
        if "error" in rows:
            target = next(value for label, value in rows.items() if label.startswith("target"))
            base_value = next((value for label, value in rows.items() if label.startswith("in table")), old_value)
            assert rows["error"] == pytest.approx(target - base_value, abs=tolerance)
        product_term = rows.get("error", 0) * math.prod(value for label, value in rows.items() if label[0] == "×")
        additive_terms = {label: value for label, value in rows.items() if label[0] == "+"}
        assert old_value + product_term + sum(additive_terms.values()) == pytest.approx(new_value, abs=tolerance)
        # A single update must be explained without a residual or a back-computed step size.
        if name in SINGLE_UPDATE_AGENTS and not viewer.rollouts[0].is_done:
            assert not additive_terms and (name.endswith("1/N") or "× step size" not in rows)
        change_count += old_value != new_value
    assert change_count >= 5


def test_off_policy_td_shows_target_and_importance_ratio():
    env = make_grid("SG")
    viewer = Viewer(env, [agents.OffPolicyTdAgent(env, gamma=0.5, alpha=0.1, policy=[RIGHT] * 2)], seed=0)
    viewer.rollouts[0].step(RIGHT)
    expected_rows = {"old V(0, 0)": "0", "target": "1", "error": "1", "× ρ": "4", "× α": "0.1", "new V(0, 0)": "0.4"}
    assert dict(viewer.build_side_panel()[1][1]) == expected_rows


def test_rounding_error_is_not_shown_as_td_error_or_change():
    env = make_grid("S.G", step_reward=0.1)
    viewer = Viewer(env, [agents.TdAgent(env, gamma=1, alpha=1, initial_value=[0.3, 0.2, 0])], seed=0)
    viewer.rollouts[0].step(RIGHT)
    assert (dict(viewer.build_side_panel()[1][1])["error"], viewer.build_scenes()[0].changed_states) == ("0", [])


def test_sampled_recording_is_labeled_and_reports_updates_between_frames(book):
    animation = lab.watch(book, agents.McAgent(book, gamma=0.9), episodes=20, frames=30, seed=0)
    frames = [
        (scenes[0].changed_states, sections[1][1], status) for scenes, sections, status in animation._generate_frames()
    ]
    assert all(status.startswith("Sampled") for _, _, status in frames)
    assert [rows for changed, rows, _ in frames if changed and "waits" in str(rows)] == []
    assert any("since the last frame" in str(rows) for _, rows, _ in frames)
    assert "Sampled" not in lab.watch(book, agents.McAgent(book, gamma=0.9), steps=3)._repr_html_()


def test_cli_defaults_produce_visible_learning(monkeypatch):
    viewers = []
    monkeypatch.setattr(lab.Animation, "show", lambda self, paused: viewers.append(self._viewer))
    assert (main(["watch", "--agent", "td,mc"]), main(["watch", "cliff", "--agent", "sarsa,q-learning"])) == (0, 0)
    for _ in range(20):
        viewers[0].advance()
        assert [len(scene.changed_states) for scene in viewers[0].build_scenes()] == [1, 0]
    viewers[1].advance(10**6, episodes=300)
    assert [find_path_cells(scene.world, scene.panel)[-1] for scene in viewers[1].build_scenes()] == [(3, 11)] * 2


@pytest.mark.parametrize(("student_class", "name"), [(students.Td, "V(0, 0)"), (students.QLearning, "Q(0, 0, right)")])
def test_agent_without_hooks_shows_table_changes(student_class, name):
    env = make_grid("SXG")
    viewer = Viewer(env, [student_class(env, 0.5, 0.5)], seed=0, view=name[0])
    viewer.rollouts[0].step(RIGHT)
    assert dict(viewer.build_side_panel()[1][1]) == {f"old {name}": "0", "+ change": "−0.5", f"new {name}": "−0.5"}
    assert viewer.build_scenes()[0].changed_states == [0]


def test_seed_makes_recording_reproducible_with_global_generators(book):
    agent = students.ActingQLearning(book, 0.9, 0.5, epsilon=0.9)
    rng_state = random.getstate()
    first_recording = lab.watch(book, agent, episodes=3, seed=0, frames=4)._repr_html_()
    assert random.getstate() == rng_state
    random.random()
    assert lab.watch(book, agent, episodes=3, seed=0, frames=4)._repr_html_() == first_recording


def test_sampled_recording_includes_final_step(tmp_path):
    env = make_grid("cliff")
    animation = lab.watch(env, agents.QLearningAgent(env, gamma=1, alpha=0.5), episodes=300, seed=0, frames=7)
    with Image.open(animation.save(tmp_path / "cliff.gif")) as gif:
        assert gif.n_frames == 7
    [scene] = animation._viewer.build_scenes()
    assert animation._viewer.rollouts[0].completed_episodes == 300
    assert find_path_cells(scene.world, scene.panel) == [(3, 0), *((2, col) for col in range(12)), (3, 11)]


def test_value_iteration_shows_greedy_policy():
    viewer = make_viewer("value-iteration", "book")
    viewer.advance(9)
    assert viewer.build_scenes()[0].panel.policy[0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 10**8}, "steps must be at most 10,000,000"),
        ({"frames": 1001}, "frames must be at most 1,000"),
        ({"steps": 1, "episodes": 1}, "not both"),
        ({"titles": "ab"}, "one title for each"),
    ],
)
def test_watch_rejects_invalid_options(book, options, message):
    with pytest.raises(ValueError, match=message):
        lab.watch(book, agents.TdAgent(book, gamma=0.9), **options)


@pytest.mark.parametrize("agent", [templates.DoneQ(12, 4), agents.TdAgent, None])
def test_watch_rejects_agent_without_standard_update_method(book, agent):
    with pytest.raises(ValueError, match="terminated, truncated"):
        lab.watch(book, agent)


def test_value_iteration_reports_convergence():
    viewer = Viewer(make_grid("S.G"), [lab.DynamicProgramming("value-iteration", 0.9)], seed=0)
    has_converged = []
    for _ in range(3):
        viewer.advance()
        has_converged.append("no value has changed" in dict(viewer.build_side_panel()[0][1]))
    assert has_converged == [False, False, True]
