"""What a search means, said twice: to the index, and to a scan of nearby rows.

The index gathers every row that has a word with a given beginning before it yields the first.
That is quick for a rare word. A common one fills a page from the nearest rows instead.
"""

import re
from dataclasses import dataclass

from sqlite_utils import Database

MOST_WORDS = 16
_LETTER = r"[^\W_]"
_WORD_END = rf"(?!{_LETTER})"
_COLUMNS = ("action", "reason", "message", "namespace", "name", "actor")
_TEXT = " || ' ' || ".join(f"coalesce({column}, '')" for column in _COLUMNS)


@dataclass(frozen=True, slots=True)
class Term:
    text: str
    whole: bool  # punctuation follows it, as it does `train` in `train-7x`


def words_of(search: str) -> list[Term]:
    found = re.findall(rf"({_LETTER}+)(\S?)", search)[:MOST_WORDS]
    return [Term(text, bool(punctuation)) for text, punctuation in found]


def index_query(words: list[Term]) -> str:
    return " AND ".join(f'"{word.text}"' if word.whole else f'"{word.text}"*' for word in words)


def scan_condition(db: Database, words: list[Term]) -> str:
    patterns = [
        re.compile(rf"(?<!{_LETTER}){word.text}{_WORD_END if word.whole else ''}", re.IGNORECASE)
        for word in words
    ]
    db.conn.create_function("has_words", 1, lambda text: all(p.search(text) for p in patterns))
    # LIKE spares most rows the call, but ignores case only in ASCII. A word has no quote or %.
    quick = [f"{_TEXT} LIKE '%{word.text}%'" for word in words if word.text.isascii()]
    return " AND ".join([*quick, f"has_words({_TEXT})"])
