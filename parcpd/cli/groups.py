"""The flag --color-by, and the table of groups that it may name."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import Any

from parcpd.base.errors import InputError


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--color-by",
        metavar="NAME|MODE=FILE",
        help="colour by a secondary coordinate, or by a CSV file with a heading and two columns: "
        "each label of that mode, and its group",
    )


def file_of(arguments: argparse.Namespace) -> str | None:
    return (arguments.color_by or "").partition("=")[2] or None


def read(arguments: argparse.Namespace) -> Any:
    """The `color_by` of `plot`."""
    from parcpd.base.optional import imported
    from parcpd.io.formats.numbers import open_text
    from parcpd.io.registry import reading

    if (path := file_of(arguments)) is None:
        return arguments.color_by
    pandas = imported("pandas", "tables of groups")
    with (
        reading(path, "a table of groups"),
        open_text(Path(path)) as file,
        warnings.catch_warnings(action="ignore"),
    ):
        table = pandas.read_csv(
            file, sep=None, engine="python", dtype=str, keep_default_na=False, index_col=False
        ).fillna("")
        table = (
            table.rename(columns=str.strip)
            .map(str.strip)
            .replace("", None)
            .dropna(how="all")
            .dropna(axis=1, how="all")
        )
        if len(table.columns) != 2:
            raise InputError(f"it must have two columns, but has {len(table.columns)}")
        groups = table.set_index(table.columns[0]).iloc[:, 0]
        if not groups.index.is_unique:
            raise InputError(f"it lists {groups.index[groups.index.duplicated()][0]} twice")
    return {arguments.color_by.partition("=")[0]: groups}
