"""Tags that are written as one text, such as ``cat;dog`` or ``['cat', 'dog']``."""

import ast
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

# A space also joins the words of a class's name, so it counts only where tags are expected.
DELIMITERS, SPACE = (";", "|", ","), " "
PYTHON, JSON = "python", "json"


def find_style(texts: Sequence[str], expected: bool) -> str | None:
    """How these texts list tags: a delimiter with its spacing, PYTHON or JSON. None for classes.

    A class's name may hold a comma too. Tags are known by varying in number, and by occurring in
    other company.
    """
    counts = Counter(filter(None, texts))
    if counts and all(_listed(text) is not None for text in counts):
        return JSON if any(text.lstrip("[ ").startswith('"') for text in counts) else PYTHON
    for delimiter in (*DELIMITERS, SPACE) if expected else DELIMITERS:
        if not any(delimiter in text for text in counts):
            continue
        tags = {text: frozenset(split(text, delimiter)) for text in counts}
        company = Counter(tag for group in set(tags.values()) for tag in group)
        several = [text for text in counts if len(tags[text]) > 1]
        mixed = [text for text in several if min(company[tag] for tag in tags[text]) > 1]
        recombine = 2 * sum(map(counts.__getitem__, mixed)) > sum(map(counts.__getitem__, several))
        varies = len(set(map(len, tags.values()))) > 1
        if (recombine and varies) or (expected and (recombine or delimiter != SPACE)):
            spaced = all(f"{delimiter} " in text for text in several) and delimiter != SPACE
            return delimiter + " " * spaced
    return DELIMITERS[0] if expected else None


def split(text: str, style: str) -> list[Any]:
    if style in (PYTHON, JSON):
        return _listed(text) or []
    return [tag for tag in map(str.strip, text.split(style[0])) if tag]


def join(tags: list[Any], style: str) -> str:
    if style in (PYTHON, JSON):
        return json.dumps(tags, ensure_ascii=False) if style == JSON else repr(tags)
    return style.join(tags)


def _listed(text: str) -> list[Any] | None:
    try:
        tags = ast.literal_eval(text) if text.startswith("[") else None
    except ValueError, SyntaxError, MemoryError, RecursionError:
        return None
    return tags if isinstance(tags, list) and all(isinstance(t, str | int) for t in tags) else None
