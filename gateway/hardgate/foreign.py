"""Text that an agent or a device wrote, made fit to show. It must stay quick to import."""

import re

#: Someone may paste a token, or the start of one, where a reason belongs.
TOKEN = re.compile(r"hg_[A-Za-z0-9_-]{8,}")


def plain(text: str) -> str:
    """One line, with nothing that is invisible, steers a terminal or turns the writing round."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
