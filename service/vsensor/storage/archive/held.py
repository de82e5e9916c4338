"""The files of frames that have no rows yet: a column for each channel, which `vsensor replay` can send."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vsensor.engine.results import Floats
from vsensor.errors import Unavailable
from vsensor.files import staged


def write_held(path: Path, channels: Sequence[str], values: Floats, metadata: dict[str, float | None]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    stated = {key: str(value) for key, value in metadata.items() if value is not None}
    table = pa.table(dict(zip(channels, values.T.copy(), strict=True)), metadata=stated)
    try:
        with staged(path) as new:
            pyarrow.parquet.write_table(table, new, write_page_checksum=True)
    except OSError as error:
        message = f"The frame cannot be written to the disk of --data ({error.strerror}). Mend it, and try again."
        raise Unavailable(message, "disk_full") from error


def read_held(path: Path) -> tuple[tuple[str, ...], Floats] | None:
    """The channels and their (time, channel) samples, or None if the file is gone or damaged."""
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
    except pa.ArrowException, OSError:
        return None
    return tuple(table.column_names), np.column_stack([column.to_numpy() for column in table.columns])
