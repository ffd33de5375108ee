"""`hardgate log archive`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from hardgate.cli.log.progress import Progress
from hardgate.cli.log.times import HELP, moment
from hardgate.cli.output import CommandError, Exit, say, say_json
from hardgate.ledger.archiving import archive
from hardgate.ledger.reader import segments
from hardgate.site.state import exclusively


def define_archive(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--to", required=True, type=Path, metavar="FOLDER", help="a new folder, or the last archive"
    )
    parser.add_argument(
        "--before",
        required=True,
        type=moment,
        metavar="TIME",
        help=f"move the segments that ended before then, {HELP}",
    )
    parser.set_defaults(job=_archive)


def _archive(args: Namespace) -> Exit:
    try:
        with (
            exclusively(segments(args.site)[0].parent, "the ledger is being moved"),
            Progress(args.site, "archiving") as progress,
        ):
            moved = archive(args.site, args.to, args.before, progress)
    except OSError as error:
        raise CommandError(f"cannot archive: {error}. No record is lost; run it again") from error
    if args.json:
        say_json({**moved._asdict(), "to": str(args.to)})
    elif moved.segments:
        say(f"archived records {moved.through - moved.records + 1} to {moved.through} in {args.to}")
        say(f"the next segment stays: {moved.kept}")
    else:
        say(f"nothing to archive. The oldest segment stays: {moved.kept}")
    return Exit.DONE
