"""`hardgate log export`."""

import sys
from argparse import ArgumentParser, Namespace

from hardgate.cli.output import Exit
from hardgate.ledger.reader import read


def define_export(parser: ArgumentParser) -> None:
    parser.set_defaults(job=export, last=None)


def export(args: Namespace) -> Exit:
    try:
        for row, _ in read(args.site, args.last):
            sys.stdout.buffer.write(row.body + b"\n")
    finally:
        sys.stdout.buffer.flush()
    return Exit.DONE
