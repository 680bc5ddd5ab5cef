"""The client for threads."""

import math
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from ._blocking_transport import Transport
from ._protocol import (
    RENEW_EVERY,
    Answer,
    Attributes,
    UnavailableError,
    WeirError,
    answer_of,
    check_of,
    encode,
    pause_before_retry,
)
from ._settings import DEFAULT_URL, Options, Settings


class Client:
    """A client of Weir's decision API. It is safe for threads, and survives a fork.

    Its methods raise WeirError if Weir answers with an error.
    """

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[Options]) -> None:
        self._settings = Settings(url, options)
        self._transport = Transport(self._settings)

    def check(
        self, attributes: Attributes, *, rules: Sequence[str] = (), peek: bool = False, force: bool = False
    ) -> Answer:
        """Asks whether a request may go ahead right now, and charges it if so. For a concurrent limit, use hold."""
        return self._ask(check_of(attributes, rules, 0, peek, force))

    def wait(self, attributes: Attributes, *, rules: Sequence[str] = (), max_wait: float = math.inf) -> Answer:
        """Waits until a request may go ahead. It is refused only if no wait will help, or after max_wait."""
        with self.hold(attributes, rules=rules, max_wait=max_wait) as hold:
            return hold.answer

    def hold(self, attributes: Attributes, *, rules: Sequence[str] = (), max_wait: float = 0) -> "Hold":
        """Charges an estimate or takes a slot, until the Hold is settled. It waits for its turn for up to max_wait."""
        end = time.monotonic() + max_wait
        while True:
            answer = self._ask(check_of(attributes, rules, end - time.monotonic()))
            pause = pause_before_retry(answer, end - time.monotonic())
            if pause is None:
                return Hold(self, answer)._sit_out_delay()
            time.sleep(pause)

    def close(self) -> None:
        """Closes the idle connections."""
        self._transport.close()

    def _ask(self, check: str) -> Answer:
        try:
            return answer_of(self._transport.check(check))
        except UnavailableError as error:
            return self._settings.unjudged(error)

    def _call_on_ticket(self, path: str, body: Mapping[str, object]) -> None:
        try:
            self._transport.post(path, encode(body))
        except (WeirError, UnavailableError) as error:
            self._settings.report(error)
            if isinstance(error, WeirError) and error.is_bad_input and len(body) > 1:
                self._call_on_ticket(path, {"ticket": body["ticket"]})  # the slots are still to be freed


class Hold:
    """An answer whose charge is settled later: an estimate of a cost, or a concurrency slot.

    It is renewed until it is settled, as at the end of a with block, or is no longer reachable.
    """

    def __init__(self, client: Client, answer: Answer) -> None:
        self.answer = answer
        self.allowed = answer.allowed
        self._client = client
        self._ticket = answer.ticket
        self._reported: dict[str, object] = {}
        if self._ticket:
            ended = threading.Event()
            self._stop_renewing = weakref.finalize(self, ended.set)
            threading.Thread(target=_keep_renewing, args=(client, self._ticket, ended), daemon=True).start()

    def report(self, attributes: Attributes) -> None:
        """Notes attributes, such as the true cost, for whoever settles."""
        self._reported.update(attributes)

    def settle(self, attributes: Attributes | None = None, *, response: Mapping[str, object] | None = None) -> None:
        """Frees any slots, and corrects the charge by the attributes. Only the first call counts."""
        ticket, self._ticket = self._ticket, None
        if ticket:
            self._stop_renewing()
            self.report(attributes or {})
            self._client._call_on_ticket(
                "/v1/settle", {"ticket": ticket, "attributes": self._reported, "response": response}
            )

    def __bool__(self) -> bool:
        return self.allowed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.settle()

    def _sit_out_delay(self) -> Self:
        try:
            if self.answer.delay:
                time.sleep(self.answer.delay)
        except BaseException:
            self.settle()
            raise
        return self


def _keep_renewing(client: Client, ticket: str, ended: threading.Event) -> None:
    while not ended.wait(RENEW_EVERY):
        client._call_on_ticket("/v1/renew", {"ticket": ticket})
