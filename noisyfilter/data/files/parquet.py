"""Parquet files."""

from collections.abc import Mapping, Set
from typing import Any, BinaryIO

import numpy as np

from noisyfilter.data.files.contract import MAX_CELLS, TableFile
from noisyfilter.runtime.extras import require


class ParquetFile(TableFile):
    def read(self, label: str, encoding: str | None) -> Any:
        arrow, parquet = require("pyarrow", "report"), require("pyarrow.parquet", "report")
        try:
            with self.path.open("rb") as file:
                stored = parquet.ParquetFile(file)
                self.check_limit("rows", rows := stored.metadata.num_rows)
                self.check_limit("cells", rows * stored.metadata.num_columns, MAX_CELLS)
                self._table = stored.read()
        except (arrow.ArrowException, OSError) as error:
            raise ValueError(f"{self.path} is not a whole Parquet file: {error}") from None
        return self._table.to_pandas(ignore_metadata=True, integer_object_nulls=True)

    def write(
        self,
        file: BinaryIO,
        label_rows: Mapping[int, int],
        dropped: Set[int],
        labels: Mapping[int, Any],
    ) -> None:
        table, sources = self._table, np.arange(len(self.frame))
        sources[list(label_rows)] = list(label_rows.values())
        sources[list(labels)] = len(sources) + np.arange(len(labels))
        arrow, column = require("pyarrow", "report"), table.column(self.label)
        if labels:
            try:
                new = arrow.array(list(labels.values())).cast(column.type)
            except arrow.ArrowException as error:
                raise ValueError(
                    f"A new label does not fit a column of {column.type}: {error}"
                ) from None
            column = arrow.chunked_array([*column.chunks, new])
        table = table.set_column(self.label, table.field(self.label), column.take(sources))
        kept = np.ones(len(sources), bool)
        kept[list(dropped)] = False
        require("pyarrow.parquet", "report").write_table(table.filter(kept), file)
