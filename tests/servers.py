"""Real npuforge processes on loopback, for tests and benchmarks."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from npuforge import Client

ROOT = Path(__file__).parent.parent


def clean_environment(**variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NPUFORGE_", "AWS_"))}
    return inherited | {"PYTHONPATH": str(ROOT)} | variables


def npuforge(*arguments, cwd=None, **variables):
    """Run the CLI to its end."""
    command = [sys.executable, "-P", "-m", "npuforge", *map(str, arguments)]
    environment = clean_environment(**variables)
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, cwd=cwd, timeout=120
    )


def wait_for(condition, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true in {timeout_s} s"
        time.sleep(0.02)
    return value


class Daemon:
    """A long-running command, with its log in `folder`. It can be killed and started again."""

    def __init__(self, folder, command, *flags, **variables):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log = self.folder / f"{command}.log"
        self.arguments = [command, *map(str, flags)]
        self.environment = clean_environment(**variables)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "npuforge", *self.arguments],
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.folder,
                env=self.environment,
                start_new_session=True,
            )
        return self

    def await_greeting(self):
        """Each command prints once it is at work. A later start keeps the port of the first."""
        is_readable = select.select([self.process.stdout], [], [], 120)[0]
        self.greeting = self.process.stdout.read1().decode() if is_readable else ""
        assert self.greeting, self.log.read_text()
        if address := re.search(r"listening on (\w+://\S+:(\d+))", self.greeting):
            self.url = address[1]
            self.arguments += ["--port", address[2]]
        return self

    def start(self):
        return self.launch().await_greeting()

    def kill(self):
        """kill -9 of the one process. Its children have to notice by themselves."""
        if self.process:
            self.process.kill()
            self.wait()

    def stop(self):
        self.process.terminate()
        return self.wait()

    def wait(self):
        status = self.process.wait(60)
        self.process.stdout.close()
        return status


class Service(Daemon):
    """`npuforge serve` on a free port, with its data in `folder`."""

    def __init__(self, folder, *flags, **variables):
        self.data_dir = Path(folder) / "data"
        defaults = "--port", 0, "--data-dir", self.data_dir, "--workers", 2
        super().__init__(folder, "serve", *defaults, *flags, **variables)
        self.token = variables.get("NPUFORGE_TOKEN")

    def client(self, token=None, **settings):
        return Client(self.url, token or self.token, **settings)

    def http(self, token=None):
        """For plain requests."""
        token = token or self.token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(
            base_url=self.url, headers=headers, timeout=120, verify=False, trust_env=False
        )

    def metric(self, name):
        with self.http() as http:
            found = re.search(rf"^{re.escape(name)} (\S+)$", http.get("/metrics").text, re.M)
        return float(found[1]) if found else 0


def send_signal(pid, number=signal.SIGKILL):
    """For a worker or device of a service that the test started."""
    with suppress(ProcessLookupError):
        os.kill(pid, number)
