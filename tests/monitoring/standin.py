"""The real metrics listener in this process, before an interlock whose answers a test chooses."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

from aiohttp.test_utils import TestClient, TestServer

from hardgate.server.metrics import application
from hardgate.site.settings import Settings
from hardgate_proto.v1 import hardgate_pb2 as pb
from tests.monitoring.scraping import Scrape


class Interlock:
    """`devices` maps names to points, of which those that begin with "w" cannot be read."""

    def __init__(self, devices=(), **replies):
        self.devices, self.replies, self.asked = dict(devices), replies, Counter()

    async def ask(self, method, request, reply):
        self.asked[method] += 1
        if method in self.replies:
            if isinstance(self.replies[method], Exception):
                raise self.replies[method]
            return self.replies[method]
        if method == "ListDevices":
            return reply(devices=[{"name": n, "points": p} for n, p in self.devices.items()])
        if method == "DescribeDevice":
            points = [{"name": p, "readable": ".w" not in p} for p in self._points(request.device)]
            return reply(device={"points": points})
        if method == "Read":
            if any(".w" in name for name in request.points):
                return reply(refusals=[{"code": "not_readable"}])
            points = [p for name in request.points for p in self._points(name) if ".w" not in p]
            if not 0 < len(points) <= 1000:
                return reply(refusals=[{"code": "bad_request"}])
            good = {"quality": pb.QUALITY_GOOD, "age_seconds": 0.5}
            return reply(readings=[{"point": point, **good} for point in points])
        return reply()

    def _points(self, name):
        return [name] if "." in name else [f"{name}.{point}" for point in self.devices[name]]


@asynccontextmanager
async def listener(interlock, name="bench"):
    app = application(Settings(format=1, name=name), interlock)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:

        async def scrape():
            async with client.get("/metrics", raise_for_status=True) as response:
                return Scrape(await response.text())

        yield scrape


def scrape_of(interlock, **options):
    async def once():
        async with listener(interlock, **options) as scrape:
            return await scrape()

    return asyncio.run(once())


def boxed(**estop):
    return scrape_of(Interlock(GetStatus=pb.Status(estop=estop)))
