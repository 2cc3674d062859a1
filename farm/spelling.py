"""Messages for names that are mistyped."""

from collections.abc import Iterable


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """A sentence that names the mistake and the nearest valid name, or else all of them."""
    import difflib

    by_folded = {choice.lower(): choice for choice in valid}
    nearest = difflib.get_close_matches(name.lower(), by_folded, n=1)
    if nearest:
        return f"Unknown {what} {name!r}. Did you mean {by_folded[nearest[0]]!r}?"
    return f"Unknown {what} {name!r}. Choose from: {', '.join(by_folded.values()) or '(there are none)'}."
