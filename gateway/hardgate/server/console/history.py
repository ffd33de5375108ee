"""The last minutes of readings, so that a page which is opened after an incident can plot it."""

import math
from array import array
from collections import deque
from collections.abc import Sequence

from hardgate_proto.v1 import hardgate_pb2 as pb

#: Seconds.
STEP, SPAN = 1.0, 600.0
MAX_POINTS = 64


class History:
    def __init__(self) -> None:
        self._points: list[str] = []
        self._rows: deque[tuple[float, array[float]]] = deque(maxlen=int(SPAN / STEP))

    def follow(self, devices: Sequence[pb.DeviceDescription]) -> list[str]:
        """Picks the points to keep. Where there are too many, those with limits come first."""
        ruled = " ".join(limit.text for device in devices for limit in device.monitors)
        points = [
            point
            for device in devices
            for point in device.points
            if point.readable and point.shape.kind in (pb.KIND_NUMBER, pb.KIND_BOOLEAN)
        ]
        points.sort(key=lambda point: (point.name not in ruled, not point.limits))
        if (names := sorted(point.name for point in points[:MAX_POINTS])) != self._points:
            self._points = names
            self._rows.clear()
        return names

    def add(self, time: float, readings: Sequence[pb.Reading]) -> None:
        if self._rows and time < self._rows[-1][0]:  # the clock was set back
            self._rows.clear()
        if not self._rows or time >= self._rows[-1][0] + STEP * 0.9:
            good = {one.point: one.value for one in readings if one.quality == pb.QUALITY_GOOD}
            row = (
                good[name].number or float(good[name].boolean) if name in good else math.nan
                for name in self._points
            )
            self._rows.append((time, array("d", row)))

    def copy(self) -> tuple[list[str], list[tuple[float, "array[float]"]]]:
        return self._points, list(self._rows)


def told(points: list[str], rows: list[tuple[float, "array[float]"]]) -> dict[str, object]:
    return {
        "type": "history",
        "times": [round(time, 2) for time, _ in rows],
        "points": {
            name: [None if math.isnan(row[at]) else row[at] for _, row in rows]
            for at, name in enumerate(points)
        },
    }
