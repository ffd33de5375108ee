"""`hardgate log show`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from hardgate.cli.log.export import write_records
from hardgate.cli.log.filters import add_filters, filter_from, say_what_is_missing
from hardgate.cli.log.progress import Progress
from hardgate.cli.output import Exit, say
from hardgate.ledger.selection import Filter, Selection
from hardgate.ledger.timeline import lines


def define_show(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--last", metavar="N", type=_count, help="only the last N records that pass the filters"
    )
    add_filters(parser)
    parser.set_defaults(job=_show)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _show(args: Namespace) -> Exit:
    wanted, found = filter_from(args), False
    with Progress(args.site, "reading", printing=True) as progress:
        selection = Selection(args.site, wanted, progress)
        records = selection.records(args.last)
        if args.json:
            found = write_records(records, progress) > 0
        else:
            for line in lines(record for _, record in records):
                progress.make_way()
                say(line)
                found = True
    if wanted != Filter():
        say_what_is_missing(selection, found)
    return Exit.DONE
