"""Middleware for WSGI applications, such as those of Flask and Django."""

import io
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import TYPE_CHECKING, Unpack
from urllib.parse import quote
from wsgiref.types import InputStream, StartResponse, WSGIApplication, WSGIEnvironment

from ._blocking import Client, Hold
from ._middleware import Guard, Headers, Outcome, Question, Recorder, merge
from ._protocol import Attributes, UnavailableError, WeirError
from ._settings import DEFAULT_URL, Options

if TYPE_CHECKING:
    from _typeshed import OptExcInfo, WriteableBuffer


class WeirMiddleware:
    """Has Weir judge each request. The application finds an admitted one's Hold in environ["weir"].

    attributes supplies the application's own, such as user or plan. skip lets a request pass with no check.
    """

    def __init__(
        self,
        app: WSGIApplication,
        url: str = DEFAULT_URL,
        *,
        attributes: Callable[[WSGIEnvironment], Attributes] = lambda _: {},
        skip: Callable[[WSGIEnvironment], bool] = lambda _: False,
        **options: Unpack[Options],
    ) -> None:
        self._app = app
        self._attributes = attributes
        self._skip = skip
        self._client = Client(url, **options)
        self._guard = Guard(self._client._settings)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if self._skip(environ):
            return self._app(environ, start_response)
        outcome = self._judge(environ)
        if outcome.answer is None:
            start_response(f"{outcome.status} {responses.get(outcome.status, 'Refused')}", outcome.headers)
            return [outcome.body]
        environ.pop("HTTP_WEIR_DEGRADED", None)
        if outcome.degraded:
            environ["HTTP_WEIR_DEGRADED"] = outcome.degraded
        hold = environ["weir"] = Hold(self._client, outcome.answer)._sit_out_delay()
        response = _Response(hold, Recorder(self._guard.needs))

        def start(status: str, headers: Headers, exc_info: "OptExcInfo | None" = None, /) -> Callable[[bytes], object]:
            response.recorder.begin(int(status[:3]), headers)
            write = start_response(status, merge(headers, outcome.headers), exc_info)
            return lambda chunk: write(response.note(chunk))

        try:
            response.chunks = self._app(environ, start)
        except BaseException:
            response.recorder.fail()
            response.close()
            raise
        return response if hold.answer.ticket else response.chunks

    def _judge(self, environ: WSGIEnvironment) -> Outcome:
        def header(name: str) -> list[str]:
            key = name.upper().replace("-", "_")
            value = environ.get(key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}")
            return [value] if value else []

        decoded = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        sent = (
            environ.get("RAW_URI") or environ.get("REQUEST_URI") or quote(decoded, "/:@!$&'()*+,;=", "latin-1") or "/"
        )
        question = Question(
            self._guard,
            self._attributes(environ),
            method=environ["REQUEST_METHOD"],
            path=sent.partition("?")[0],
            query=environ.get("QUERY_STRING", ""),
            peer=environ.get("REMOTE_ADDR", ""),
            header=header,
            has_body=_length_of(environ) != 0,
        )
        try:
            while not question.is_answered_by(reply := self._client._transport.check(question.text())):
                if question.lacks_body(reply):
                    question.body = _peek(environ, self._guard.needs["max_body_bytes"])
            return self._guard.outcome_of(reply)
        except (WeirError, UnavailableError) as error:
            return self._guard.outcome_of_failure(error)


class _Response:
    """Passes a response on, and settles its request by it. A server closes it when the client has left, too."""

    def __init__(self, hold: Hold, recorder: Recorder) -> None:
        self.recorder = recorder
        self.chunks: Iterable[bytes] = ()
        self._hold = hold

    def note(self, chunk: bytes) -> bytes:
        if self.recorder.write(chunk):
            self._settle()
        return chunk

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self.chunks:
                yield self.note(chunk)
        except Exception:
            self.recorder.fail()
            raise
        self._settle()

    def close(self) -> None:
        try:
            if hasattr(self.chunks, "close"):
                self.chunks.close()
        finally:
            self._settle()

    def _settle(self) -> None:
        self._hold.settle(response=self.recorder.response())


def _length_of(environ: WSGIEnvironment) -> int | None:
    """Returns the size of the body, or None if it is known only by reading to the end."""
    length = environ.get("CONTENT_LENGTH", "")
    if length.isdecimal():
        return int(length)
    return None if environ.get("wsgi.input_terminated") and "HTTP_TRANSFER_ENCODING" in environ else 0


def _peek(environ: WSGIEnvironment, limit: int) -> bytes:
    """Reads the body, or more than limit bytes of it, and leaves it for the application to read."""
    stream: InputStream = environ["wsgi.input"]
    length = _length_of(environ)
    wanted = limit + 1 if length is None else min(length, limit + 1)
    start = bytearray()
    while len(start) < wanted and (chunk := stream.read(wanted - len(start))):
        start += chunk
    whole = len(start) <= limit
    environ["wsgi.input"] = io.BytesIO(start) if whole else io.BufferedReader(_Rejoined(bytes(start), stream))
    return bytes(start)


class _Rejoined(io.RawIOBase):
    """The start of a body that has been read, and then the rest."""

    def __init__(self, start: bytes, rest: InputStream) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        chunk = self._start.read(len(view)) or self._rest.read(len(view))
        view[: len(chunk)] = chunk
        return len(chunk)
