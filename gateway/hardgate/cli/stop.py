"""The stop command. Nothing that can be done without may keep it from the interlock."""

from argparse import ArgumentParser, Namespace

from hardgate.cli import remote
from hardgate.cli.output import CommandError, Exit, complain, say, say_json
from hardgate.cli.wording import safe_line, stop_line
from hardgate.client import Stopped, Unreachable
from hardgate.client.local import LocalChannel
from hardgate.client.rpc import Rpc
from hardgate.client.target import find_token
from hardgate.client.wire import decode, stop_request

#: The interlock answers a stop within two seconds.
TIMEOUT = 5
_ONLY_SIMULATED = (
    "ONLY A SIMULATION WAS STOPPED, and no real device. To stop real ones, press the emergency "
    "stop, or on the site's host run `hardgate stop --site SITE`."
)


def define_stop(parser: ArgumentParser) -> None:
    parser.add_argument("devices", nargs="*", metavar="DEVICE", help="default: all of them")
    parser.add_argument("--reason", default="", metavar="TEXT", help="why, for the ledger")
    remote.add_options(parser)
    parser.set_defaults(run=_stop)


def _stop(args: Namespace) -> Exit:
    try:
        token = find_token(remote.read_token(args))
    except CommandError as error:
        complain(f"hardgate: stopping anonymously; {error}")
        token = ""
    stopped = _at_the_site(args, token) if args.site else _through_the_gateway(args, token)
    if args.json:
        say_json(stopped.to_json())
    else:
        say(stop_line(stopped.stop))
    status = Exit.DONE
    for device in stopped.devices:
        if device.safe_state in ("unconfirmed", "in_use"):
            complain(safe_line(device))
            status = Exit.FAILED
        elif not args.json:
            say(safe_line(device))
    if stopped.simulated:
        complain(_ONLY_SIMULATED)
    return status


def _at_the_site(args: Namespace, token: str) -> Stopped:
    stop = Rpc("Stop", stop_request(args.reason, args.devices), TIMEOUT)
    try:
        return decode(Stopped, LocalChannel(args.site, token).ask(stop))
    except Unreachable as error:
        raise CommandError(
            f"NOT STOPPED: {error}. "
            f"Devices may be live: press the emergency stop, or run `hardgate safe {args.site}`."
        ) from None


def _through_the_gateway(args: Namespace, token: str) -> Stopped:
    try:
        with remote.open_client(args, token) as lab:
            return lab.stop(args.reason, devices=args.devices)
    except (Unreachable, CommandError) as error:
        raise CommandError(
            f"NOT STOPPED, as far as is known: {error}. Devices may be live: press the emergency "
            "stop, or on the site's host run `hardgate stop --site SITE`."
        ) from None
