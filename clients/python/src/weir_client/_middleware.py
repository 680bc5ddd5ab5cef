"""What both kinds of middleware do, with no IO."""

import base64
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus

from ._protocol import Answer, Attributes, Needs, Reply, UnavailableError, WeirError, answer_of, encode_check
from ._settings import Settings

_MAX_SENDS = 4  # of one check: for the needs, for the body, and through a reload
_MAX_RESPONSE_BYTES = 4 * 1024 * 1024  # that Weir reads
_CLIENT_CLOSED = 499

Headers = list[tuple[str, str]]


@dataclass
class Outcome:
    """What is to become of a request. If it has no answer, it gets the status and the body."""

    headers: Headers
    answer: Answer | None = None
    status: int = 0
    body: bytes = b""

    @property
    def degraded(self) -> str | None:
        """The Weir-Degraded header for the application, which must never see one that the client sent."""
        return dict(self.headers).get("Weir-Degraded")


class Guard:
    """One middleware's settings, and what the policy was last known to need."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # No server has this version, so the first check is answered with the true needs.
        self.needs = Needs(
            version="none", headers=[], query=False, max_body_bytes=0, response_headers=[], response_body=[]
        )

    def outcome_of(self, reply: Reply) -> Outcome:
        finished = reply.get("response", {})
        headers = [(name, value.encode().decode("latin-1")) for name, value in finished.get("headers", {}).items()]
        if "status" not in finished:
            return Outcome(headers, answer_of(reply))
        body = finished.get("body", "").encode() or base64.b64decode(finished.get("body_base64", ""))
        return _refusal(finished["status"], headers, body)

    def outcome_of_failure(self, error: WeirError | UnavailableError) -> Outcome:
        status = HTTPStatus.SERVICE_UNAVAILABLE
        if isinstance(error, WeirError):
            self.settings.report(error)
            status = HTTPStatus.BAD_REQUEST if error.is_bad_input else status
        elif answer := self.settings.unjudged(error):
            return Outcome([], answer)
        problem = {"title": status.phrase, "status": status.value, "detail": "the rate limit could not be checked"}
        headers = [("Content-Type", "application/problem+json"), ("Cache-Control", "no-store")]
        return _refusal(status.value, headers, json.dumps(problem, separators=(",", ":")).encode() + b"\n")


def _refusal(status: int, headers: Headers, body: bytes) -> Outcome:
    return Outcome([*headers, ("Content-Length", str(len(body)))], status=status, body=body)


@dataclass
class Question:
    """A request that is being judged. It is sent again whenever Weir asks for more of it."""

    guard: Guard
    attributes: Attributes
    method: str
    path: str
    query: str
    peer: str
    header: Callable[[str], list[str]]
    has_body: bool
    body: bytes | None = None
    sends: int = 0

    def text(self) -> str:
        needs = self.guard.needs
        request: dict[str, object] = {
            "method": self.method,
            "url": f"{self.path}?{self.query}" if needs["query"] and self.query else self.path,
            "peer": self.peer,
            "headers": {name: lines for name in needs["headers"] if (lines := self.header(name))},
        }
        content = ""
        if self.body is not None and len(self.body) <= needs["max_body_bytes"]:
            request["body_base64"] = content = base64.b64encode(self.body).decode()
        elif self.has_body:
            request["body_size"] = -1 if self.body is None else len(self.body)
        self.sends += 1
        return encode_check(
            {"attributes": dict(self.attributes), "request": request, "needs": needs["version"]}, len(content)
        )

    def is_answered_by(self, reply: Reply) -> bool:
        self.guard.needs = reply.get("needs", self.guard.needs)
        return reply.get("status") != HTTPStatus.CONFLICT or self.sends == _MAX_SENDS

    def lacks_body(self, reply: Reply) -> bool:
        return "needs_body" in reply and self.body is None


class Recorder:
    """Keeps what the policy needs of a response."""

    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._status = _CLIENT_CLOSED
        self._headers: dict[str, list[str]] = {}
        self._body: bytearray | None = None
        self._left: int | None = None

    def begin(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self._status, self._headers = status, {}
        self._body = bytearray() if self._needs["response_body"] else None
        for name, value in headers:
            if name.lower() in self._needs["response_headers"]:
                self._headers.setdefault(name, []).append(value)
            if name.lower() == "content-length" and value.isdecimal():
                self._left = int(value)

    def fail(self) -> None:
        """Notes that the application has raised an exception."""
        if self._status == _CLIENT_CLOSED:
            self._status = HTTPStatus.INTERNAL_SERVER_ERROR.value

    def write(self, chunk: bytes) -> bool:
        """Returns whether the chunk completes the response. Settle before sending that one,
        or the client's next request could find its slot still taken."""
        if self._body is not None:
            self._body += chunk
            if len(self._body) > _MAX_RESPONSE_BYTES:
                self._body = None
        if self._left is not None:
            self._left -= len(chunk)
        return self._left is not None and self._left <= 0

    def response(self) -> dict[str, object]:
        body = None if self._body is None else base64.b64encode(self._body).decode()
        return {"status": self._status, "headers": self._headers, "body_base64": body}


def merge(own: Iterable[tuple[str, str]], limits: Headers) -> Headers:
    """Returns the application's own headers, and those of Weir's that it has not set."""
    merged = list(own)
    names = {name.lower() for name, _ in merged}
    return merged + [header for header in limits if header[0].lower() not in names]
