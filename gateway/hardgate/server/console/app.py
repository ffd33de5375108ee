"""The console's routes."""

from pathlib import Path

from aiohttp import web

from hardgate.server.console.access import guard, harden
from hardgate.server.console.calls import Calls
from hardgate.server.console.feed import Feeds
from hardgate.server.console.scene import Scene
from hardgate.server.stops import Stops
from hardgate.site.settings import Settings
from hardgate.site.stand_in import read_stand_in
from hardgate_proto.sockets import MAX_REQUEST

STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}


def application(site: Path, settings: Settings, scene: Scene, stops: Stops) -> web.Application:
    # Held in memory: a stalled disk must not keep the stop button from the screen.
    files = {path.name: path.read_bytes() for path in STATIC.iterdir() if path.suffix in _TYPES}

    async def file(request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in files:
            raise web.HTTPNotFound
        return web.Response(
            body=files[name], content_type=_TYPES[Path(name).suffix], charset="utf-8"
        )

    calls = Calls(site, stops)
    feeds = Feeds(settings, read_stand_in(site) is not None, scene, calls)
    app = web.Application(middlewares=[guard(settings.listen)], client_max_size=MAX_REQUEST)
    app.on_response_prepare.append(harden)
    app.router.add_post("/stop", calls.stop)
    app.router.add_post("/call/{method}", calls.call)
    app.router.add_get("/feed", feeds.serve)
    app.router.add_get("/", file)
    app.router.add_get("/{name}", file)
    return app
