"""A table as CSV or TSV."""

from __future__ import annotations

import csv
from functools import partial

from parcpd.base.errors import InputError
from parcpd.io.formats import model_csv
from parcpd.io.formats.csv_columns import read_columns
from parcpd.io.formats.delimited import find_table
from parcpd.io.formats.numbers import IF_WHOLE, ROWS_COMPARED, check_last_number, unended_tail
from parcpd.io.formats.table_meaning import Columns, tensor_in
from parcpd.io.stored import HoldsModel, Source, Stored


def arrays(source: Source) -> list[Stored]:
    table = find_table(source.path)
    if model_csv.is_model(table):
        raise HoldsModel
    if tail := unended_tail(source.path):
        if len(next(csv.reader(tail[-1:], delimiter=table.separator), [])) < len(table.names):
            raise InputError(f"it looks truncated, as its last line is short; {IF_WHOLE}")
        check_last_number(source.path, table.separator, ROWS_COMPARED)
    names = [name for name in table.names if name]
    return [
        tensor_in(source, Columns(names, partial(read_columns, source, table), table.separator))
    ]
