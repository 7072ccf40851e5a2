"""Parses a grid of symbols from text that was typed or pasted from a spreadsheet."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from numbers import Real
from pathlib import Path

import numpy as np

from .validation import AmbiguousMapError, WorldError

MAX_CELLS = 4_000_000
MAX_FILE_BYTES = 16 * MAX_CELLS  # Allows for quotes, separators and indentation around every cell.

FLOOR_SYMBOLS = ".F"

_NON_CELL_CHARS = ' \t\r\n,;"\ufeff\xa0'
_SEPARATOR = re.compile(r'[\s,;"\ufeff]')
_DELIMITER = re.compile(r"[,;\t]")
_DECLARATION_HINT = (
    " Declare it in cells: {SYMBOL: {'wall': True}} for a wall, {SYMBOL: {}} for floor, or {SYMBOL: {'reward': 5}}."
)
_TITLE_HINT = " If this line is a title, remove it: a map must contain only its rows."


def read_text(path: Path) -> str:
    """Return the text of a map or world file. Error messages omit `path`, which the caller adds."""
    try:
        if (file_size := path.stat().st_size) > MAX_FILE_BYTES:
            raise WorldError(f"the file has {file_size:,} bytes, too large for the limit of {MAX_CELLS:,} cells.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise WorldError(f"cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise WorldError(f"line {line_number} is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise WorldError("the file contains null bytes, so it is not UTF-8 text. Save the file as UTF-8.")
    return text


def to_symbol(value: object) -> str:
    """Convert an array element to a string. FrozenLake's maps contain bytes, and many other maps contain 0 and 1."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return f"{float(value):g}" if isinstance(value, Real | np.bool_) else repr(value)


def is_symbol(text: object) -> bool:
    """Return whether `text` is a single printable character that is not a separator."""
    return isinstance(text, str) and len(text) == 1 and text.isprintable() and not _SEPARATOR.match(text)


def check_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELLS:
        raise WorldError(f"the cell count {cell_count:,} exceeds the limit of {MAX_CELLS:,}. Use a smaller map.")


def parse_rows(text: str | Collection[str], symbols: Collection[str], floor_symbol: str = "") -> tuple[str, ...]:
    """Parse a map into rows of equal length, with one character from `symbols` per cell.

    If `floor_symbol` is not empty, it replaces the spaces that are not separators.
    """
    chunks = [text] if isinstance(text, str) else text
    cell_count = 0
    for chunk in chunks:
        cell_count += len(chunk) - sum(map(chunk.count, _NON_CELL_CHARS))
        check_cell_count(cell_count)

    lines = "\n".join(chunk.rstrip("\r\n") for chunk in chunks).removeprefix("\ufeff").splitlines()
    space_floor_rows = _detect_space_floor(lines, may_be_indented=isinstance(text, str)) if floor_symbol else None
    if floor_symbol and not isinstance(text, str):
        space_floor_rows = _detect_space_floor_in_list(lines, space_floor_rows, floor_symbol)
    if space_floor_rows:
        check_cell_count(sum(map(len, space_floor_rows)))
        if any(floor_symbol in row for row in space_floor_rows):
            warnings.warn(
                f"The map contains both {floor_symbol!r} and spaces, and both are read as floor. Write all floor as "
                f"{floor_symbol!r}. If a space is another kind of cell, replace it with a symbol declared in cells.",
                stacklevel=2,
            )
        lines = [line.replace(" ", floor_symbol) for line in space_floor_rows]
    numbered_lines = [(number, line) for number, line in enumerate(lines, start=1) if _SEPARATOR.sub("", line)]
    if not numbered_lines:
        raise WorldError("the map is empty. Provide at least one row, such as 'S.G'.")

    def make_parse_error(row: int, column: int, message: str) -> WorldError:
        location = f"row {row}, column {column} (0-based; line {numbered_lines[row][0]})"
        return WorldError(f"{location}: {message}{_TITLE_HINT if row == 0 and len(numbered_lines) > 1 else ''}")

    uppercase_table = {
        ord(symbol.lower()): symbol for symbol in symbols if len(symbol.lower()) == 1 and symbol.lower() not in symbols
    }
    unknown_symbol_pattern = re.compile(f"[^{re.escape(''.join(symbols))}]")
    margins = [_count_leading_empty_cells(line) for _, line in numbered_lines]
    min_margin = min(margins)
    rows = []
    for row, (_, line) in enumerate(numbered_lines):
        if margins[row] > min_margin:
            raise make_parse_error(row, 0, "the cell is empty. Use '.' for floor.")
        if len(fields := _split_row(line)) > 1:
            for column, field in enumerate(fields):
                if not field:
                    raise make_parse_error(row, column, "the cell is empty. Use '.' for floor.")
                if re.fullmatch(r"[-+−]?[\d.]*\d", field) and len(field) > 1:
                    raise WorldError(
                        f"row {row}, column {column} (0-based): a cell must be one symbol, got {field[:20]!r}. "
                        "A map contains symbols, not rewards. Define each symbol's reward in cells, as in "
                        "cells={'A': {'reward': -1}}."
                    )
                if len(field) > 1:
                    raise make_parse_error(
                        row, column, f"a cell must be one symbol, got {field[:20]!r}. Separate all cells or none."
                    )
        rows.append("".join(fields).translate(uppercase_table))
        if match := unknown_symbol_pattern.search(rows[row]):
            message = f"unknown symbol {match[0]!r} (known: {' '.join(symbols)})."
            if floor_symbol:
                message += _DECLARATION_HINT.replace("SYMBOL", repr(match[0]))
            raise make_parse_error(row, match.start(), message)

    width = Counter(map(len, rows)).most_common(1)[0][0]
    for row, length in enumerate(map(len, rows)):
        if length != width:
            raise make_parse_error(row, min(length, width), f"the row has {length} cells, but other rows have {width}.")
    return tuple(rows)


def _detect_space_floor(lines: list[str], may_be_indented: bool) -> list[str] | None:
    """Return `lines` without margins if spaces are floor ("#S  G#"), or None if they are separators ("S . G")."""
    lines = [line.replace("\xa0", " ") for line in lines]
    nonblank_lines = [line for line in lines if line.strip()]
    if not any(" " in line for line in nonblank_lines) or any(
        re.search(r'[,;"]|\S\s*\t\s*\S', line) for line in nonblank_lines
    ):
        return None
    left = min(len(line) - len(line.lstrip()) for line in nonblank_lines) if may_be_indented else 0
    right = max(len(line.rstrip() if may_be_indented else line) for line in nonblank_lines)
    trimmed_lines = [line[left:right] if line.strip() or len(line) >= right else "" for line in lines]
    rows = [row for row in trimmed_lines if row]
    is_rectangle = len(rows) > 1 and len(set(map(len, rows))) == 1

    token_rows = [line.split() for line in nonblank_lines]
    widths = {sum(map(len, tokens)) for tokens in token_rows}
    can_be_separators = len(widths) == 1 and all(
        len(tokens) == 1 or max(map(len, tokens)) == 1 for tokens in token_rows
    )
    # A map with an explicit floor symbol most likely uses it for every floor cell.
    if any(symbol in line.upper() for symbol in FLOOR_SYMBOLS for line in nonblank_lines):
        return trimmed_lines if is_rectangle and not can_be_separators else None
    gap_widths = {len(gap) for line in nonblank_lines for gap in re.findall(" +", line.strip())}
    # Uniform gaps between more than two columns are separators, whatever their width.
    has_wide_gaps = max(gap_widths, default=0) > 1 and (len(gap_widths) > 1 or widths == {2})
    has_uneven_indent = is_rectangle and len({len(row) - len(row.lstrip()) for row in rows}) > 1
    return trimmed_lines if not can_be_separators or has_wide_gaps or has_uneven_indent else None


def _detect_space_floor_in_list(
    lines: list[str], detected_rows: list[str] | None, floor_symbol: str
) -> list[str] | None:
    """Refine `detected_rows` for list input, where rows of equal length have no margins.

    Raise AmbiguousMapError rather than silently drop a row or a column of spaces.
    """
    rows = [line.replace("\xa0", " ") for line in lines if line]
    text = "".join(rows).upper()
    if len(set(map(len, rows))) != 1 or " " not in text or re.search(r'[,;"\t]', text):
        return detected_rows
    token_rows = [row.split() for row in rows if row.strip()]
    is_space_separated = all(len(tokens) > 1 and max(map(len, tokens)) == 1 for tokens in token_rows)
    has_floor_symbol = any(symbol in text for symbol in FLOOR_SYMBOLS)
    if detected_rows or not (has_floor_symbol or (is_space_separated and len(set(map(len, token_rows))) == 1)):
        return rows
    if has_floor_symbol and is_space_separated and len(token_rows) == len(rows):
        return None
    raise AmbiguousMapError([row.replace(" ", floor_symbol) for row in rows], list(map("".join, token_rows)))


def _split_row(line: str) -> list[str]:
    """Split `line` at its separators. A row without separators is a single field."""
    line = line.replace('"', " ").strip().strip(_NON_CELL_CHARS)
    return [field.strip() for field in _DELIMITER.split(line)] if _DELIMITER.search(line) else line.split()


def _count_leading_empty_cells(line: str) -> int:
    """Return the offset of a spreadsheet row from column A. Other indentation is ignored."""
    content = line.lstrip(_NON_CELL_CHARS)
    delimiter = _DELIMITER.search(content.rstrip())
    return line.count(delimiter[0], 0, len(line) - len(content)) if delimiter else 0
