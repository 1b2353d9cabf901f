"""Users' text, made safe for a terminal or a log."""


def printable(text: str) -> str:
    """One line, with escape codes and other control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
