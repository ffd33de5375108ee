"""The last minutes of readings, so that a page which is opened after an incident can plot it."""

import asyncio
import json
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
        self._telling = asyncio.Lock()
        #: The last text, and what it was made from.
        self._told: tuple[object, str] = None, ""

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

    async def told(self) -> str:
        """As JSON. Pages take turns, a point at a time, so that a stop can come between.

        A thread would not do: `json.dumps` keeps the interpreter to itself until it is done.
        """
        async with self._telling:
            points, rows = self._points, list(self._rows)
            times = [round(time, 2) for time, _ in rows]
            if self._told[0] != (points, times):
                columns = []
                for at, name in enumerate(points):
                    column = [None if math.isnan(row[at]) else row[at] for _, row in rows]
                    columns.append(f"{json.dumps(name)}: {json.dumps(column)}")
                    await asyncio.sleep(0)
                head = json.dumps({"type": "history", "times": times})[:-1]
                self._told = (points, times), f'{head}, "points": {{{", ".join(columns)}}}}}'
            return self._told[1]
