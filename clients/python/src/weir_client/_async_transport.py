"""Calls the decision API from one event loop. No call that Weir may have acted on is ever sent twice."""

import asyncio
from collections import deque
from typing import NamedTuple

from ._protocol import (
    BATCH_PATH,
    LISTEN_ON,
    MAX_BATCHES_IN_FLIGHT,
    Reply,
    UnavailableError,
    WeirError,
    answers_in,
    encode,
    encode_batch,
    parse,
    take_batch,
)
from ._settings import Settings

_LATE_TIMER = 0.02
_MAX_OTHER_CALLS = 64


class _Waiter(NamedTuple):
    text: str
    deadline: float
    reply: asyncio.Future[Reply]


class Transport:
    def __init__(self, settings: Settings) -> None:
        self.loop = asyncio.get_running_loop()
        self._settings = settings
        self._head = "".join(f"{name}: {value}\r\n" for name, value in settings.headers.items())
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._queue: deque[_Waiter] = deque()
        self._batches: set[asyncio.Task[None]] = set()
        self._overdue: set[asyncio.Task[Reply]] = set()
        self._freeing: set[asyncio.Task[None]] = set()
        self._other_calls = asyncio.Semaphore(_MAX_OTHER_CALLS)

    async def check(self, text: str) -> Reply:
        """Sends a check, in one batch with those that are made in the same turn of the event loop."""
        if not self._queue:
            self.loop.call_soon(self._flush)
        waiter = _Waiter(text, self.loop.time() + self._settings.timeout, self.loop.create_future())
        self._queue.append(waiter)
        try:
            return await waiter.reply
        except asyncio.CancelledError:
            if not waiter.reply.cancelled() and not waiter.reply.exception():  # the answer came in the same turn
                self._abandon(waiter.reply.result())
            raise

    def _flush(self, ended: asyncio.Task[None] | None = None) -> None:
        # A batch ends by the deadline of its first check, so none that is queued behind it waits past its own.
        if ended:
            self._batches.remove(ended)
        while self._queue and len(self._batches) < max(1, MAX_BATCHES_IN_FLIGHT - len(self._overdue)):
            task = self.loop.create_task(self._run(take_batch(self._queue)))
            self._batches.add(task)
            task.add_done_callback(self._flush)

    async def _run(self, batch: list[_Waiter]) -> None:
        batch = [waiter for waiter in batch if not waiter.reply.cancelled()]
        if not batch:
            return
        try:
            if len(self._overdue) >= MAX_BATCHES_IN_FLIGHT:
                raise self._settings.unavailable(TimeoutError())
            reply = await self._call(BATCH_PATH, encode_batch(batch), batch[0].deadline)
            for waiter, answer in zip(batch, answers_in(reply, len(batch)), strict=True):
                if waiter.reply.cancelled():
                    self._abandon(answer)
                else:
                    waiter.reply.set_result(answer)
        except (WeirError, UnavailableError) as error:
            if isinstance(error, WeirError) and error.is_bad_input and len(batch) > 1:
                # None was judged. One check has spoilt the batch, and is to fail alone.
                await asyncio.gather(*[self._run([waiter]) for waiter in batch])
            for waiter in batch:
                if not waiter.reply.done():
                    waiter.reply.set_exception(error)

    def _abandon(self, answer: Reply) -> None:
        """Frees the slots of an answer whose caller was cancelled, or has timed out."""
        if "ticket" in answer:
            task = self.loop.create_task(self._free(answer["ticket"]))
            self._freeing.add(task)  # the loop's own reference is weak
            task.add_done_callback(self._freeing.remove)

    async def _free(self, ticket: str) -> None:
        try:
            await self.post("/v1/settle", encode({"ticket": ticket}))
        except (WeirError, UnavailableError) as error:
            self._settings.report(error)

    async def post(self, path: str, body: str) -> Reply:
        deadline = self.loop.time() + self._settings.timeout
        async with self._other_calls:
            return await self._call(path, body, deadline)

    async def _call(self, path: str, body: str, deadline: float) -> Reply:
        # The timeout leaves out a stretch in which the event loop was blocked, since that is not Weir's fault.
        def expire() -> None:
            late = self.loop.time() - deadline
            timeout.reschedule(self.loop.time() + (min(late, self._settings.timeout) if late > _LATE_TIMER else 0))

        timer = self.loop.call_at(deadline, expire)
        exchange = None
        try:
            async with asyncio.timeout(None) as timeout:
                exchange = self.loop.create_task(self._exchange(*await self._connection(), path, body))
                return await asyncio.shield(exchange)
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as cause:
            if exchange and path == BATCH_PATH and isinstance(cause, TimeoutError):
                self._overdue.add(exchange)
                exchange.add_done_callback(self._take_late_answers)
                self.loop.call_later(LISTEN_ON, exchange.cancel)
            elif exchange:
                exchange.cancel()
            raise self._settings.unavailable(cause) from cause
        finally:
            timer.cancel()

    def _take_late_answers(self, exchange: asyncio.Task[Reply]) -> None:
        self._overdue.remove(exchange)
        if not exchange.cancelled() and not exchange.exception():  # the timeout has been reported
            for answer in exchange.result().get("answers", ()):
                self._abandon(answer)

    async def _exchange(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, path: str, body: str
    ) -> Reply:
        try:
            request = (
                f"POST {self._settings.prefix}{path} HTTP/1.1\r\n{self._head}Content-Length: {len(body)}\r\n\r\n{body}"
            )
            writer.write(request.encode())  # the body is ASCII
            status_line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").lower().split("\r\n")
            headers = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
            if headers.get("transfer-encoding") == "chunked":
                data = await _read_chunks(reader)
            else:
                data = await reader.readexactly(int(headers.get("content-length", 0)))
            status = int(status_line[9:12])
        except BaseException:
            writer.transport.abort()
            raise
        if headers.get("connection") == "close":
            writer.close()
        else:
            self._idle.append((reader, writer))
        return parse(status, data)

    async def _connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        while self._idle:
            reader, writer = self._idle.pop()
            if not reader.at_eof() and not writer.is_closing():
                return reader, writer
            writer.close()
        return await asyncio.open_connection(
            self._settings.host, self._settings.port, ssl=self._settings.tls, limit=1 << 20
        )

    def close(self) -> None:
        idle, self._idle = self._idle, []
        if not self.loop.is_closed():  # or else only the garbage collector can close them
            for _, writer in idle:
                writer.close()


async def _read_chunks(reader: asyncio.StreamReader) -> bytes:
    chunks = []
    while True:
        size = int(await reader.readline(), 16)
        chunks.append((await reader.readexactly(size + 2))[:size])
        if size == 0:
            return b"".join(chunks)
