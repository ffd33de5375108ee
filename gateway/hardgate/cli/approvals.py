"""An operator's part in approvals: the evidence, and the answer."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from math import ceil

from hardgate.cli import remote
from hardgate.cli.command import report
from hardgate.cli.output import CommandError, Exit, say, say_json
from hardgate.cli.wording import budget_line, payload, quotations, recent_line
from hardgate.client import Approval, Client, Receipt
from hardgate.client.errors import ReplyLost
from hardgate.digits import brief
from hardgate_envelopes.units import show_duration


def define_approvals(parser: ArgumentParser) -> None:
    remote.define(parser, _approvals)


def define_approve(parser: ArgumentParser) -> None:
    _add_request(parser)
    remote.define(parser, lambda lab, args: report(_answer(lab.approve, args), args.json))


def define_deny(parser: ArgumentParser) -> None:
    _add_request(parser)
    remote.define(parser, _deny)


def _add_request(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the request's, from `hardgate approvals`")
    parser.add_argument("--reason", default="", metavar="TEXT", help="why, for the ledger")


def _approvals(lab: Client, args: Namespace) -> Exit:
    waiting = lab.approvals()
    if args.json:
        say_json({"approvals": [one.to_json() for one in waiting]})
    elif not waiting:
        say("nothing waits for approval")
    else:
        for one in waiting:
            for line in _packet(one):
                say(line)
    return Exit.DONE


def _packet(one: Approval) -> Iterator[str]:
    """What the interlock knows comes first. What the agent claims comes last, in quotes."""
    yield f"request {one.id}: {payload(one.target, one.values)}"
    yield f"  asked by {one.by} (command {one.command}), under {one.rule}"
    yield f"  expires in {show_duration(ceil(one.expires_in_seconds))}"
    yield from (f"  now: {brief(reading)}" for reading in one.readings)
    yield from (f"  {budget_line(budget)}" for budget in one.budgets)
    yield from (f"  recent: {recent_line(command)}" for command in one.recent)
    said = quotations(
        reason=one.reason, objective=one.objective, model=one.model, harness=one.harness
    )
    yield from (f"  the agent's {line}" for line in said)


def _answer(send: Callable[..., Receipt], args: Namespace) -> Receipt:
    try:
        return send(args.id, reason=args.reason)
    except ReplyLost as error:
        advice = "if `hardgate approvals` no longer lists it, look up the command's receipt"
        raise CommandError(f"{error}: {advice}", Exit.UNKNOWN) from None


def _deny(lab: Client, args: Namespace) -> Exit:
    receipt = _answer(lab.deny, args)
    if receipt.decision != "refused":
        return report(receipt, args.json)
    if args.json:
        say_json(receipt.to_json())
    else:
        say(f"denied: {payload(receipt.target, receipt.values)} (id {receipt.id} of {receipt.by})")
    return Exit.DONE
