"""`hardgate log verify`."""

import argparse
from dataclasses import asdict

from hardgate.cli.output import Exit, say, say_json
from hardgate.ledger.verify import verify


def define_verify(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(job=_verify)


def _verify(args: argparse.Namespace) -> Exit:
    verdict = verify(args.site)
    if args.json:
        say_json({"ok": not verdict.problem, **asdict(verdict)})
    elif verdict.problem:
        say(f"bad: {verdict.problem}")
    else:
        say(
            f"ok: {_some(verdict.records, 'record')} in {_some(verdict.segments, 'segment')}, "
            f"with {_some(verdict.checkpoints, 'signed checkpoint')}"
        )
        say(f"{_some(verdict.unsigned, 'record')} after the last checkpoint")
        if verdict.gaps:
            say(f"{_some(verdict.gaps, 'gap')} where facts were lost")
        say(f"head {verdict.head}")
        say(f"key  {verdict.key}")
    return Exit.FAILED if verdict.problem else Exit.DONE


def _some(count: int, thing: str) -> str:
    return f"{count} {thing}{'' if count == 1 else 's'}"
