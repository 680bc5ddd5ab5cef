"""The client for asyncio."""

import asyncio
import math
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from ._async_transport import Transport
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


class AsyncClient:
    """Client for asyncio. It never blocks the event loop, and serves one loop at a time."""

    def __init__(self, url: str = DEFAULT_URL, **options: Unpack[Options]) -> None:
        self._settings = Settings(url, options)
        self._latest: Transport | None = None

    async def check(
        self, attributes: Attributes, *, rules: Sequence[str] = (), peek: bool = False, force: bool = False
    ) -> Answer:
        """Asks whether a request may go ahead right now, and charges it if so. For a concurrent limit, use hold."""
        return await self._ask(check_of(attributes, rules, 0, peek, force))

    async def wait(self, attributes: Attributes, *, rules: Sequence[str] = (), max_wait: float = math.inf) -> Answer:
        """Waits until a request may go ahead. It is refused only if no wait will help, or after max_wait."""
        async with await self.hold(attributes, rules=rules, max_wait=max_wait) as hold:
            return hold.answer

    async def hold(self, attributes: Attributes, *, rules: Sequence[str] = (), max_wait: float = 0) -> "AsyncHold":
        """Charges an estimate or takes a slot, until the hold is settled. It waits for its turn for up to max_wait."""
        end = time.monotonic() + max_wait
        while True:
            answer = await self._ask(check_of(attributes, rules, end - time.monotonic()))
            pause = pause_before_retry(answer, end - time.monotonic())
            if pause is None:
                return await AsyncHold(self, answer)._sit_out_delay()
            await asyncio.sleep(pause)

    def close(self) -> None:
        """Closes the idle connections."""
        if self._latest:
            self._latest.close()

    @property
    def _transport(self) -> Transport:
        transport = self._latest
        if transport is None or transport.loop is not asyncio.get_running_loop():
            transport = self._latest = Transport(self._settings)
        return transport

    async def _ask(self, check: str) -> Answer:
        try:
            return answer_of(await self._transport.check(check))
        except UnavailableError as error:
            return self._settings.unjudged(error)

    async def _call_on_ticket(self, path: str, body: Mapping[str, object]) -> None:
        try:
            await self._transport.post(path, encode(body))
        except (WeirError, UnavailableError) as error:
            self._settings.report(error)
            if isinstance(error, WeirError) and error.is_bad_input and len(body) > 1:
                await self._call_on_ticket(path, {"ticket": body["ticket"]})  # the slots are still to be freed


class AsyncHold:
    """Hold for asyncio."""

    def __init__(self, client: AsyncClient, answer: Answer) -> None:
        self.answer = answer
        self.allowed = answer.allowed
        self._client = client
        self._reported: dict[str, object] = {}
        self._settling: asyncio.Task[None] | None = None
        if answer.ticket:
            self._renewal = asyncio.create_task(_keep_renewing(weakref.ref(self), client, answer.ticket))

    def report(self, attributes: Attributes) -> None:
        """Notes attributes, such as the true cost, for whoever settles."""
        self._reported.update(attributes)

    async def settle(
        self, attributes: Attributes | None = None, *, response: Mapping[str, object] | None = None
    ) -> None:
        """Frees any slots, and corrects the charge by the attributes. The first call counts, even if cancelled."""
        if self.answer.ticket and not self._settling:
            self._renewal.cancel()
            self.report(attributes or {})
            body = {"ticket": self.answer.ticket, "attributes": self._reported, "response": response}
            self._settling = asyncio.create_task(self._client._call_on_ticket("/v1/settle", body))
        if self._settling:
            await asyncio.shield(self._settling)

    def __bool__(self) -> bool:
        return self.allowed

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.settle()

    async def _sit_out_delay(self) -> Self:
        try:
            if self.answer.delay:
                await asyncio.sleep(self.answer.delay)
        except BaseException:
            await self.settle()
            raise
        return self


async def _keep_renewing(hold: weakref.ref[AsyncHold], client: AsyncClient, ticket: str) -> None:
    await asyncio.sleep(RENEW_EVERY)
    while hold() is not None:
        await client._call_on_ticket("/v1/renew", {"ticket": ticket})
        await asyncio.sleep(RENEW_EVERY)
