"""The machine and its programs, and what Linux says of a process on it."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness.process import Process


def describe() -> str:
    processor = _field(Path("/proc/cpuinfo"), "model name") or platform.machine()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = platform.release().partition("-")[0]
    cores = len(os.sched_getaffinity(0))
    tools = f"HAProxy {_version(haproxy(), '-v')}, Java {_version('java', '--version')}"
    return f"{cores} cores of {processor}, {memory:.0f} GiB, Linux {kernel}, {tools}"


def haproxy() -> str:
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "HAProxy is missing: run scripts/require haproxy"
    return program


def cpu_seconds(process: Process) -> float:
    """User and system time of all its threads. /proc has it only in ticks of 10 ms."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, f"process {process.pid} has ended:\n{process.log()[-4000:]}")
    return time.clock_gettime(clock.value)


def stopwatch(process: Process) -> Callable[[], float]:
    """Gives the CPU seconds that the process has used since this call."""
    start = cpu_seconds(process)
    return lambda: cpu_seconds(process) - start


def resident_mb(process: Process) -> float:
    return _status(process, "VmRSS") * 1024 / 1e6


def private_mb(process: Process) -> float:
    """Resident, less the pages of files, which processes share and the kernel may take back."""
    return _status(process, "RssAnon") * 1024 / 1e6


def evict(file: Path) -> None:
    """Takes a file out of the page cache, whose state decides how much of it a process maps."""
    with file.open("rb") as opened:
        os.fsync(opened)
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def peak_mb(process: Process) -> float:
    return _status(process, "VmHWM") * 1024 / 1e6


def threads(process: Process) -> int:
    return _status(process, "Threads")


def _version(*command: str) -> str:
    return str(re.findall(r"\d[\d.]*", subprocess.check_output(command, text=True))[0])


def _status(process: Process, name: str) -> int:
    return int(_field(Path(f"/proc/{process.pid}/status"), name).split()[0])


def _field(file: Path, name: str) -> str:
    fields = (line.partition(":") for line in file.read_text().splitlines())
    return next((value.strip() for key, _, value in fields if key.strip() == name), "")
