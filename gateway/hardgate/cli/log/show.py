"""`hardgate log show`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from hardgate.cli.log.export import export
from hardgate.cli.output import Exit, say
from hardgate.ledger.timeline import timeline


def define_show(parser: ArgumentParser) -> None:
    parser.add_argument("--last", metavar="N", type=_count, help="only the last N records")
    parser.set_defaults(job=_show)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _show(args: Namespace) -> Exit:
    if args.json:
        return export(args)
    for line in timeline(args.site, args.last):
        say(line)
    return Exit.DONE
