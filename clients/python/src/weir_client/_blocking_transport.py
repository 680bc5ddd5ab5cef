"""Calls the decision API from threads. No call that Weir may have acted on is ever sent twice."""

import contextlib
import http.client
import os
import selectors
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(eq=False)
class _Waiter:
    text: str
    deadline: float
    queued: bool = True
    outcome: Reply | Exception | None = None


class Transport:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._start_afresh()
        _transports.add(self)

    def _start_afresh(self) -> None:
        self._idle: list[http.client.HTTPConnection] = []
        self._changed = threading.Condition()
        self._queue: deque[_Waiter] = deque()
        self._in_flight = 0
        self._overdue: set[http.client.HTTPConnection] = set()

    def check(self, text: str) -> Reply:
        """Sends a check. If too many calls are in flight, those that wait share the next."""
        waiter = _Waiter(text, time.monotonic() + self._settings.timeout)
        while batch := self._await_turn(waiter):
            try:
                self._run(batch)
            finally:
                with self._changed:
                    self._in_flight -= 1
                    self._changed.notify_all()
        if isinstance(waiter.outcome, Exception):
            raise waiter.outcome
        if waiter.outcome is None:
            raise self._settings.unavailable(TimeoutError())
        return waiter.outcome

    def _await_turn(self, waiter: _Waiter) -> list[_Waiter]:
        """Returns a batch for this thread to send, or none once the waiter has its outcome or is out of time."""

        def may_send() -> bool:
            return waiter.queued and self._in_flight < max(1, MAX_BATCHES_IN_FLIGHT - len(self._overdue))

        with self._changed:
            if waiter.queued and waiter not in self._queue:
                self._queue.append(waiter)
            self._changed.wait_for(lambda: waiter.outcome is not None or may_send(), waiter.deadline - time.monotonic())
            if not may_send() or time.monotonic() >= waiter.deadline:
                if waiter.queued:
                    self._queue.remove(waiter)
                return []
            self._in_flight += 1
            batch = take_batch(self._queue)
            for taken in batch:
                taken.queued = False
            return batch

    def _run(self, batch: list[_Waiter]) -> None:
        outcomes: Sequence[Reply | Exception]
        try:
            if len(self._overdue) >= MAX_BATCHES_IN_FLIGHT:
                raise self._settings.unavailable(TimeoutError())
            reply = self.post(BATCH_PATH, encode_batch(batch), min(waiter.deadline for waiter in batch))
            outcomes = answers_in(reply, len(batch))
        except (WeirError, UnavailableError) as error:
            if isinstance(error, WeirError) and error.is_bad_input and len(batch) > 1:
                for waiter in batch:  # None was judged. One check has spoilt the batch, and is to fail alone.
                    self._run([waiter])
                return
            outcomes = [error for _ in batch]
        for i, waiter in enumerate(batch):
            waiter.outcome = outcomes[i]

    def post(self, path: str, body: str, deadline: float | None = None) -> Reply:
        settings = self._settings
        end = deadline or time.monotonic() + settings.timeout
        connection = self._connection()
        try:
            connection.timeout = _left(end)
            if connection.sock:
                connection.sock.settimeout(connection.timeout)
            connection.request("POST", settings.prefix + path, body.encode(), settings.headers)
            if path == BATCH_PATH and not _is_readable(connection.sock, _left(end)):
                self._overdue.add(connection)
                threading.Thread(target=self._take_late_answers, args=(connection,), daemon=True).start()
                raise settings.unavailable(TimeoutError())
            connection.sock.settimeout(_left(end))
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as cause:
            connection.close()
            raise settings.unavailable(cause) from cause
        self._idle.append(connection)
        return parse(response.status, data)

    def _take_late_answers(self, connection: http.client.HTTPConnection) -> None:
        answers: Sequence[Reply] = ()
        # The timeout has been reported.
        with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException, WeirError):
            connection.sock.settimeout(LISTEN_ON)
            response = connection.getresponse()
            answers = parse(response.status, response.read()).get("answers", ())
        self._overdue.remove(connection)
        for ticket in [answer["ticket"] for answer in answers if "ticket" in answer]:
            try:
                self.post("/v1/settle", encode({"ticket": ticket}))
            except (WeirError, UnavailableError) as error:
                self._settings.report(error)

    def _connection(self) -> http.client.HTTPConnection:
        try:
            connection = self._idle.pop()
        except IndexError:
            host, port, tls = self._settings.host, self._settings.port, self._settings.tls
            return (
                http.client.HTTPSConnection(host, port, context=tls) if tls else http.client.HTTPConnection(host, port)
            )
        if connection.sock and _is_readable(connection.sock, 0):
            connection.close()  # as Weir has; its next request connects again
        return connection

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()


def _is_readable(sock: socket.socket, within: float) -> bool:
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:  # neither opens a file
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(within))


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.001)


_transports: weakref.WeakSet[Transport] = weakref.WeakSet()


def _after_fork() -> None:
    # A child must not read its parent's replies, or wait for a lock that one of the parent's threads held.
    for transport in _transports:
        transport.close()
        transport._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
