"""The built package, outside the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

from weir_server import Weir

APP = """
import os
from flask import Flask
app = Flask(__name__)
app.get("/")(lambda: "hello")

from weir_client.wsgi import WeirMiddleware
app.wsgi_app = WeirMiddleware(app.wsgi_app, url=os.environ["URL"])

print(*[app.test_client().get("/").status_code for _ in range(3)])
"""


class Wheel(unittest.TestCase):
    def test_it_installs_and_limits_an_app(self):
        home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        weir = Weir(self, policy="rules: [{name: all, key: ip, limit: 2/hour}]")

        def run(*command):
            env = {"PATH": os.environ["PATH"], "URL": weir.url}
            result = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True, check=False)
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
            return result.stdout

        shutil.copytree(Path(__file__).parents[3] / "clients/python", home / "source")
        run(sys.executable, "-m", "build", "--no-isolation", "--wheel", "--outdir=.", "source")
        shutil.rmtree(home / "source")
        venv.create(home / "venv", system_site_packages=True)  # for pip and Flask
        python = home / "venv/bin/python"
        run(python, "-m", "pip", "install", "--no-index", *home.glob("*.whl"))

        self.assertEqual(run(python, "-c", APP), "200 200 429\n")
        self.assertTrue(any(home.glob("venv/**/site-packages/weir_client/py.typed")))
