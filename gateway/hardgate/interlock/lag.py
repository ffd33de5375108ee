"""How late the monitors are checked."""

WINDOW = 5.0


class Lag:
    """Remembers the worst for one to two windows, so that a look now and then still finds it."""

    def __init__(self, now: float) -> None:
        self._due, self._turn_at = now, now + WINDOW
        self._older = self._newer = 0.0

    def ticked(self, now: float, pause: float) -> None:
        late, self._due = now - self._due, now + pause
        if now >= self._turn_at:
            self._older, self._newer, self._turn_at = self._newer, 0.0, now + WINDOW
        self._newer = max(self._newer, late)

    def worst(self, now: float) -> float:
        return max(self._older, self._newer, now - self._due)
