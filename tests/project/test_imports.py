import ast
import graphlib
import pydoc
import re
from importlib import import_module
from importlib.util import resolve_name

import pytest
from helpers import ROOT, run_python
from manual import PAGES

import agents
from agents.mdp.introspection import KNOWN_CLASSES, get_qualified_name
from gridworld_gym import lab
from gridworld_gym.cli import main


def iter_module_imports():
    for path in [*(ROOT / "agents").rglob("*.py"), *(ROOT / "gridworld_gym").rglob("*.py")]:
        parts = path.relative_to(ROOT).with_suffix("").parts
        imported_names = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported_names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level or parts[0] != "agents" or not node.module.startswith("agents"), path
                source = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                imported_names |= {source} if node.module else {f"{source}.{alias.name}" for alias in node.names}
        yield ".".join(parts).removesuffix(".__init__"), imported_names - {"gridworld_gym.__version__"}


IMPORTS = dict(iter_module_imports())


# Each layer may import only the layers listed before it.
LAYERS = {
    "agents": [
        "utils",
        "mdp",
        "features",
        "algorithms",
        "jit",
        "solvers",
        "training",
        "offline",
        "experiments",
        "grading",
    ],
    "gridworld_gym": [
        "worlds",
        "transition_tables",
        "dynamics",
        "problems",
        "rendering",
        "tabular",
        "env",
        "vector",
        "mdp",
        "classics",
        "wrappers",
        "lab",
        "cli",
        "__main__",
    ],
}


@pytest.mark.parametrize(
    ("library", "allowed_prefixes"),
    [
        ("gridworld_gym", "gridworld_gym"),
        ("agents", ("agents", "gridworld_gym.lab", "gridworld_gym.cli")),
        ("pygame", "gridworld_gym.rendering"),
        ("numba", "agents.jit"),
        ("dis", "agents.jit"),
    ],
)
def test_library_is_imported_only_by_allowed_modules(library, allowed_prefixes):
    importers = [
        module
        for module, imported_names in IMPORTS.items()
        if library in {name.split(".")[0] for name in imported_names}
    ]
    assert importers
    assert all(module.startswith(allowed_prefixes) for module in importers), importers


def test_no_deep_learning_library_is_ever_imported():
    assert not {name.split(".")[0] for imported_names in IMPORTS.values() for name in imported_names} & {
        "torch",
        "stable_baselines3",
    }


@pytest.mark.parametrize("package", LAYERS)
def test_layers_import_only_lower_layers(package):
    def get_layer_index(module):
        return LAYERS[package].index(module.split(".")[1])

    package_imports = {
        module: imported_names for module, imported_names in IMPORTS.items() if module.startswith(f"{package}.")
    }
    assert {module.split(".")[1] for module in package_imports} == set(LAYERS[package])
    for module, imported_names in package_imports.items():
        assert package not in imported_names, module
        assert [
            name
            for name in imported_names
            if name.startswith(f"{package}.") and get_layer_index(name) > get_layer_index(module)
        ] == [], module


SUBPACKAGES = [f"agents.{path.parent.name}" for path in (ROOT / "agents").glob("*/__init__.py")]


def test_lab_and_cli_import_only_the_interfaces_of_agents():
    imported_modules = set()
    for path in (ROOT / "gridworld_gym").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Import(names=aliases):
                    assert not any(alias.name.startswith("agents.") for alias in aliases), path
                case ast.ImportFrom(module=module, level=0) if module.partition(".")[0] == "agents":
                    assert module in ["agents", *SUBPACKAGES], path
                    assert {alias.name for alias in node.names} <= set(import_module(module).__all__), path
                    imported_modules.add(module)
                case ast.Attribute(value=ast.Name(id="agents"), attr=name):
                    assert name in agents.__all__, path
    assert {"agents", "agents.experiments", "agents.grading"} <= imported_modules


def test_only_dispatch_reads_the_jit_threshold():
    paths = [*(ROOT / "agents").rglob("*.py"), *(ROOT / "gridworld_gym").rglob("*.py")]
    assert [path.name for path in paths if "JIT_THRESHOLD" in path.read_text(encoding="utf-8")] == ["dispatch.py"]


def test_cli_and_changelog_versions_match_package_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"gridworld-gym {agents.__version__}\n"
    changelog = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search("^## (.*)", changelog, re.MULTILINE)[1] == agents.__version__


def test_every_public_name_exists():
    for package in (agents, lab, *map(import_module, SUBPACKAGES)):
        assert set(getattr(package, "__all__", ())) <= set(dir(package))
        assert all(hasattr(package, name) for name in getattr(package, "__all__", ()))


def test_manual_mentions_every_export_of_agents():
    manual = " ".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in agents.__all__ if not re.search(rf"[`. ]{name}\b", manual)] == []


def test_known_gymnasium_classes_resolve_to_their_qualified_names():
    for name in (name for name in KNOWN_CLASSES if name.startswith("gymnasium")):
        assert get_qualified_name(pydoc.locate(name)) == name


def test_import_graph_is_acyclic():
    order = list(graphlib.TopologicalSorter(IMPORTS).static_order())  # Raises CycleError on an import cycle.
    assert order.index("agents.algorithms.base") < order.index("agents.training.trainer")


@pytest.mark.parametrize(
    ("code", "other_package"),
    [
        ("import gridworld_gym, gymnasium; gymnasium.make('GridWorld-v0').reset()", "agents"),
        ("import agents", "gridworld_gym"),
    ],
)
def test_importing_loads_only_gymnasium_and_numpy(code, other_package):
    loaded_modules = set(run_python(f"{code}; import sys; print(*sys.modules)").split())
    assert not loaded_modules & {other_package, "pygame", "scipy", "matplotlib", "PIL", "tqdm", "joblib", "numba"}


def test_env_works_with_shadowed_agents_module_and_overridden_env_id(tmp_path):
    (tmp_path / "agents.py").write_text("raise RuntimeError")
    code = """
        import gymnasium as gym
        print(gym.make("gridworld_gym:GridWorld-v0").reset()[0])
        gym.register("GridWorld-v0", entry_point=dict)
        print(gym.make("gridworld_gym/GridWorld-v0").reset()[0])
    """
    assert run_python(code, cwd=tmp_path).split() == ["8", "8"]
