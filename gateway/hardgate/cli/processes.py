"""The commands that own a process: `run`, `interlock`, `gateway` and `safe`.

Each imports only what it needs: no gRPC belongs in the interlock, and no driver in the gateway.
"""

import json
import shlex
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from hardgate.cli.output import CommandError, Exit, complain, plain, say, say_json
from hardgate.cli.site import add_site, reporting_mistakes

if TYPE_CHECKING:
    from hardgate.site.loading import Site
    from hardgate.site.settings import Listen
    from hardgate.watchdog.children import HeadStart

MAX_SPEED = 1000


def define_run(parser: ArgumentParser) -> None:
    add_site(parser)
    group = parser.add_argument_group("simulation")
    group.add_argument("--simulate", action="store_true", help="use simulators, and no real device")
    group.add_argument("--listen", metavar="ADDRESS", help="on loopback; default: the site's own")
    group.add_argument(
        "--console",
        metavar="ADDRESS",
        help="on loopback; default: the site's, or with --listen none",
    )
    group.add_argument(
        "--state", metavar="FOLDER", type=Path, help="default: SITE/state/simulation"
    )
    group.add_argument("--speed", metavar="N", type=float, help="of the physics; default: 1")
    parser.set_defaults(run=_run)


def define_interlock(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument("--held", action="store_true", help=SUPPRESS)  # see HeadStart
    parser.set_defaults(run=_interlock)


def define_gateway(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.set_defaults(run=_gateway)


def define_safe(parser: ArgumentParser) -> None:
    add_site(parser)
    parser.add_argument(
        "--all", action="store_true", help='include the devices that have leave_on = ["startup"]'
    )
    parser.set_defaults(run=_safe)


@reporting_mistakes
def _run(args: Namespace) -> Exit:
    from hardgate.watchdog.children import HeadStart

    if not args.simulate and {args.listen, args.console, args.state, args.speed} != {None}:
        raise CommandError(
            "--listen, --console, --state and --speed are for --simulate", Exit.USAGE
        )
    if args.simulate:
        return _simulate(args, _real(args))
    with closing(HeadStart(args.site)) as early:
        return _watch(args, _real(args), {}, [], early)


def _real(args: Namespace) -> "Site":
    from hardgate.site.loading import load

    site = load(args.site)
    if site.simulated:
        raise CommandError(f"{args.site} is a simulation's state; name {site.source}", Exit.USAGE)
    return site


def _simulate(args: Namespace, real: "Site") -> Exit:
    from hardgate.simulating.stage import staged
    from hardgate.site.settings import on_loopback
    from hardgate_simulators.wire.contract import CannotSimulateError

    speed = 1.0 if args.speed is None else args.speed
    for option, address in (("--listen", args.listen), ("--console", args.console)):
        try:
            if address is not None and not on_loopback(address):
                raise ValueError(f"{address} is not on loopback")
        except ValueError as error:
            raise CommandError(f"{option}: {error}", Exit.USAGE) from None
    if not 0 < speed <= MAX_SPEED:
        raise CommandError(f"--speed must be above 0 and at most {MAX_SPEED}", Exit.USAGE)
    try:
        with staged(real, args.state, args.listen, speed, args.console) as (site, unchecked):
            folder = shlex.quote(str(site.folder))
            notes = [f"No real device is used. For `log` and `stop --site`, name {folder}"]
            if unchecked:
                notes.append(f"Without a model, so with no physics: {', '.join(unchecked)}")
            if real.rules.estop:
                notes.append("The e-stop box is left out: its devices always have power.")
            fields = {"simulated": True, "state": str(site.folder), "unchecked": unchecked}
            return _watch(args, site, fields, notes)
    except CannotSimulateError as error:
        raise CommandError(str(error), Exit.USAGE) from None


def _watch(
    args: Namespace,
    site: "Site",
    about: Mapping[str, object],
    notes: list[str],
    early: "HeadStart | None" = None,
) -> Exit:
    """`about` joins the announcement in JSON, and `notes` the one in words."""
    from hardgate.watchdog.children import Children
    from hardgate.watchdog.outlet import Outlet
    from hardgate.watchdog.retelling import Retelling
    from hardgate.watchdog.watching import Watch, WatchError, claim, port_fault

    name, address = site.settings.name, site.settings.listen.grpc
    latched = _how_to_reset(site)
    with claim(site), closing(Outlet(sys.stdout)) as out, closing(Outlet(sys.stderr)) as err:
        console_fields, console_lines = _console(site.settings.listen, port_fault(site, "console"))
        about, notes = {**console_fields, **about}, [*console_lines, *notes]

        def publish(fields: dict[str, object]) -> None:
            out.write(f"{json.dumps(fields)}\n".encode())

        def announce(interlock: int, gateway: int) -> None:
            if args.json:
                pids = {"interlock": interlock, "gateway": gateway}
                publish({"ready": True, "site": name, "address": address, "pids": pids, **about})
            else:
                ready = f"ready: {name}{' (simulated)' * site.simulated} serves on {address}"
                out.write("".join(f"{plain(line)}\n" for line in (ready, *notes, latched)).encode())

        def tell(news: str) -> None:
            err.write(f"hardgate: {plain(news)}\n".encode())

        relay = err.write
        if sys.stderr and sys.stderr.isatty() and not args.json:
            relay = Retelling(lambda line: err.write(f"{plain(line)}\n".encode())).write
        try:
            Watch(site, Children(site.folder, relay, early), announce, tell).run()
        except WatchError as error:
            tell(str(error))
            if args.json:
                publish({"error": str(error)})
            return Exit.FAILED
    return Exit.DONE


def _how_to_reset(site: "Site") -> str:
    where = f" --site {shlex.quote(str(site.folder))}" * (site.settings.operators == "local")
    box = " Then press the e-stop box's reset button." if site.rules.estop else ""
    return (
        f"Every start latches a stop. Clear it with `hardgate reset{where}` "
        f"and an operator's token.{box}"
    )


def _console(listen: "Listen", fault: str) -> tuple[dict[str, object], list[str]]:
    """Nobody is sent to an address that another program has: it may be another site's console."""
    from hardgate.site.settings import on_loopback

    if fault:
        warning = f"NO CONSOLE: {fault}. A STOP pressed there does not stop this site."
        return {"console": None, "console_fault": fault}, [warning]
    if not listen.console:
        return {"console": None}, []
    host, _, port = listen.console.rpartition(":")
    if host in ("0.0.0.0", "[::]"):
        host = next(iter(listen.console_names), "127.0.0.1" if host == "0.0.0.0" else "[::1]")
    url = (
        f"{'https' if listen.tls and not on_loopback(listen.console) else 'http'}://{host}:{port}/"
    )
    return {"console": url}, [f"The console, with its STOP button, is at {url}"]


@reporting_mistakes
def _interlock(args: Namespace) -> Exit:
    from hardgate.interlock.main import serve
    from hardgate.ledger.writer import LedgerError
    from hardgate.site.loading import load_to_serve

    site = load_to_serve(args.site)
    if args.held and not sys.stdin.buffer.read(1):
        raise CommandError("`hardgate run` ended before it let the interlock start")
    try:
        serve(site)
    except LedgerError as error:
        raise CommandError(str(error)) from None
    return Exit.DONE


@reporting_mistakes
def _gateway(args: Namespace) -> Exit:
    from hardgate.server.main import serve

    serve(args.site)
    return Exit.DONE


@reporting_mistakes
def _safe(args: Namespace) -> Exit:
    from hardgate.interlock.main import make_safe
    from hardgate.site.loading import load_accepted
    from hardgate.site.state import SiteBusyError

    try:
        results = make_safe(load_accepted(args.site), args.all)
    except SiteBusyError as busy:
        return _stop_instead(args, str(busy))
    if args.json:
        devices = {name: {"state": r.state, "detail": r.detail} for name, r in results.items()}
        say_json({"devices": devices})
    else:
        for name, result in results.items():
            say(f"{name}: {result.state}" + (f" ({result.detail})" if result.detail else ""))
        if not results:
            say("no device has a safe state")
    settled = all(result.state != "unconfirmed" for result in results.values())
    return Exit.DONE if settled else Exit.FAILED


def _stop_instead(args: Namespace, busy: str) -> Exit:
    """The interlock that holds the site owns the links, so it has to do the work."""
    from hardgate.cli.stop import define_stop

    define_stop(parser := ArgumentParser())
    stop = parser.parse_args([f"--site={args.site}", "--reason=hardgate safe"])
    stop.json = args.json
    try:
        status: Exit = stop.run(stop)
    except CommandError:
        raise CommandError(
            f"NOT SAFE: {busy}, which does not answer a stop. Devices may be live: "
            "press the emergency stop, or kill that process and try again."
        ) from None
    complain(f"hardgate: {busy}, so that interlock was sent a stop")
    return status
