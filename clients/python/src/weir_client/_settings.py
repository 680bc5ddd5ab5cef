"""A client's options, and what it does when Weir fails."""

import logging
import ssl
import time
from collections.abc import Callable
from typing import Literal, TypedDict
from urllib.parse import urlsplit

from ._protocol import Answer, UnavailableError

DEFAULT_URL = "http://127.0.0.1:8081"


class Options(TypedDict, total=False):
    token: str | None
    """The server's --api-token."""
    timeout: float
    """How long to wait for Weir: 2 s by default. Keep it above the store's timeout, which is up to 1 s."""
    when_unavailable: Literal["allow", "refuse"]
    """What becomes of a check after a timeout or a failed connection: "allow" by default."""
    on_error: Callable[[Exception], None]
    """Hears of each failure that is not raised. By default they go to the logger weir_client, at most one in 10 s."""


class Settings:
    def __init__(self, url: str, options: Options) -> None:
        parts = urlsplit(url)
        token = (options.get("token") or "").strip()
        mode = options.get("when_unavailable", "allow")
        self.timeout = options.get("timeout", 2.0)
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"there is no option {min(unknown)}; the options are {', '.join(Options.__annotations__)}")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"url must be that of the decision API, such as {DEFAULT_URL}")
        if not self.timeout > 0 or mode not in ("allow", "refuse"):
            raise ValueError('timeout must be above 0, and when_unavailable "allow" or "refuse"')
        if not token.isprintable():
            raise ValueError("the token has a line break or another control character")
        self.tls = ssl.create_default_context() if parts.scheme == "https" else None
        self.host = parts.hostname.encode("idna").decode()  # also imports that codec, which a fork could interrupt
        self.port = parts.port or (443 if self.tls else 80)
        self.prefix = parts.path.rstrip("/")
        self.headers = {"Host": parts.netloc, "Content-Type": "application/json"}
        if token:
            self.headers["Authorization"] = f"Bearer {token}"
        self.report = options.get("on_error", self._warn)
        self._allows = mode == "allow"
        self._failures = 0
        self._quiet_until = 0.0

    def unavailable(self, cause: Exception) -> UnavailableError:
        if isinstance(cause, TimeoutError):
            return UnavailableError(f"Weir did not answer within {self.timeout} s")
        return UnavailableError(f"Weir cannot be reached: {cause}")

    def unjudged(self, error: UnavailableError) -> Answer:
        outcome = "passes unjudged" if self._allows else "is refused"
        self.report(UnavailableError(f"{error}, so a check {outcome}"))
        return Answer(self._allows, retry_after=0 if self._allows else 1, limits=[], unjudged=True)

    def _warn(self, error: Exception) -> None:
        self._failures += 1
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 10
            logging.getLogger("weir_client").warning("%s (%d so far)", error, self._failures)
