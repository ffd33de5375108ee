"""What the gateway does for people. Each part is imported only if the site uses it."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path

from hardgate.logs import log
from hardgate.server.listen import context
from hardgate.server.lookout import Lookout
from hardgate.server.reporter import Reporter
from hardgate.server.stops import Stops
from hardgate.site.settings import Settings, on_loopback

#: Seconds before a part that has failed is started again.
PAUSE = 2.0


def duties(site: Path, settings: Settings, stops: Stops) -> Iterator[Coroutine[None, None, None]]:
    listen, lookout = settings.listen, Lookout(site)
    reporter = Reporter(lookout)

    async def keep(check: str, work: Callable[[], Awaitable[None]]) -> None:
        """A bug in one of these must not take the way to a stop with it."""
        while True:
            try:
                await work()
            except Exception as error:
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                frame = traceback.extract_tb(error.__traceback__)[-1]
                cause = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                log("error", "part_failed", part=check, cause=cause)
                reporter.health(check, "red", f"it failed with {cause}, and is started again")
            await asyncio.sleep(PAUSE)

    if listen.console or listen.metrics or settings.notify:
        yield reporter.run()
    if console := listen.console:
        from hardgate.server.console.app import application
        from hardgate.server.console.scene import Scene
        from hardgate.server.web import serve_http

        # On loopback, a certificate warning would only stand between a person and the button.
        tls = context(listen.tls) if listen.tls and not on_loopback(console) else None
        scene = Scene(lookout)
        yield keep("console", scene.run)
        yield serve_http(
            "console", console, application(site, settings, scene, stops), tls, reporter
        )
    if listen.metrics:
        from hardgate.server import metrics
        from hardgate.server.web import serve_http

        app = metrics.application(settings, lookout)
        yield serve_http("metrics", listen.metrics, app, None, reporter)
    if settings.notify:
        from hardgate.server.notifications import notify_people

        yield keep("notifications", lambda: notify_people(settings, lookout, reporter))
