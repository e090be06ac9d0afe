"""Free loopback ports, reserved for the life of this process.

They lie below 32768, where outgoing connections cannot take them, so a server can stop and come
back on its port. Byte N of a shared file is locked for port N, which keeps concurrent runs apart.
"""

import fcntl
import os
import socket
import tempfile
import threading
from pathlib import Path

HOST = "127.0.0.1"
_FIRST, _END = 20000, 32768

_locks = os.open(
    Path(tempfile.gettempdir()) / f"weir-test-ports-{os.getuid()}", os.O_CREAT | os.O_RDWR, 0o600
)
_candidates = iter(range(_FIRST, _END))
_guard = threading.Lock()


def free_port() -> int:
    return free_range(1)[0]


def free_listener_port() -> int:
    """Reserves a port and the 64 after it, which a listener with no `broker_ports` binds too."""
    return free_range(65)[0]


def free_range(count: int) -> range:
    """Reserves `count` consecutive ports."""
    with _guard:
        found = 0
        for port in _candidates:
            found = found + 1 if _reserve(port) else 0
            if found == count:
                return range(port - count + 1, port + 1)
    raise RuntimeError(f"no {count} consecutive free ports are left below {_END}")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _reserve(port: int) -> bool:
    try:
        fcntl.lockf(_locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
        with socket.socket() as probe:
            probe.bind((HOST, port))
    except OSError:
        return False
    return True
