"""The notify command."""

from argparse import ArgumentParser, Namespace

from hardgate.cli import remote
from hardgate.cli.output import Exit, say, say_json
from hardgate.client import Client


def define_notify(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["test"], help="send a test message to every channel")
    remote.define(parser, _test)


def _test(lab: Client, args: Namespace) -> Exit:
    deliveries = lab.test_notifications()
    if args.json:
        say_json({"deliveries": [one.to_json() for one in deliveries]})
    else:
        for one in deliveries:
            say(f"{one.channel}: {'delivered' if one.delivered else f'FAILED: {one.detail}'}")
    return Exit.DONE if deliveries and all(one.delivered for one in deliveries) else Exit.FAILED
