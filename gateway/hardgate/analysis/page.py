"""A rehearsal's report as one HTML file, with no scripts and nothing to fetch, and its parts."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from hardgate.analysis import text
from hardgate.analysis.plot import plot
from hardgate.analysis.report import Report, Run
from hardgate.analysis.text import amount, clock

MAX_ROWS = 500
HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1b1b1b; background: #fff;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem } h3 { font-size: 1rem; margin: 1.2rem 0 .2rem }
.passed, .failed { padding: .7rem 1rem; border-left: 6px solid; font-weight: 600 }
.passed { background: #e8f4ea; border-color: #1b6e32 }
.failed { background: #fbeae8; border-color: #b3261e }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .25rem .8rem .25rem 0;
  border-bottom: 1px solid #ddd; overflow-wrap: break-word }
svg { width: 100%; break-inside: avoid }
</style>"""
_KEY = (
    "Dashed lines are limits, triangles are commands to the device, and a solid red line is the "
    "failure. In the grey part the procedure has ended, and the devices are still watched. "
    "A 'requires' limit binds only at the moment of a command."
)


def page(report: Report) -> str:
    return "\n".join([HEAD, *_body(report), "</html>\n"])


def _body(report: Report) -> Iterator[str]:
    title = f"Rehearsal of {report.procedure} on {report.site}"
    yield tag("title", title)
    yield tag("h1", title)
    yield f'<p class="{"passed" if report.passed else "failed"}">{escape(text.verdict(report))}</p>'
    yield table((), [*text.overview(report), ("digest", report.digest)])
    failed = text.first_failure(report)
    yield listing("First failure", text.failure(failed) if failed else [])
    yield listing("Not checked", text.not_checked(report))
    if report.approaches:
        yield tag("h2", "Closest to each limit, of all runs")
        yield table(
            ("Rule", "Limit", "Closest", "At", "Room"),
            [
                (one.rule, one.text, amount(one.value, one.unit), clock(one.time), text.room(one))
                for one in report.approaches
            ],
        )
    for run in (report.first_failure, report.nominal):
        if run:
            yield from _run(run)


def _run(run: Run) -> Iterator[str]:
    yield tag("h2", f"Run: {run.label}, which {'held' if run.held else 'did not hold'}")
    if traces := [trace for trace in run.traces if trace.samples]:
        yield tag("p", _KEY)
    for trace in traces:
        yield tag("h3", trace.point + f" ({trace.unit})" * bool(trace.unit))
        yield plot(trace, run)
    yield listing(
        "Budgets", [f"{text.budget(one)}: {text.spent(one)}" for one in run.budgets], "h3"
    )
    yield listing("Alarms", [f"{clock(a.time)} {a.rule}: {a.detail}" for a in run.alarms], "h3")
    if run.decisions:
        yield tag("h3", "Commands")
        yield table(
            ("At", "Place", "Step", "Decision", "Outcome"),
            [
                (
                    clock(one.time),
                    one.place,
                    one.step,
                    one.decision,
                    "; ".join(refusal.message for refusal in one.refusals) or one.outcome,
                )
                for one in run.decisions
            ],
        )


def tag(name: str, content: str) -> str:
    return f"<{name}>{escape(content)}</{name}>"


def listing(title: str, items: Iterable[str], heading: str = "h2") -> str:
    listed = "".join(tag("li", item) for item in items)
    return listed and f"{tag(heading, title)}<ul>{listed}</ul>"


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["".join(tag("th", head) for head in heads)]
    lines += ("".join(tag("td", cell) for cell in row) for row in rows[:MAX_ROWS])
    whole = f"<table>{''.join(f'<tr>{line}</tr>' for line in lines if line)}</table>"
    more = len(rows) - MAX_ROWS
    return whole + tag("p", f"The JSON report has {more} more.") * (more > 0)
