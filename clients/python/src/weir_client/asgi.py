"""Middleware for ASGI applications on asyncio, such as those of FastAPI, Starlette and Django."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, Unpack
from urllib.parse import quote

from ._async import AsyncClient, AsyncHold
from ._middleware import Guard, Headers, Outcome, Question, Recorder, merge
from ._protocol import Attributes, UnavailableError, WeirError
from ._settings import DEFAULT_URL, Options

# ASGI's own types, as Starlette declares them.
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class WeirMiddleware:
    """Has Weir judge each request and WebSocket. The application finds an admitted one's AsyncHold in scope["weir"].

    attributes supplies the application's own, such as user or plan, and may be async.
    skip lets a request pass with no check.
    """

    def __init__(
        self,
        app: App,
        url: str = DEFAULT_URL,
        *,
        attributes: Callable[[Scope], Attributes | Awaitable[Attributes]] = lambda _: {},
        skip: Callable[[Scope], bool] = lambda _: False,
        **options: Unpack[Options],
    ) -> None:
        self._app = app
        self._attributes = attributes
        self._skip = skip
        self._client = AsyncClient(url, **options)
        self._guard = Guard(self._client._settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket") or self._skip(scope):
            return await self._app(scope, receive, send)
        inbox = _Inbox(receive)
        outcome = await self._judge(scope, inbox)
        if outcome.answer is None:
            return await _refuse(scope, send, outcome)
        # Django takes the name with an underscore for the same header.
        scope["headers"] = [line for line in scope["headers"] if line[0].replace(b"_", b"-") != b"weir-degraded"]
        if outcome.degraded:
            scope["headers"] += _encode([("weir-degraded", outcome.degraded)])
        hold = scope["weir"] = AsyncHold(self._client, outcome.answer)
        await _Exchange(hold, Recorder(self._guard.needs), outcome.headers, inbox, send).serve(self._app, scope)

    async def _judge(self, scope: Scope, inbox: "_Inbox") -> Outcome:
        def header(name: str) -> list[str]:
            wanted = name.encode()
            return [value.decode("latin-1") for key, value in scope["headers"] if key.lower() == wanted]

        attributes = self._attributes(scope)
        method = scope.get("method", "GET")
        length = header("content-length")
        may_stream = bool(header("transfer-encoding")) or method not in ("GET", "HEAD", "OPTIONS")  # HTTP/2 has no sign
        question = Question(
            self._guard,
            await attributes if inspect.isawaitable(attributes) else attributes,
            method=method,
            path=(scope.get("raw_path") or b"").decode("latin-1").partition("?")[0] or quote(scope["path"]),
            query=scope.get("query_string", b"").decode("latin-1"),
            peer=(scope.get("client") or [""])[0],
            header=header,
            has_body=length != ["0"] if length else may_stream,
        )
        try:
            while not question.is_answered_by(reply := await self._client._transport.check(question.text())):
                if question.lacks_body(reply):
                    question.body = await inbox.peek(self._guard.needs["max_body_bytes"])
            return self._guard.outcome_of(reply)
        except (WeirError, UnavailableError) as error:
            return self._guard.outcome_of_failure(error)


class _Inbox:
    """A request's messages, of which some have been read ahead of the application."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._ahead: deque[Message] = deque()

    async def receive(self) -> Message:
        return self._ahead.popleft() if self._ahead else await self._receive()

    async def peek(self, limit: int) -> bytes:
        """Returns the body, or more than limit bytes of it."""
        body = bytearray()
        while len(body) <= limit and (not self._ahead or self._ahead[-1].get("more_body")):
            self._ahead.append(await self._receive())
            body += self._ahead[-1].get("body", b"")
        return bytes(body)


class _Exchange:
    """Serves an admitted request, and settles it by its response or when its client leaves."""

    def __init__(self, hold: AsyncHold, recorder: Recorder, headers: Headers, inbox: _Inbox, send: Send) -> None:
        self._hold = hold
        self._recorder = recorder
        self._headers = headers
        self._inbox = inbox
        self._send = send

    async def serve(self, app: App, scope: Scope) -> None:
        if not self._hold.answer.ticket:
            await self._hold._sit_out_delay()
            return await app(scope, self._inbox.receive, self._pass_on)
        messages: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)
        watcher = asyncio.create_task(self._watch_for_hang_up(messages))
        try:
            await self._hold._sit_out_delay()
            await app(scope, messages.get, self._pass_on)
        except Exception:
            self._recorder.fail()
            raise
        finally:
            watcher.cancel()
            await self._settle()

    async def _watch_for_hang_up(self, messages: asyncio.Queue[Message]) -> None:
        # A server tells of a hang-up only to whoever receives, which the application may never do.
        while not (message := await self._inbox.receive())["type"].endswith(".disconnect"):
            await messages.put(message)
        await self._settle()
        while True:
            await messages.put(message)

    async def _pass_on(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            own = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in message.get("headers", ())]
            self._recorder.begin(message["status"], own)
            message = {**message, "headers": _encode(merge(own, self._headers))}
        elif message["type"] == "websocket.accept":
            self._recorder.begin(101, ())
        elif message["type"] == "http.response.body" and self._hold.answer.ticket:
            if self._recorder.write(message.get("body", b"")) or not message.get("more_body"):
                await self._settle()
        await self._send(message)

    async def _settle(self) -> None:
        await self._hold.settle(response=self._recorder.response())


async def _refuse(scope: Scope, send: Send, outcome: Outcome) -> None:
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    if scope["type"] == "websocket" and kind not in (scope.get("extensions") or ()):
        return await send({"type": "websocket.close"})  # which the server turns into 403
    await send({"type": f"{kind}.start", "status": outcome.status, "headers": _encode(outcome.headers)})
    await send({"type": f"{kind}.body", "body": outcome.body})


def _encode(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers]
