"""What a worker runs to start a Python actor: callboard_actor.py FILE_OR_MODULE [LABEL].

It stands outside the callboard package because it must work where that cannot be imported.
"""

import faulthandler
import os
import signal
import socket
import struct
import sys

SOCKET_FD = 3
STACKS_FD = 4
OTHER_INTERPRETER = "name another interpreter in CALLBOARD_PYTHON or in the model's python key"


def find_obstacle() -> str:
    """Says why this interpreter cannot run the SDK, or nothing."""
    version = sys.version_info[:2]
    if version < (3, 10):
        return f"{sys.executable} is Python {version[0]}.{version[1]}, and actors need 3.10; {OTHER_INTERPRETER}"
    try:
        __import__("numpy")
        __import__("google.protobuf.internal.builder")
    except ImportError as error:
        return (
            f"Python actors need NumPy and protobuf ({error}); "
            f"run `{sys.executable} -m pip install numpy 'protobuf>=3.20'`, or {OTHER_INTERPRETER}"
        )
    return ""


def field(number: int, content: bytes) -> bytes:
    """Encodes a protobuf field of under 16 KiB."""
    return bytes([number << 3 | 2, len(content) & 0x7F | 0x80, len(content) >> 7]) + content


def refuse(worker: socket.socket, message: str) -> None:
    """Fails invocation 1 as invalid, without the protobuf library."""
    failure = b"\x08\x02" + field(2, message[:2000].encode(errors="replace"))
    outcome = field(1, b"\x08\x01" + field(2, failure))
    worker.recv(1)
    worker.sendall(struct.pack("<I", len(outcome)) + outcome)
    while worker.recv(1 << 16):
        pass


def main() -> None:
    # The actor's own children are not actors.
    if not os.environ.pop("CALLBOARD_ACTOR", ""):
        sys.exit('A worker starts this script. Name your actor in a pipeline, as in\n  actor: "python:FILE:NAME"')
    faulthandler.register(signal.SIGUSR1, file=STACKS_FD, all_threads=True)
    faulthandler.enable()
    for fd in (SOCKET_FD, STACKS_FD):
        os.set_inheritable(fd, False)
    worker = socket.socket(fileno=SOCKET_FD)
    worker.setblocking(True)

    obstacle = find_obstacle()
    if obstacle:
        refuse(worker, obstacle)
        sys.exit(obstacle)
    from callboard._host import serve

    source = sys.argv[1]
    sys.argv = [source]  # for files that parse arguments when they are imported
    serve(worker, source)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":  # a child that multiprocessing has spawned imports the actor's modules anew
    from callboard._pinning import install

    install()
