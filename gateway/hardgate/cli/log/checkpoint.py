"""`hardgate log checkpoint`."""

import argparse

from hardgate.cli import remote
from hardgate.cli.output import CommandError, Exit, say
from hardgate.client import Client


def define_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Append it to a file on another machine, for `hardgate log verify --against`."
    remote.define(parser, _checkpoint)


def _checkpoint(lab: Client, args: argparse.Namespace) -> Exit:
    if not (record := lab.checkpoint()):
        raise CommandError("the ledger is new and has no checkpoint yet; ask again in 10 seconds")
    say(record)  # it is JSON as it stands
    return Exit.DONE
