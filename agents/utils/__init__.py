"""General utilities: validation, file I/O, seeding, parallel jobs, progress bars, text formatting and plotting."""

lazy from .formatting import format_columns
lazy from .interrupts import defer_interrupt
lazy from .intervals import compute_margin_of_error
lazy from .io import (
    check_archive_type,
    check_writable,
    get_package_versions,
    load_archive,
    save_archive,
    write_atomically,
)
lazy from .parallel import check_n_jobs, run_parallel
lazy from .parameters import accepts_keyword, accepts_positional_args
lazy from .plotting import apply_axes_style, assign_colors, create_figure, save_figure, to_drawable_text
lazy from .progress import Progress, disable_progress_bars
lazy from .seeding import seed_global_generators, set_torch_single_threaded
lazy from .types import Env, Floats, Ints
lazy from .validation import (
    check_agent_factories,
    check_boolean,
    check_choice,
    check_finite,
    check_integer,
    check_seed,
    check_unit_interval,
)

__all__ = [
    "Env",
    "Floats",
    "Ints",
    "Progress",
    "accepts_keyword",
    "accepts_positional_args",
    "apply_axes_style",
    "assign_colors",
    "check_agent_factories",
    "check_archive_type",
    "check_boolean",
    "check_choice",
    "check_finite",
    "check_integer",
    "check_n_jobs",
    "check_seed",
    "check_unit_interval",
    "check_writable",
    "compute_margin_of_error",
    "create_figure",
    "defer_interrupt",
    "disable_progress_bars",
    "format_columns",
    "get_package_versions",
    "load_archive",
    "run_parallel",
    "save_archive",
    "save_figure",
    "seed_global_generators",
    "set_torch_single_threaded",
    "to_drawable_text",
    "write_atomically",
]
