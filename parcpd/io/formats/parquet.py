"""A table as Parquet."""

from __future__ import annotations

from parcpd.base.errors import InputError
from parcpd.base.optional import imported
from parcpd.io.formats.table_meaning import Columns, tensor_in
from parcpd.io.stored import Source, Stored, require_room

BYTES_PER_CELL = 32  # as Arrow, as pandas and as an index


def arrays(source: Source) -> list[Stored]:
    file = source.closing.enter_context(
        imported("pyarrow.parquet", "Parquet tables").ParquetFile(source.path)
    )
    require_room(BYTES_PER_CELL * file.metadata.num_rows * file.metadata.num_columns)
    frame = file.read().to_pandas()
    frame = frame.reset_index([name for name in frame.index.names if name is not None])
    for field in file.schema_arrow:
        if field.type.num_fields and field.name in (source.modes or frame):
            raise InputError(
                f"the column {field.name!r} holds lists or records; "
                "name the columns to read with modes (--modes) and variable (--variable)"
            )
    columns = {str(name): column for name, column in frame.items()}
    return [tensor_in(source, Columns(list(columns), lambda measured: dict(columns), ","))]
