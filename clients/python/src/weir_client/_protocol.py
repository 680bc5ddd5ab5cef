"""The JSON of the decision API, with no IO. docs/openapi.yaml has the whole of it."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypedDict, TypeVar

# What a policy matches, keys and costs on. Only llm.usage may be a mapping.
Attributes = Mapping[str, object]

RENEW_EVERY = 10.0
MAX_BATCHES_IN_FLIGHT = 16
# A batch that has timed out is listened to for this much longer, since its answer may bring slots to free.
# It counts as in flight meanwhile. Once all are overdue, other batches fail unsent, one after another.
LISTEN_ON = 10.0
BATCH_PATH = "/v1/batch"
_MAX_BATCH_CHECKS = 100
_MAX_BATCH_BYTES = 512 * 1024
_MAX_CHECK_BYTES = 64 * 1024  # Weir's own limit, which leaves out a request's body
_LONGEST_DELAY = 24 * 60 * 60.0
_LONGEST_POLL = 0.5  # a slot may be freed, or a charge refunded, long before retry_after
_NOT_WEIR = "that is not the decision API; check the url"


class WeirError(Exception):
    """A call was rejected, such as with 400 for a check that lacks its key. Nothing was charged."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(f"Weir: {detail} ({status})")
        self.status = status

    @property
    def is_bad_input(self) -> bool:
        return self.status in (400, 413)


class UnavailableError(Exception):
    """Weir could not be reached, or did not answer in time."""


class Standing(TypedDict):
    """Where a caller stands under one rule."""

    rule: str
    limit: int
    used: int
    remaining: int
    reset_after_ms: int


class Needs(TypedDict):
    version: str
    headers: list[str]
    query: bool
    max_body_bytes: int
    response_headers: list[str]
    response_body: list[str]


class Finished(TypedDict, total=False):
    headers: dict[str, str]
    status: int
    body: str
    body_base64: str


class Reply(TypedDict, total=False):
    """The answer to a call, or to one check of a batch. A problem has a status and a detail."""

    allowed: bool
    refused_by: str
    retry_after_ms: int
    never: Literal["blocked", "cost_too_high"]
    delay_ms: int
    limits: list[Standing]
    degraded: list[str]
    ticket: str
    status: int
    detail: str
    response: Finished
    needs: Needs
    needs_body: bool
    answers: list["Reply"]


@dataclass(slots=True)
class Answer:
    """Weir's answer to a check. Times are in seconds."""

    allowed: bool
    refused_by: str | None = None
    retry_after: float = 0.0
    """The shortest wait after which the same check passes."""
    never: Literal["blocked", "cost_too_high"] | None = None
    """Set if no wait will help."""
    delay: float = 0.0
    limits: Sequence[Standing] = ()
    degraded: Sequence[str] = ()
    ticket: str | None = None
    unjudged: bool = False
    """Weir was unavailable, so when_unavailable decided."""

    def __bool__(self) -> bool:
        return self.allowed


def answer_of(reply: Reply) -> Answer:
    if "allowed" not in reply:
        raise WeirError(reply["status"], reply["detail"])
    return Answer(
        reply["allowed"],
        reply.get("refused_by"),
        reply.get("retry_after_ms", 0) / 1000,
        reply.get("never"),
        reply["delay_ms"] / 1000,
        reply["limits"],
        reply.get("degraded", ()),
        reply.get("ticket"),
    )


def _text_of(value: object) -> str:
    """Returns what is sent for a value that JSON lacks, such as a UUID."""
    if isinstance(value, bytes):
        return value.decode()
    text = str(value)
    if text == object.__repr__(value):  # its address would give each request a budget of its own
        raise TypeError(f"a {type(value).__name__} has no text; give its id")
    return text


_encoder = json.JSONEncoder(separators=(",", ":"), default=_text_of, allow_nan=False)


def encode(body: Mapping[str, object]) -> str:
    try:
        return _encoder.encode(body)
    except (TypeError, ValueError) as error:
        raise WeirError(400, f"an attribute cannot be sent: {error}") from None


def encode_check(check: Mapping[str, object], body_size: int = 0) -> str:
    """body_size is that of a request's body within the check."""
    text = encode(check)
    if len(text) - body_size > _MAX_CHECK_BYTES:
        raise WeirError(413, f"the check is over {_MAX_CHECK_BYTES} bytes")
    return text


def check_of(
    attributes: Attributes, rules: Sequence[str], max_wait: float, peek: bool = False, force: bool = False
) -> str:
    check: dict[str, object] = {
        "attributes": dict(attributes),
        "max_wait_ms": int(min(max(max_wait, 0), _LONGEST_DELAY) * 1000),
    }
    if rules or peek or force:
        check.update(rules=rules, peek=peek, force=force)
    return encode_check(check)


def pause_before_retry(answer: Answer, left: float) -> float | None:
    """Returns how long to sleep before asking again, with left seconds to go, or None if the answer stands."""
    return None if answer.allowed or answer.never or left <= 0 else min(answer.retry_after, _LONGEST_POLL, left)


def parse(status: int, body: bytes) -> Reply:
    try:
        reply: Reply = json.loads(body)
        detail = reply.get("detail", _NOT_WEIR)
    except (ValueError, AttributeError):
        raise WeirError(status, _NOT_WEIR) from None
    if status != 200:
        raise WeirError(status, detail)
    return reply


class _Queued(Protocol):
    @property
    def text(self) -> str: ...


_Q = TypeVar("_Q", bound=_Queued)


def take_batch(queue: deque[_Q]) -> list[_Q]:
    """Removes as many checks as go in one batch from the front of a queue, which is not empty."""
    batch = [queue.popleft()]
    size = len(batch[0].text)
    while queue and len(batch) < _MAX_BATCH_CHECKS and size + len(queue[0].text) <= _MAX_BATCH_BYTES:
        batch.append(queue.popleft())
        size += len(batch[-1].text)
    return batch


def encode_batch(batch: Sequence[_Queued]) -> str:
    return '{"checks":[' + ",".join([check.text for check in batch]) + "]}"


def answers_in(reply: Reply, count: int) -> list[Reply]:
    if len(reply.get("answers", ())) != count:
        raise WeirError(502, _NOT_WEIR)
    return reply["answers"]
