"""CSV and TSV files."""

import csv
import io
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from noisyfilter.data.columns import SAMPLE, find_column, folded_name
from noisyfilter.data.files.contract import CHUNK_ROWS, MAX_BYTES
from noisyfilter.data.files.text import TextFile
from noisyfilter.data.notation import DECIMAL_MARKS, POINT, read_numbers
from noisyfilter.data.targets.delimited import find_style
from noisyfilter.runtime.extras import require

SNIFFED_LINES = 2048
# Titles and export details may stand above the header.
HEADER_WITHIN = 100
_WHOLE_NUMBER = r"(?:0|-?[1-9][0-9]{0,14})"
_NO_NUMBER = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")


class DelimitedFile(TextFile):
    _mark = POINT

    def parse(self, label: str) -> Any:
        pandas, arrow = require("pandas", "report"), require("pyarrow", "report")
        csv.field_size_limit(MAX_BYTES - 1)
        self._dialect = self._sniffed(label)
        self._header_line, header = self._find_header(label)
        # The first and the last line of each sample, so that a copy need not parse them again.
        self._spans = array("q")
        rows, chunks, places = self._rows(len(header)), [], range(len(header))
        # One flat list: with a list for each row, the garbage collector would take half the time.
        while flat := list(chain.from_iterable(islice(rows, CHUNK_ROWS))):
            cells = arrow.array(flat, arrow.string())
            columns = [cells.take(np.arange(place, len(flat), len(places))) for place in places]
            chunks.append(arrow.table(columns, list(map(str, places))))
        if not chunks:
            return pandas.DataFrame()
        frame = arrow.concat_tables(chunks).to_pandas(types_mapper=pandas.ArrowDtype)
        return frame.set_axis([name.strip() for name in header], axis=1)

    def labels(self, task: str = "auto") -> Any:
        """Numbers if they are all written as such. Codes like 007 stay text."""
        texts = super().labels().astype("string").str.strip().fillna("")
        present = ~texts.str.lower().isin(_NO_NUMBER)
        if (
            task != "multilabel"
            and texts[present].str.fullmatch(_WHOLE_NUMBER + r"(?:[.,]0{1,2})?").all()
        ):
            numbers = texts.where(present).str.replace(",", ".").astype("Float64")
            return numbers.convert_dtypes().to_numpy(object, na_value=None).tolist()
        if task not in ("auto", "regression"):
            return texts.tolist()
        some = texts[present].drop_duplicates().iloc[:SAMPLE].reset_index(drop=True)
        unread = {mark: np.isnan(read_numbers(some, mark)).sum() for mark in DECIMAL_MARKS}
        # "1,234" could be either notation. Where commas are decimal marks, they part no cells.
        marks = DECIMAL_MARKS[
            :: -1 if self._dialect["delimiter"] == ";" and some.str.contains(",").any() else 1
        ]
        self._mark = min(marks, key=unread.__getitem__)
        if task == "auto" and 2 * unread[self._mark] > len(some):
            return texts.tolist()
        numbers = read_numbers(texts.where(present, ""), self._mark)
        if task == "auto" and not (numbers % 1 > 0).any():
            return texts.tolist()
        if (unreadable := np.isnan(numbers) & present.to_numpy(bool)).any():
            if task == "auto" and find_style(some.tolist(), expected=False):
                return texts.tolist()
            row = int(unreadable.argmax())
            raise ValueError(
                f"{self.path}: the labels are numbers, but row {row} has {texts.iloc[row][:40]!r}. "
                "Correct or empty that cell; or if they are classes, pass --task multiclass."
            )
        return numbers

    def cell(self, label: Any, old: str) -> str:
        text = (
            label
            if isinstance(label, str)
            else str(label).removesuffix(".0").replace(POINT, self._mark)
        )
        line, dialect = io.StringIO(), dict(self._dialect)
        if old.startswith('"') and dialect["quoting"] != csv.QUOTE_NONE:
            dialect["quoting"] = csv.QUOTE_ALL
        csv.writer(line, **dialect).writerow([text, ""])  # Alone, an empty cell would be quoted.
        return line.getvalue().rpartition(dialect["delimiter"])[0]

    def records(self) -> Iterator[tuple[int | None, str]]:
        lines, passed = self.lines(), 0
        for row, (first, last) in enumerate(batched(self._spans, 2, strict=True)):
            if first > passed + 1:
                yield None, "".join(islice(lines, first - passed - 1))
            yield row, "".join(islice(lines, last - first + 1))
            passed = last
        yield None, "".join(lines)

    def around_label(self, record: str) -> tuple[str, str, str]:
        delimiter, body = self._dialect["delimiter"], record.rstrip("\r\n")
        cells, pieces = next(self._reader([record])), body.split(delimiter)
        pieces += [""] * (self.label + 1 - len(cells))
        first = sum(cell.count(delimiter) for cell in cells[: self.label]) + self.label
        last = first + 1 + "".join(cells[self.label : self.label + 1]).count(delimiter)
        body, end = delimiter.join(pieces), record[len(body) :]
        stop = len(delimiter.join(pieces[:last]))
        written = delimiter.join(pieces[first:last]).lstrip(" ")
        return body[: stop - len(written)], written, body[stop:] + end

    def _sniffed(self, label: str) -> dict[str, Any]:
        duckdb = require("duckdb", "report")
        options = "all_varchar = true, null_padding = true, ignore_errors = true"
        # DuckDB wants UTF-8 with one kind of line end, and takes a file's name for a pattern.
        text = "".join(line.rstrip("\r\n") + "\n" for line in islice(self.lines(), SNIFFED_LINES))
        # Delimiters inside quoted cells can mislead DuckDB, and the header mostly leaves no choice.
        if len(fitting := _header_delimiters(text, label)) == 1:
            options += f", delim = '{fitting[0]}'"
        with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
            (sample := Path(folder, "sample.csv")).write_bytes(text.encode())
            query = f"SELECT Delimiter, Quote, Escape FROM sniff_csv(?, {options})"
            try:
                delimiter, quote, escape = database.execute(query, [str(sample)]).fetchone()
            except duckdb.Error as error:
                cause = str(error).splitlines()[0].replace(str(sample), self.path.name)
                raise ValueError(f"{self.path} is not a table: {cause}") from None
        # A sample without quotes says nothing about the rest of the file, so they are expected
        # unless the text is tab-separated, where they often quote nothing.
        literal = delimiter == "\t" and quote != '"' and '"' in text
        return {
            "delimiter": delimiter,
            "escapechar": escape if escape == "\\" else None,
            "quoting": csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
        }

    def _reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, skipinitialspace=True, strict=True, **self._dialect)

    def _parsed(self) -> Iterator[tuple[int, int, list[str]]]:
        """Each record's first line, its last line and its cells."""
        reader, start = self._reader(self.lines()), 1
        try:
            for cells in reader:
                yield start, reader.line_num, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{self.path}, line {start}: a quote is not closed where its cell ends ({error})."
            ) from None

    def _find_header(self, label: str) -> tuple[int, list[str]]:
        top = [(line, cells) for line, _, cells in islice(self._parsed(), HEADER_WITHIN)]
        for line, cells in top:
            if _is_header(cells, label):
                return line, cells
        widest = max((cells for _, cells in top), key=len, default=[])
        find_column(widest, label, "--label")
        raise ValueError(f"{self.path} has no named column beside {label!r}.")

    def _rows(self, width: int) -> Iterator[list[str]]:
        short = []
        for line, last, cells in self._parsed():
            if line <= self._header_line or not any(map(str.strip, cells)):
                continue
            self._spans.extend((line, last))
            if len(cells) > width and any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"{self.path}, line {line}: {len(cells)} cells, but the header on line "
                    f"{self._header_line} has {width}. A cell with a "
                    f"{self._dialect['delimiter']!r} in it needs quotes around it."
                )
            if len(cells) < width:
                short.append(line)
            yield cells if len(cells) == width else (cells + [""] * width)[:width]
        if short:
            self.notes.append(
                f"{len(short):,} row(s) have fewer cells than the header, the first on line "
                f"{short[0]}. Their last cells count as empty."
            )


def _is_header(cells: list[str], label: str) -> bool:
    """Whether they name the labels beside something else."""
    names = [name for name in map(folded_name, cells) if name]
    return folded_name(label) in names and len(names) > 1


def _header_delimiters(text: str, label: str) -> list[str]:
    """Those under which the text has a header."""

    def has_header(delimiter: str) -> bool:
        records = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return any(_is_header(cells, label) for cells in islice(records, HEADER_WITHIN))

    return list(filter(has_header, ",;\t|"))
