"""Rate limits from a Weir server. The middleware is in weir_client.asgi and weir_client.wsgi."""

from ._async import AsyncClient, AsyncHold
from ._blocking import Client, Hold
from ._protocol import Answer, Attributes, Standing, UnavailableError, WeirError

__all__ = [
    "Answer",
    "AsyncClient",
    "AsyncHold",
    "Attributes",
    "Client",
    "Hold",
    "Standing",
    "UnavailableError",
    "WeirError",
]
