"""Runs the binary that $BINARY names, for the length of a test."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path

POLICY = """
rules:
  - {name: pair, key: pair, on_missing: skip, limit: 2/hour sliding-log}
  - {name: paced, key: paced, on_missing: skip, limit: 5/s burst 1}
  - {name: slot, key: slot, on_missing: skip, limit: 1 concurrent}
  - {name: rows, key: rows, on_missing: skip, limit: 100/hour sliding-log, cost: 10, settle: response.header.x-rows}
  - {name: sized, key: sized, on_missing: skip, limit: 1000000/day sliding-log, cost: size}
"""


class Weir:
    def __init__(self, test: unittest.TestCase, *flags: str, policy: str = POLICY):
        path = Path(test.enterContext(tempfile.TemporaryDirectory()), "policy.yaml")
        path.write_text(policy)
        self._command = [os.environ["BINARY"], "serve", f"--policy={path}", *flags]
        self._command += ["--admin=off", "--state=none", "--log-format=json"]
        self.url = "http://127.0.0.1:0"
        self.start()
        test.addCleanup(self.stop)

    def start(self):
        """Starts the server, on the same port if it has run before."""
        address = self.url.removeprefix("http://")
        self._process = subprocess.Popen([*self._command, f"--api={address}"], stderr=subprocess.PIPE, text=True)
        log = ""
        for line in self._process.stderr:
            log += line
            entry = json.loads(line) if line.startswith("{") else {}
            if entry.get("listener") == "api":
                self.url = entry["url"]
            if entry.get("msg") == "ready":
                return
        raise RuntimeError(f"weir did not start:\n{log}")

    def stop(self):
        with self._process:
            self._process.kill()

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)
