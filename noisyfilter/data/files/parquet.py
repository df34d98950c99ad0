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

    def write(self, file: BinaryIO, label_rows: Mapping[int, int], dropped: Set[int]) -> None:
        table, sources = self._table, np.arange(len(self.frame))
        sources[list(label_rows)] = list(label_rows.values())
        labels = table.column(self.label).take(sources)
        table = table.set_column(self.label, table.field(self.label), labels)
        kept = np.ones(len(sources), bool)
        kept[list(dropped)] = False
        require("pyarrow.parquet", "report").write_table(table.filter(kept), file)
