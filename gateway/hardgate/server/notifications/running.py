"""The tasks: for each channel a reader and its senders, and one that watches the status."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from hardgate.logs import log
from hardgate.server.connection import Unanswered, Undelivered
from hardgate.server.lookout import Lookout
from hardgate.server.notifications.courier import deliver
from hardgate.server.notifications.following import follow
from hardgate.server.notifications.notices import Kind, Notice
from hardgate.server.notifications.outbox import Group, Outbox, Tray
from hardgate.server.notifications.vigil import Vigil
from hardgate.server.notifications.wording import Message, compose, waiting
from hardgate.server.reporter import Reporter
from hardgate.site.settings import Settings
from hardgate_proto.v1 import hardgate_pb2 as pb

POLL = 2.0
#: Records with nothing to tell, after which the cursor is moved so that a restart reads little.
STRIDE = 5000


async def notify_people(settings: Settings, lookout: Lookout, reporter: Reporter) -> None:
    """Runs until it is cancelled."""

    def show_health() -> None:
        reporter.health("notifications", *_health(posts))

    posts = [Post(name, settings, lookout, reporter, show_health) for name in settings.notify]
    show_health()
    async with asyncio.TaskGroup() as tasks:
        for post in posts:
            tasks.create_task(post.run())
        await _keep_vigil(posts, lookout)


class Post:
    """One channel. It shares nothing with another, so a dead one delays no other."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        lookout: Lookout,
        reporter: Reporter,
        changed: Callable[[], None],
    ) -> None:
        self.name, self._site, self._channel = name, settings.name, settings.notify[name]
        self._lookout, self._reporter, self._changed = lookout, reporter, changed
        self._outbox = Outbox()
        self._news = {tray: asyncio.Event() for tray in self._outbox.trays}
        #: What the check at the start found, until an attempt knows better. None: nothing yet.
        self.found: str | None = None
        self._reported = 0

    @property
    def fault(self) -> str:
        return self._outbox.fault or self.found or ""

    def add(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            self._outbox.add(time.monotonic(), notice)
        if notices:
            self._wake()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._check())
            for tray in self._outbox.trays:
                tasks.create_task(self._send(tray))
            async for notices, read_to in follow(self.name, self._lookout, self._reporter):
                self.add(notices)
                self._outbox.read_to = read_to
                if (through := self._outbox.through) >= self._reported + STRIDE:
                    self._report(pb.Delivery(channel=self.name, delivered=True, through=through))
                self._reported = min(self._reported, through)  # lower in a new ledger

    async def _check(self) -> None:
        # Most starts have a restart to tell of, which checks the channel too and is as quick.
        await asyncio.sleep(POLL)
        if self.found is None and not any(tray.topics for tray in self._outbox.trays):
            found = await deliver(self._channel, None)
            if self.found is None:
                self.found = found
                if found:
                    log("error", "channel_unusable", channel=self.name, detail=found)
                self._changed()

    async def _send(self, tray: Tray) -> None:
        while True:
            self._news[tray].clear()
            if groups := tray.take(time.monotonic()):
                await self._attempt(tray, await self._compose(groups))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(min(tray.due_at() - time.monotonic(), 3600)):
                    await self._news[tray].wait()

    async def _compose(self, groups: Sequence[Group]) -> Message:
        more = []
        if any(group.first.kind is Kind.APPROVAL for group in groups):
            try:
                reply = await self._lookout.ask("ListApprovals", None, pb.ListApprovalsResponse)
                more = [waiting(reply.approvals, time.time())]
            except (Undelivered, Unanswered):
                more = ["The interlock did not say when it expires."]
        return compose(self._site, groups, more)

    async def _attempt(self, tray: Tray, message: Message) -> None:
        fault = await deliver(self._channel, message)
        self._outbox.settle(time.monotonic(), tray, fault)
        self.found = ""
        self._report(
            pb.Delivery(
                channel=self.name,
                delivered=not fault,
                detail=fault,
                subject=message.title,
                through=0 if fault else self._outbox.through,
                test=tray is self._outbox.tests,
            )
        )
        if fault and not self._reported and (through := self._outbox.through):
            # A channel with no cursor yet would begin anew at the interlock's next start.
            self._report(pb.Delivery(channel=self.name, delivered=True, through=through))
        if fault:
            log("warning", "not_notified", channel=self.name, subject=message.title, detail=fault)
        else:
            log("info", "notified", channel=self.name, subject=message.title)
        self._changed()
        self._wake()

    def _report(self, delivery: pb.Delivery) -> None:
        self._reported = max(self._reported, delivery.through)
        self._reporter.delivery(delivery)

    def _wake(self) -> None:
        for news in self._news.values():
            news.set()


def _health(posts: Sequence[Post]) -> tuple[str, str]:
    if faults := [f"{post.name}: {post.fault}" for post in posts if post.fault]:
        return "red", "; ".join(faults)
    if unchecked := [post.name for post in posts if post.found is None]:
        return "amber", f"still checking {', '.join(unchecked)}"
    return "green", f"no fault in {', '.join(post.name for post in posts)}"


async def _keep_vigil(posts: Sequence[Post], lookout: Lookout) -> None:
    vigil = Vigil()
    while True:
        status: pb.Status | str
        try:
            status = await lookout.ask("GetStatus", None, pb.Status)
            if status.refusals:
                status = status.refusals[0].message
        except (Undelivered, Unanswered) as error:
            status = str(error)
        faults = {post.name: post.fault for post in posts}
        notices = vigil.see(time.monotonic(), time.time(), status, faults)
        for post in posts:
            post.add(notices)
        await asyncio.sleep(POLL)
