"""Formats tables as plain text, and escapes CSV cells."""

import re
from collections.abc import Callable, Sequence


def replace_control_characters(text: str) -> str:
    """Replace non-printable characters with "?", so that user text cannot insert newlines or terminal escape codes."""
    return "".join(char if char.isprintable() else "?" for char in text)


def format_columns(rows: Sequence[Sequence[str]], pad: Callable[[str, int], str] = str.ljust, gap: int = 2) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((" " * gap).join(map(pad, row, widths, strict=False)).rstrip() for row in rows)


_BOOLEAN_OR_DATE = re.compile(r"(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d", re.I)


def escape_csv_cell(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet might parse it as a formula, a number, a boolean or a date."""
    return cell if cell[:1].isalpha() and not _BOOLEAN_OR_DATE.match(cell) else f"'{cell}"
