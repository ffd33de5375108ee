"""Makes an agent's or a device's words harmless in a chat, a mail or a text message."""

import re

from hardgate.foreign import TOKEN, plain

#: Each service has its own markup and its own escapes, so look-alikes stand in for all of them.
_LOOK_ALIKES = str.maketrans(
    {sign: chr(ord(sign) + 0xFEE0) for sign in "@<>&*~|"}  # their full-width forms
    | dict(zip("[]{}`", "()()'", strict=True))
)
#: Inside a name, as in door_closed, an underscore is not emphasis.
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")


def inert(text: str, most: int = 240) -> str:
    """One line of at most `most` characters, with no token, markup, mention or URL."""
    text = plain(TOKEN.sub("(token)", text)[: most + 1])
    text = _EMPHASIS.sub("\N{FULLWIDTH LOW LINE}", text.translate(_LOOK_ALIKES))
    text = text.replace("://", ": //")
    return text if len(text) <= most else text[: most - 3] + "..."
