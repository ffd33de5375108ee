"""Checks the token of every call but a stop, and keeps any one name from crowding out the rest."""

import threading
from collections import Counter

from hardgate.interlock.engine import Engine
from hardgate.site.credentials import Credentials
from hardgate_envelopes.authority.credentials import ANONYMOUS, LOOKOUT, Credential, root_of
from hardgate_envelopes.values import Now, Refusal
from hardgate_proto.v1.interlock_pb2 import Question

MAX_AT_ONCE = 48
#: What the gateway may ask for itself.
LOOKING = {"ListDevices", "DescribeDevice", "Read", "GetStatus", "WatchEvents"}
LOOKING |= {"ListApprovals", "ListRuns", "ListBlockers"}
_LOCAL_ONLY = Refusal(
    "local_only",
    "this site hears operators on the interlock's own socket, and not through the gateway",
    allowed="on the site's host, with --site",
    next="Ask there. The gateway has now seen this token, so consider revoking it.",
)


class Door:
    def __init__(self, engine: Engine, credentials: Credentials, *, confined: bool) -> None:
        """If they are `confined`, operators are heard on the local socket alone."""
        self._engine, self._core, self._confined = engine, engine.core, confined
        self._credentials = credentials
        self._refreshing, self._counting = threading.Lock(), threading.Lock()
        self._inside = Counter[str]()

    def refresh(self) -> None:
        """Takes up tokens that were issued or revoked. It looks at the disk."""
        with self._refreshing:
            if self._credentials.refresh():
                with self._engine as now:
                    self._core.credentials(now, self._credentials.all())

    def name(self, now: Now, token: str) -> str:
        """Who is stopping, from memory alone. Call it with the core held."""
        credential = self._credentials.find(token)
        valid = credential and not self._core.admit(now, credential, 0)
        return credential.name if credential and valid else ANONYMOUS

    def enter(self, question: Question, cost: float, *, local: bool) -> Credential | Refusal:
        """Whoever is let in must `leave`."""
        self.refresh()
        method = question.method
        looks = question.own and method in LOOKING
        credential = LOOKOUT if looks else self._credentials.find(question.token)
        with self._engine as now:
            refusal = self._core.admit(now, credential, cost)
            if credential and not refusal:
                refusal = self._let_in(credential, cost, local)
            if refusal:
                self._core.deny(now, credential, method, refusal)
                return refusal
        assert credential
        return credential

    def leave(self, credential: Credential) -> None:
        with self._counting:
            self._inside[root_of(credential.name)] -= 1

    def _let_in(self, credential: Credential, cost: float, local: bool) -> Refusal | None:
        if credential.role == "operator" and self._confined and not local:
            return _LOCAL_ONLY
        with self._counting:
            if cost and self._inside[root_of(credential.name)] >= MAX_AT_ONCE:
                allowed = f"{MAX_AT_ONCE} calls and watches at a time"
                return Refusal("too_many", "too many open calls", "", (), allowed, "End some.")
            self._inside[root_of(credential.name)] += 1
        return None
