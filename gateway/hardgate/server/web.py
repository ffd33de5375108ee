"""Serves one of the gateway's HTTP listeners. One that cannot listen is a fault, and no more."""

import asyncio
import logging
import os
import ssl

from aiohttp import web

from hardgate.logs import log
from hardgate.server.reporter import Reporter
from hardgate.site.settings import split_address

#: Seconds.
RETRY, IDLE = 1.0, 30.0


class _Structured(logging.Handler):
    """aiohttp would print a traceback, with the bytes that it was sent, for each bad request."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if error and not type(error).__module__.startswith(("aiohttp", "ssl")):
            log("error", "request_failed", cause=type(error).__name__)


_logger = logging.Logger("hardgate.http", logging.ERROR)
_logger.addHandler(_Structured())


async def serve_http(
    check: str, address: str, app: web.Application, tls: ssl.SSLContext | None, reporter: Reporter
) -> None:
    """Runs until it is cancelled. `check` is its key in `[listen]`, and its row in the health."""
    runner = web.AppRunner(
        app, access_log=None, logger=_logger, keepalive_timeout=IDLE, shutdown_timeout=0.2
    )
    await runner.setup()
    try:
        told = ""
        while fault := await _listen(web.TCPSite(runner, *split_address(address), ssl_context=tls)):
            reporter.health(check, "red", f"cannot listen on {address} (listen.{check}): {fault}")
            if fault != told:
                log(
                    "error", "cannot_listen", listener=check, address=address, cause=(told := fault)
                )
            await asyncio.sleep(RETRY)
        while True:  # again and again, so that a passing fault does not stay on show
            reporter.health(check, "green", f"at {'https' if tls else 'http'}://{address}/")
            await asyncio.sleep(IDLE)
    finally:
        await runner.cleanup()


async def _listen(site: web.TCPSite) -> str:
    try:
        await site.start()
    except OSError as error:
        await site.stop()
        return os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
    return ""
