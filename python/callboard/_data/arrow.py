"""Turns Arrow files, as save_to_disk writes them, into what the reader knows."""

import json
import os

from .._errors import InvalidError, install_advice


def to_parquet(path: str, fd: int) -> None:
    """Replaces what an open file holds."""
    try:
        import pyarrow.parquet
    except ModuleNotFoundError:
        raise InvalidError(f"Arrow files need pyarrow, which datasets brings; {install_advice('pyarrow')}") from None

    os.ftruncate(fd, 0)
    os.lseek(fd, 0, os.SEEK_SET)
    with pyarrow.memory_map(path) as source, open(fd, "wb", closefd=False) as sink:
        is_file = source.read_at(min(6, source.size()), 0) == b"ARROW1"
        try:
            table = (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(source).read_all()
        except (pyarrow.ArrowException, OSError) as error:
            raise InvalidError(f"the file is damaged or cut short ({error}); copy or write it again") from None
        try:
            for at, field in enumerate(table.schema):
                if "struct<>" in str(field.type):  # Parquet has no such type for {}
                    texts = [json.dumps(value) for value in table.column(at).to_pylist()]
                    table = table.set_column(at, field.name, pyarrow.array(texts, pyarrow.json_()))
            # It is read once and at once, so packing it would not pay.
            pyarrow.parquet.write_table(
                table, sink, row_group_size=10_000, compression="none", use_dictionary=False, write_statistics=False
            )
        except (pyarrow.ArrowNotImplementedError, TypeError) as error:
            raise InvalidError(f"a column cannot be read ({error}); save the data set without it") from None
