"""Table files of text, which are copied line by line so that all else stays as it was."""

import codecs
import io
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Set
from itertools import islice
from typing import Any, BinaryIO

from noisyfilter.data.files.contract import TableFile
from noisyfilter.runtime.extras import require

# Unicode, or what Western spreadsheets save. Other code pages cannot be told apart safely.
WESTERN = "cp1252"
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", WESTERN)


class TextFile(TableFile):
    def read(self, label: str, encoding: str | None) -> Any:
        content = self.path.read_bytes()
        self.check_limit("lines", content.count(b"\n") - 1)
        options = {"max_bytes": len(content), "include_encodings": ENCODINGS}
        name = encoding or require("chardet", "report").detect(content, **options)["encoding"]
        if name is None:
            raise ValueError(f"{self.path} is not a text file. Save a spreadsheet as CSV.")
        try:
            self._encoding = codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"--encoding {encoding!r} is not a known encoding.") from None
        del content
        advice = "If it is in another encoding, name that with --encoding."
        if encoding is None and self._encoding == WESTERN:
            self.notes.append(f"The file is not UTF-8, and was read as Windows-1252. {advice}")
        try:
            return self.parse(label)
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self._encoding} text: {error}. {advice}"
            ) from None

    def lines(self) -> Iterator[str]:
        with self.path.open(encoding=self._encoding, newline="") as file:
            yield from file

    def write(
        self,
        file: BinaryIO,
        label_rows: Mapping[int, int],
        dropped: Set[int],
        labels: Mapping[int, Any],
    ) -> None:
        lenders = set(label_rows.values())
        found = islice((record for record in self.records() if record[0] in lenders), len(lenders))
        lent = {row: self.around_label(text)[1] for row, text in found}
        copy = io.TextIOWrapper(file, self._encoding, newline="")
        for row, text in self.records():
            if row is not None and (row in label_rows or row in labels):
                before, old, after = self.around_label(text)
                new = lent[label_rows[row]] if row in label_rows else self.cell(labels[row], old)
                text = before + new + after
            if row not in dropped:
                copy.write(text)
        copy.detach()

    @abstractmethod
    def parse(self, label: str) -> Any: ...

    @abstractmethod
    def records(self) -> Iterator[tuple[int | None, str]]:
        """The whole file in pieces, each with its row, or None if it is no sample."""

    @abstractmethod
    def around_label(self, record: str) -> tuple[str, str, str]:
        """What stands before the label, the label as it is written, and what follows it."""

    @abstractmethod
    def cell(self, label: Any, old: str) -> str:
        """A label as it is written in the place of ``old``."""
