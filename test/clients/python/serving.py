"""What the apps share. main_test.go describes their options and their routes."""

import os
import socket
import time

OPTIONS = {
    "url": os.environ["WEIR_URL"],
    "token": os.environ["WEIR_TOKEN"],
    "timeout": int(os.environ["WEIR_TIMEOUT_MS"]) / 1000,
    "when_unavailable": os.environ["WEIR_WHEN_UNAVAILABLE"],
}
ROWS = b'{"rows":7}'


def ticks():
    while True:
        yield b"tick\n"
        time.sleep(0.02)


def listen():
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print("port", listener.getsockname()[1], flush=True)
    return listener


def serve_wsgi(app):
    """Runs one of gunicorn's workers in this process, so that killing it leaves nothing behind."""
    from gunicorn.app.base import BaseApplication
    from gunicorn.glogging import Logger
    from gunicorn.workers.gthread import ThreadWorker

    class Application(BaseApplication):
        def load_config(self):
            self.cfg.set("threads", 64)
            self.cfg.set("keepalive", 600)

        def load(self):
            return app

    application = Application()
    config = application.cfg
    ThreadWorker(0, os.getppid(), [listen()], application, config.timeout, config, Logger(config)).init_process()
