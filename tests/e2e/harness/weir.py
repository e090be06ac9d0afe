"""The weir binary under test, as a process with a config and a folder of its own."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, Self

from harness import web
from harness.ports import HOST, free_port, free_range
from harness.process import Process
from harness.wait import TIMEOUT

_SAMPLE = re.compile(r"^(\w+)(?:\{(.*)\})? (\S+)$", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def weir_binary() -> Path:
    if not (path := os.environ.get("WEIR_BIN")):
        raise RuntimeError("set WEIR_BIN to the weir binary under test, or run `make test`")
    return Path(path).resolve()


def run_in(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Runs one of weir's commands, and returns its exit status and all that it printed."""
    command = [str(weir_binary()), *arguments]
    done = subprocess.run(
        command,
        cwd=folder,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    return done.returncode, done.stdout + done.stderr


class Metrics:
    """One scrape of /metrics."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.samples = [
            (name, dict(_LABEL.findall(labels)), float(value))
            for name, labels, value in _SAMPLE.findall(text)
        ]

    def total(self, name: str, **labels: str) -> float:
        """The sum of the samples of `name` that carry these labels; 0 if there are none."""
        return sum(v for n, has, v in self.samples if n == name and labels.items() <= has.items())


class Weir:
    """Starts and stops as a context manager. Ports and `data_dir` stay across restarts.

    `toml` follows a config that has one listener, named "app": give pipelines, `[limits]` and
    further listeners there. `kafka` holds more lines for the `[kafka]` table.
    """

    def __init__(
        self,
        directory: Path,
        upstream: str,
        registry_url: str | None = None,
        toml: str = "",
        *,
        kafka: str = "",
        advertised_host: str = HOST,
        env: Mapping[str, str] | None = None,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.admin_port = free_port()
        self.broker_ports = free_range(8)
        self.bootstrap = f"{HOST}:{self.port}"
        self.data_dir = directory / "data"
        self.config_file = directory / "proxy.toml"
        self._log_file = directory / "weir.log"
        self._env = env
        self._process: Process | None = None
        registry = f'[registry]\nurl = "{registry_url}"\n' if registry_url else ""
        self._preamble = (
            f'data_dir = "{self.data_dir}"\n'
            f'[kafka]\nbootstrap_servers = "{upstream}"\n{kafka}\n'
            f"{registry}"
            f'[admin]\nbind = "{HOST}:{self.admin_port}"\n'
            f'[[listener]]\nname = "app"\nbind = "{self.bootstrap}"\n'
            f'advertised_host = "{advertised_host}"\n'
            f'broker_ports = "{self.broker_ports[0]}-{self.broker_ports[-1]}"\n'
        )
        self.configure(toml)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def process(self) -> Process:
        assert self._process is not None, "weir was never started"
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    def configure(self, toml: str) -> None:
        """Replaces the given TOML. A running weir soon notices."""
        self.config_file.write_text(f"{self._preamble}\n{toml}\n")

    def reload(self, toml: str) -> None:
        """Replaces the given TOML, and returns once that is in force."""

        def reloads() -> float:
            return self.metrics().total("weir_config_reloads_total", outcome="applied")

        before = reloads()
        self.configure(toml)
        self.process.send_signal(signal.SIGHUP)
        self.process.until(lambda: reloads() > before, "the reload")

    def start(self, *flags: str) -> None:
        """Returns once weir listens, whether or not it can reach a broker."""
        command = [str(weir_binary()), "run", "--config", str(self.config_file), *flags]
        self._process = Process(command, self._log_file, self._env)
        self._process.until(lambda: self.status("/healthz") == 200, "weir to listen")

    def check(self, *flags: str) -> tuple[int, str]:
        """Runs `weir check` on the config, and returns its exit status and all that it printed."""
        return self.command("check", *flags)

    def command(self, name: str, *flags: str) -> tuple[int, str]:
        """Like `check`, for any of weir's commands."""
        return run_in(Path.cwd(), name, "--config", str(self.config_file), *flags)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait()

    def status(self, path: str) -> int | None:
        """The HTTP status of an admin page, or None if nothing answers."""
        return web.request(self.admin_port, path)[0]

    def metrics(self) -> Metrics:
        status, text = web.request(self.admin_port, "/metrics")
        assert status == 200, f"/metrics answered {status}"
        return Metrics(text)

    def log(self) -> str:
        """Everything written since the first start."""
        return self._log_file.read_text(errors="replace") if self._log_file.exists() else ""


class StartWeir(Protocol):
    """The type of the `start_weir` fixture."""

    def __call__(
        self,
        toml: str = "",
        *,
        upstream: str | None = None,
        registry_url: str | None = None,
        kafka: str = "",
        advertised_host: str = HOST,
        env: Mapping[str, str] | None = None,
    ) -> Weir: ...
