"""Writes Markdown in which a commit's own text stays text.

`--markdown` and a pull request's comment are both built from these pieces.
"""

import re
from collections.abc import Sequence

from opparity.text import one_line, plain

_MOST_IN_A_BLOCK = 4_000
# An underscore inside a word starts no emphasis, and most names here have one.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def escaped(text: str) -> str:
    """Returns the text on one line, without markup. It is safe in a heading or a table's cell."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(_shortened(text).split()))


def code_span(text: str, most: int = 300) -> str:
    """Returns the text as inline code, where a forge also finds no mention, link or command."""
    # The forges do not agree on where a longer fence ends, so the text may have no backtick.
    line = one_line(text).replace("`", "'") or "?"
    return f"`{line if len(line) <= most else line[: most - 3] + '...'}`"


def code_block(text: str) -> str:
    text = _shortened(text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n\n"


def table_row(*cells: str) -> str:
    """The cells are Markdown already."""
    return f"| {' | '.join(cells)} |\n"


def bullet_list(items: Sequence[str]) -> str:
    """The items are Markdown already."""
    return "\n".join(f"- {item}" for item in items)


def _shortened(text: str) -> str:
    return plain(text if len(text) <= _MOST_IN_A_BLOCK else f"{text[:_MOST_IN_A_BLOCK]} ...")
