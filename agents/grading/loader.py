"""Loads a submission, and finds the class or function to check. This module runs in a subprocess.

In a notebook, imports, definitions and constants are executed, and experiments are skipped.
"""

import __future__

import ast
import inspect
import json
import linecache
import os
import re
import symtable
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.machinery import PathFinder
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

lazy from IPython.core.inputtransformer2 import TransformerManager

from ..utils.seeding import seed_global_generators
from .checker import Assignment
from .verdict import SKIPPED_CELLS_HEADING, InterfaceMismatchError, Report, format_submission_traceback

Namespace = dict[str, Any]

ParsedCodeCell = tuple[str, list[ast.stmt]]  # The name shown in tracebacks, and the statements.

_DEFINITION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCK_NODES = (ast.If, ast.Try, ast.With, ast.ExceptHandler)
_SETUP_CALLS = ("setattr", "sys.path.append", "sys.path.insert")
_PYTHON_CELL_MAGICS = ("time", "capture", "prun")  # The cell magics whose body is Python code.


def load_and_check(path: str, name: str | None, assignment: Assignment) -> Report:
    file = Path(path).resolve()
    is_notebook = path.lower().endswith(".ipynb")
    skipped_cells: list[str] = []
    try:
        if is_notebook:
            cells = parse_notebook(path, name, skipped_cells)
        else:
            cells = [(path, ast.parse(file.read_bytes(), path).body)]
    except (OSError, SyntaxError, ValueError) as error:
        return Report.from_error(f"{path} could not be imported.\n{format_submission_traceback(error)}")
    module = ModuleType("__main__" if is_notebook else "student")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    _add_import_path(file.parent)
    if is_notebook:
        os.chdir(file.parent)  # Jupyter runs a notebook in its own directory.
    with seed_global_generators(0):
        failures = [failure for cell in cells for failure in _execute_cell(cell, vars(module))]
    report = _check_namespace(vars(module), path, name, assignment, skipped_cells)
    sections = {SKIPPED_CELLS_HEADING: skipped_cells, "These lines failed:": [] if report.ran else failures}
    notes = ["\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines]
    return replace(report, message="\n".join([report.message, *notes]))


def _execute_cell(cell: ParsedCodeCell, namespace: Namespace) -> list[str]:
    """Execute each statement of `cell` separately, and return a message for each one that raised an exception.

    A failure, such as importing a course's helper module, matters only if the submission depends on it.
    """
    cell_name, body = cell
    statements: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.Import):
            statements += [ast.copy_location(ast.Import([alias]), node) for alias in node.names]
        elif not (isinstance(node, ast.For | ast.While) and ".step(" in ast.unparse(node)):  # Skip training loops.
            statements.append(node)
    failures = []
    for node in statements:
        try:  # Annotations are not evaluated, since they may also refer to packages that are not installed.
            exec(compile(ast.Module([node], []), cell_name, "exec", __future__.annotations.compiler_flag), namespace)
        except (Exception, SystemExit) as error:
            namespace.pop(getattr(node, "name", ""), None)  # Otherwise an earlier definition would be graded.
            failures.append(f"{cell_name}, line {node.lineno}: {type(error).__name__}: {error}")
    return failures


def _add_import_path(directory: Path) -> None:
    """Make the submission's sibling modules importable, including an agents.py that shadows this package."""
    sys.path.insert(0, str(directory))
    package = __name__.partition(".")[0]
    sibling_spec = PathFinder.find_spec(package, [str(directory)])
    if sibling_spec and sibling_spec.origin not in (None, sys.modules[package].__file__):
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]


def _check_namespace(
    namespace: Namespace, path: str, name: str | None, assignment: Assignment, skipped_cells: list[str]
) -> Report:
    names = [name] if name else _find_candidates(namespace, assignment)
    if len(names) > 1:
        return Report.from_error(
            f"{path} defines several candidates: {' and '.join(names)}. Append :NAME to the path to select one."
        )
    if not names or not callable(namespace.get(names[0])):
        return Report.from_error(f"{path} defines no class or function{f' {name}' if name else ''}.")
    if any(f" {names[0]} is not executed" in note for note in skipped_cells):
        return Report.from_error(f"part of {names[0]} is defined in a skipped cell. Move that code into the class.")
    return assignment.check_submission(namespace[names[0]], names[0])


def _find_candidates(namespace: Namespace, assignment: Assignment) -> list[str]:
    """Return the file's classes and functions that best match `assignment`. The algorithm's name breaks ties."""
    callables = {name: obj for name, obj in namespace.items() if inspect.isclass(obj) or inspect.isfunction(obj)}
    definitions = {name: obj for name, obj in callables.items() if obj.__module__ == namespace["__name__"]}
    base_classes = {base for obj in definitions.values() for base in getattr(obj, "__mro__", ())[1:]}
    algorithm = assignment.like.replace("-", "")

    def rank_candidate(name: str) -> tuple[int, bool]:
        try:
            assignment.select_checker(definitions[name], name)
            score = 2
        except (Exception, SystemExit) as error:  # If nothing matches, a crash is more informative than a mismatch.
            score = 0 if isinstance(error, InterfaceMismatchError) else 1
        return score, name.lower().replace("_", "") in (algorithm, f"{algorithm}agent")

    ranks = {name: rank_candidate(name) for name, obj in definitions.items() if obj not in base_classes}
    return [name for name in ranks if ranks[name] == max(ranks.values())]


def read_code_cells(path: str) -> dict[str, str]:
    """Return the source of each code cell in a notebook, keyed by cell name."""
    try:
        cells = enumerate(json.loads(Path(path).read_bytes())["cells"], start=1)
        sources = {index: "".join(cell["source"]) for index, cell in cells if cell["cell_type"] == "code"}
        return {f"{Path(path).name}, cell {index}": source for index, source in sources.items()}
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"The file is not a notebook (expected JSON with a list of cells): {error}") from None


def parse_notebook(path: str, name: str | None, skipped_cells: list[str]) -> list[ParsedCodeCell]:
    """Return the notebook's cells, reduced to the statements to execute. `name` is the object to check, if known.

    Cells that are disabled or are not valid Python are appended to `skipped_cells`.
    """
    cells = []
    for cell_name, source in read_code_cells(path).items():
        try:
            cells.append((cell_name, _parse_cell(source, cell_name)))
        except SyntaxError as error:
            skipped_cells.append(f"{cell_name}: {error.msg}")
    required = _find_required_statements([node for _, body in cells for node in _flatten_statements(body)], name)
    return [(cell_name, _filter_statements(required, body)) for cell_name, body in cells]


def _parse_cell(source: str, cell_name: str) -> list[ast.stmt]:
    source = re.sub(r"\A(\s*#.*\n)+(?=\s*%%)", "", source)  # Colab allows a title comment above a cell magic.
    code: str = TransformerManager().transform_cell(source)  # type: ignore[no-untyped-call]
    linecache.cache[cell_name] = (len(code), None, code.splitlines(keepends=True), cell_name)  # Used by tracebacks.
    match body := ast.parse(code).body:
        case [ast.Expr(ast.Call(ast.Attribute(attr="run_cell_magic"), [magic, magic_arguments, magic_body]))]:
            if (magic_name := ast.literal_eval(magic)) not in _PYTHON_CELL_MAGICS:
                raise SyntaxError(f"%%{magic_name} {ast.literal_eval(magic_arguments)} is not executed")
            return _parse_cell(ast.literal_eval(magic_body), cell_name)
    return body


def _get_clause_bodies(block: ast.AST) -> list[list[ast.stmt]]:
    return [getattr(block, name) for name in ("body", "handlers", "orelse", "finalbody") if getattr(block, name, None)]


def _flatten_statements(body: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements of `body`, recursively replacing `if`, `try` and `with` blocks by their contents."""
    for node in body:
        yield from _flatten_statements(chain(*_get_clause_bodies(node))) if isinstance(node, _BLOCK_NODES) else [node]


def _filter_statements(required: set[ast.stmt], body: list[ast.stmt]) -> list[ast.stmt]:
    """Reduce `body` to the `required` statements and their enclosing blocks, which are modified in place."""
    nodes = [node for node in body if isinstance(node, ast.ExceptHandler) or required & {*_flatten_statements([node])}]
    for node in nodes:
        for clause_body in _get_clause_bodies(node) if isinstance(node, _BLOCK_NODES) else ():
            clause_body[:] = _filter_statements(required, clause_body) or [ast.copy_location(ast.Pass(), node)]
    return nodes


def _find_required_statements(nodes: list[ast.stmt], name: str | None) -> set[ast.stmt]:
    """Return the imports, the definitions, and the assignments that they depend on, such as that of GAMMA.

    An assignment that calls the notebook's own code is treated as an experiment, and is excluded.
    """
    definitions = [node for node in nodes if isinstance(node, _DEFINITION_NODES)]
    defined_names = {node.name for node in definitions}
    used_names = {name, *defined_names}.union(*map(_find_global_reads, definitions))
    required: set[ast.stmt] = set()
    for node in reversed(nodes):  # An assignment depends only on earlier ones.
        calls = [child for child in ast.walk(node) if isinstance(child, ast.Call)]
        called_names = {ast.unparse(call.func).split(".")[0] for call in calls}
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            root_targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            targets = [child for target in root_targets for child in ast.walk(target)]
            assigned_names = {target.id for target in targets if isinstance(target, ast.Name)}
            assigns_method = assigned_names & defined_names and isinstance(targets[0], ast.Attribute)
            is_dependency = assigned_names & used_names and not called_names & defined_names
            is_required = isinstance(node.value, ast.Lambda) or assigns_method or is_dependency
        else:
            is_setup_call = isinstance(node, ast.Expr) and ast.unparse(node).partition("(")[0] in _SETUP_CALLS
            is_required = is_setup_call or isinstance(node, (ast.Import, ast.ImportFrom, *_DEFINITION_NODES))
        if is_required:
            required.add(node)
            used_names |= _find_global_reads(node)
    return required


def _find_global_reads(node: ast.stmt) -> set[str]:
    """Return the global names that `node` reads, including in nested scopes."""
    try:
        scopes = [symtable.symtable(ast.unparse(node), "cell", "exec")]
    except SyntaxError:
        return set()
    for scope in scopes:
        scopes += scope.get_children()
    symbols = [symbol for scope in scopes for symbol in scope.get_symbols()]
    return {symbol.get_name() for symbol in symbols if symbol.is_referenced() and symbol.is_global()}
