"""Tables in files: reading one, and writing it again with other labels."""

from pathlib import Path

from noisyfilter.data.files.contract import TableFile
from noisyfilter.data.files.delimited import DelimitedFile
from noisyfilter.data.files.json_lines import JsonLinesFile
from noisyfilter.data.files.parquet import ParquetFile

__all__ = ["FORMATS", "TableFile", "open_table"]

FORMATS: dict[str, type[TableFile]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), DelimitedFile),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLinesFile),
    **dict.fromkeys((".parquet", ".pq"), ParquetFile),
}


def open_table(path: Path, label: str, encoding: str | None = None) -> TableFile:
    return FORMATS[path.suffix.lower()](path, label, encoding)
