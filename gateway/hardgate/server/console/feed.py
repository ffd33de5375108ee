"""One page's WebSocket. It gets the scene as it is now, so nothing queues up for a slow page.

A stream of server-sent events would use one of the six connections that a browser allows a host,
and with six tabs open a stop would wait.
"""

import asyncio
import json
from contextlib import suppress

from aiohttp import WSMessage, WSMsgType, web

from hardgate.server.connection import Unanswered, Undelivered
from hardgate.server.console.access import is_local, is_private
from hardgate.server.console.calls import NO_TLS, Calls, as_json
from hardgate.server.console.scene import Scene
from hardgate.server.relay import bearer
from hardgate.site.settings import Settings
from hardgate_proto.v1 import hardgate_pb2 as pb

#: Pages that may view and pages that may not are counted apart, so strangers crowd out no viewer.
MAX_PAGES = 64
#: Seconds: for a page to speak first or take a message, and between checks of its token.
PATIENCE, RECHECK = 5.0, 2.0
VIEWERS = ("observer", "supervisor", "operator")


class Feeds:
    def __init__(self, settings: Settings, simulated: bool, scene: Scene, calls: Calls) -> None:
        self._scene, self._calls = scene, calls
        self._hello = {"type": "hello", "site": settings.name, "simulated": simulated}
        self._hello["operators"] = settings.operators
        self._open = {True: 0, False: 0}

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        # No browser pings, and aiohttp would answer a burst of pings without a pause.
        page = web.WebSocketResponse(max_msg_size=2048, compress=False, timeout=0.2, autoping=False)
        await page.prepare(request)
        with suppress(TimeoutError, ConnectionError, Undelivered, Unanswered):
            token = bearer(f"Bearer {_field(await page.receive(PATIENCE), 'token')}")
            local, private = is_local(request), is_private(request)
            why_not = "" if local else await self._objection(token) if private else NO_TLS
            if self._open[not why_not] < MAX_PAGES:
                rights = {"may_view": not why_not, "why_not": why_not, "may_sign_in": private}
                await _send(page, json.dumps(self._hello | rights))
                await self._attend(page, "" if local else token, viewer=not why_not)
        await page.close(drain=False)
        return page

    async def _objection(self, token: str) -> str:
        if not token:
            return "viewing from another machine needs a token"
        status = pb.Status.FromString(
            await self._calls.ask("GetStatus", token, pb.GetStatusRequest())
        )
        if status.refusals:
            return status.refusals[0].message
        return (
            "" if status.role in VIEWERS else "the console quotes agents, so no agent may view it"
        )

    async def _attend(self, page: web.WebSocketResponse, token: str, *, viewer: bool) -> None:
        pressed: list[str] = []
        work = [
            self._hear(page, pressed),
            self._show(page) if viewer else self._pulse(page, pressed),
        ]
        work += [self._recheck(token)] if viewer and token else []
        self._open[viewer] += 1
        self._scene.watchers += 1
        tasks = list(map(asyncio.create_task, work))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._open[viewer] -= 1
            self._scene.watchers -= 1
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _hear(self, page: web.WebSocketResponse, pressed: list[str]) -> None:
        async for message in page:
            pressed[:] = [_field(message, "stop").partition(".")[0]]
            await asyncio.sleep(0.1)  # a page that chatters must not keep the loop from a stop

    async def _recheck(self, token: str) -> None:
        while True:
            await asyncio.sleep(RECHECK)
            try:
                if await self._objection(token):
                    return
            except (Undelivered, Unanswered):
                if not self._scene.fault:  # unchecked, it may stay only while nothing is on show
                    return

    async def _pulse(self, page: web.WebSocketResponse, pressed: list[str]) -> None:
        """Whoever has pressed STOP may see how it ends, which pressing again would show them."""
        scene = self._scene
        while True:
            await scene.next_look()
            pulse: dict[str, object] = {"type": "pulse", "fault": scene.fault}
            if not scene.fault and any(
                s.id.partition(".")[0] in pressed for s in scene.status.stops
            ):
                pulse["devices"] = [
                    as_json(
                        pb.DeviceStatus(name=d.name, latched=d.latched, safe_state=d.safe_state)
                    )
                    for d in scene.status.devices
                ]
            await _send(page, json.dumps(pulse))

    async def _show(self, page: web.WebSocketResponse) -> None:
        scene, site, era, seen = self._scene, "", -1, 0
        while True:
            await scene.next_look()
            if scene.site != site:
                await _send(page, site := scene.site)
                await _send(page, await scene.history.told())
            reset, era = era != scene.era, scene.era
            news = [(seq, text) for seq, text in scene.events if reset or seq > seen]
            seen = news[-1][0] if news else 0 if reset else seen
            if news or reset:
                events = ", ".join(text for _, text in news)
                flag = json.dumps(reset)
                await _send(page, f'{{"type": "events", "reset": {flag}, "events": [{events}]}}')
            await _send(page, scene.now)


async def _send(page: web.WebSocketResponse, text: str) -> None:
    async with asyncio.timeout(PATIENCE):
        await page.send_str(text)


def _field(message: WSMessage, name: str) -> str:
    if message.type is WSMsgType.TEXT:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            return str(json.loads(message.data)[name])
    return ""
