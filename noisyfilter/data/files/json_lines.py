"""JSON Lines files: one object a line."""

import json
import re
from collections.abc import Iterator
from itertools import batched, count
from typing import Any

from noisyfilter.data.files.contract import CHUNK_ROWS
from noisyfilter.data.files.text import TextFile
from noisyfilter.runtime.extras import require

_TOKEN_START = re.compile(r"[^\s:,]")


class JsonLinesFile(TextFile):
    def parse(self, label: str) -> Any:
        pandas, chunks = require("pandas", "report"), []
        for chunk in batched(self._objects(), CHUNK_ROWS, strict=False):
            cells = pandas.DataFrame(chunk, dtype=object)
            # Whole numbers stay objects: beside a missing value, long ids would turn into floats.
            whole = [
                name for name in cells if pandas.api.types.infer_dtype(cells[name]) == "integer"
            ]
            typed = cells.infer_objects()
            typed[whole] = cells[whole]
            chunks.append(typed)
        return pandas.concat(chunks, ignore_index=True) if chunks else pandas.DataFrame()

    def records(self) -> Iterator[tuple[int | None, str]]:
        rows = count()
        return ((next(rows) if line.strip() else None, line) for line in self.lines())

    def around_label(self, record: str) -> tuple[str, str, str]:
        wanted, decoder = self.frame.columns[self.label], json.JSONDecoder()

        def token(start: int) -> tuple[Any, int, int]:
            start = next(_TOKEN_START.finditer(record, start)).start()
            value, stop = decoder.raw_decode(record, start)
            return value, start, stop

        around, stop = None, record.index("{") + 1
        while not record[stop:].lstrip().startswith("}"):
            name, _, stop = token(stop)
            _, start, stop = token(stop)
            if name == wanted:
                around = record[:start], record[start:stop], record[stop:]
        comma = ", " * (stop > record.index("{") + 1)
        return around or (f"{record[:stop]}{comma}{json.dumps(wanted)}: ", "", record[stop:])

    def cell(self, label: Any, old: str) -> str:
        return json.dumps(label, ensure_ascii=old.isascii())

    def _objects(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self.lines(), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                cause = None if isinstance(record, dict) else f"it is a {type(record).__name__}"
            except json.JSONDecodeError as error:
                cause = f"{error.msg} at character {error.pos + 1}"
            if cause:
                raise ValueError(
                    f"{self.path}, line {number}: expected one JSON object a line, but got "
                    f"{line.strip()[:40]!r}: {cause}."
                )
            yield record
