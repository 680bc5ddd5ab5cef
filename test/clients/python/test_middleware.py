"""What the middleware tells an application, and takes from it. The Go tests show what its clients get."""

import asyncio
import unittest

from weir_client import Client, asgi, wsgi
from weir_server import Weir

POLICY = """
rules:
  - {name: soft, match: {path: /soft}, limit: 1/hour, action: degrade}
  - {name: user, match: {path: /user}, key: user, limit: 1/hour}
  - {name: slot, match: {path: /fail}, limit: 1 concurrent}
  - {name: rows, match: {path: /rows}, limit: 100/hour sliding-log, settle: rows}
"""


class BothKinds:
    """get returns the status, and the Weir-Degraded header that the application saw."""

    def setUp(self):
        self.weir = Weir(self, policy=POLICY)

    def used(self, path):
        client = Client(self.weir.url)
        self.addCleanup(client.close)
        return client.check({"path": path}, peek=True).limits[0]["used"]

    def serve(self, path, hold):
        if path == "/fail":
            raise KeyError
        if path == "/rows":
            hold.report({"rows": 7})

    def test_only_weir_says_what_is_degraded(self):
        self.assertEqual([self.get("/soft") for _ in range(2)], [(200, None), (200, "soft")])

    def test_attributes_and_skip(self):
        statuses = [self.get("/user", attributes=lambda _, user=user: {"user": user})[0] for user in (1, 1, 2, [])]
        self.assertEqual(statuses, [200, 429, 200, 400])
        self.assertEqual(self.get("/user", attributes=lambda _: {"user": 1}, skip=lambda _: True)[0], 200)

    def test_the_application_reports_the_true_cost(self):
        self.get("/rows")
        self.assertEqual(self.used("/rows"), 7)

    def test_an_exception_frees_the_slot(self):
        self.assertRaises(KeyError, self.get, "/fail")
        self.assertEqual(self.used("/fail"), 0)

    def test_when_unavailable(self):
        self.weir.stop()
        self.assertEqual(self.get("/soft"), (200, None))
        self.assertEqual(self.get("/soft", when_unavailable="refuse"), (503, None))


class WSGI(BothKinds, unittest.TestCase):
    def get(self, path, **options):
        statuses, seen = [], {}

        def app(environ, start_response):
            seen.update(environ)
            self.serve(path, environ.get("weir"))
            start_response("200 OK", [])
            return [b""]

        middleware = wsgi.WeirMiddleware(app, self.weir.url, on_error=lambda _: None, **options)
        self.addCleanup(middleware._client.close)
        environ = {"REQUEST_METHOD": "GET", "PATH_INFO": path, "HTTP_WEIR_DEGRADED": "forged"}
        list(middleware(environ, lambda status, *_: statuses.append(int(status[:3]))))
        return statuses[0], seen.get("HTTP_WEIR_DEGRADED")


class ASGI(BothKinds, unittest.TestCase):
    def get(self, path, **options):
        seen = {}

        async def app(scope, receive, send):
            seen.update({name.decode(): value.decode() for name, value in scope["headers"]})
            self.serve(path, scope.get("weir"))
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})

        async def request():
            middleware = asgi.WeirMiddleware(app, self.weir.url, on_error=lambda _: None, **options)
            scope = {"type": "http", "method": "GET", "path": path, "headers": [(b"weir-degraded", b"forged")]}
            received, sent = asyncio.Queue(), asyncio.Queue()
            try:
                await middleware(scope, received.get, sent.put)
            finally:
                middleware._client.close()
            return sent.get_nowait()["status"]

        return asyncio.run(request()), seen.get("weir-degraded")
