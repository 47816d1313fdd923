"""The actor's end of the socket to its worker."""

import array
import collections
import itertools
import socket
import threading
from collections.abc import Callable

from ._actor_pb2 import Ask, Failure, FromActor, Grant, Identity, ToActor
from ._context import Call
from ._errors import WorkerError
from ._segments import Segments

_MAX_MESSAGE_BYTES = 256 << 20
_READ_BYTES = 64 << 10
_CONTROL_BYTES = socket.CMSG_SPACE(4 * 128)
_CLOSE_ON_EXEC = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_DONT_WAIT = int(socket.MSG_DONTWAIT)


class Link:
    """Has no thread of its own: whichever thread waits for a message reads the socket, for the others too."""

    def __init__(self, worker: socket.socket) -> None:
        self.identity = Identity()
        self.segments = Segments()
        self._socket = worker
        self._closed = False

        self._unparsed = bytearray()
        self._fds: collections.deque[int] = collections.deque()
        self._queued: collections.deque[Call] = collections.deque()
        self._unanswered: dict[int, Call] = {}
        self._grants: dict[int, Grant] = {}
        self._ask_ids = itertools.count(1)
        self._lock = threading.Lock()
        self._turn = threading.Condition(self._lock)
        self._reading = False
        self._waiting = 0

        self._sending = threading.Lock()
        self._released: collections.deque[int] = collections.deque()

    def next_call(self) -> Call | None:
        """Waits for an invocation. Returns None once the worker has closed the socket."""
        if not self._queued:
            self._wait_for(self._queued.__len__)
        return self._queued.popleft() if self._queued else None

    def answer(self, message: FromActor) -> None:
        self._send(message)
        del self._unanswered[message.outcome.id]

    def ask(self, ask: Ask) -> Grant:
        ask.id = number = next(self._ask_ids)
        self._send(FromActor(ask=ask))
        self._wait_for(lambda: number in self._grants)
        grant = self._grants.pop(number, None)
        if grant is None:
            raise WorkerError(Failure.CODE_CANCELLED, "the worker has closed its socket")
        if grant.HasField("failure"):
            raise WorkerError(grant.failure.code, grant.failure.message)
        return grant

    def poll(self) -> None:
        """Takes in what has arrived, unless another thread is doing so."""
        with self._lock:
            if not self._reading and not self._closed:
                self._take_turn(_DONT_WAIT)

    def release(self, invocation: int) -> None:
        """Ends a lease. The garbage collector calls it, perhaps in the middle of a send."""
        self._released.append(invocation)
        self._send_releases()

    def _send(self, message: FromActor) -> None:
        data = message.SerializeToString()
        if len(data) > _MAX_MESSAGE_BYTES:
            raise ValueError(
                f"{len(data)} bytes are over the limit of {_MAX_MESSAGE_BYTES}; send large data as columns"
            )
        with self._sending:
            self._write(data)
        if self._released:
            self._send_releases()

    def _send_releases(self) -> None:
        while self._released and self._sending.acquire(blocking=False):
            try:
                while self._released:
                    self._write(FromActor(release=self._released.popleft()).SerializeToString())
            finally:
                self._sending.release()

    def _write(self, data: bytes) -> None:
        try:  # noqa: SIM105 - contextlib.suppress costs as much as the write
            self._socket.sendall(len(data).to_bytes(4, "little") + data)
        except OSError:
            pass  # the worker is gone, which the next read shows

    def _wait_for(self, arrived: Callable[[], object]) -> None:
        with self._lock:
            while not arrived() and not self._closed:
                if self._reading:
                    self._waiting += 1
                    self._turn.wait()
                    self._waiting -= 1
                else:
                    self._take_turn(0)

    def _take_turn(self, flags: int) -> None:
        """Reads once. The caller holds the lock, which is let go meanwhile."""
        self._reading = True
        self._lock.release()
        try:
            self._read(flags)
        finally:
            self._lock.acquire()
            self._reading = False
            if self._waiting:
                self._turn.notify_all()

    def _read(self, flags: int) -> None:
        try:
            data, controls, _, _ = self._socket.recvmsg(_READ_BYTES, _CONTROL_BYTES, flags | _CLOSE_ON_EXEC)
        except BlockingIOError:
            return
        except ConnectionError:
            data, controls = b"", []
        if not data:
            self._closed = True
            for call in list(self._unanswered.values()):
                call._cancelled = True
        for _, _, content in controls:
            self._fds.extend(array.array("i", content))
        unparsed, start = self._unparsed, 0
        unparsed += data
        while (end := start + 4 + int.from_bytes(unparsed[start : start + 4], "little")) <= len(unparsed):
            self._receive(ToActor.FromString(bytes(unparsed[start + 4 : end])))
            start = end
        del unparsed[:start]

    def _receive(self, message: ToActor) -> None:
        kind = message.WhichOneof("message")
        if kind == "invoke":
            invocation = message.invoke
            call = self._unanswered[invocation.id] = Call(self, invocation)
            self._queued.append(call)
        elif kind == "grant":
            self._grants[message.grant.id] = message.grant
        elif kind == "map":
            if not self._fds:
                raise OSError("a file descriptor did not arrive; raise the limit on open files (ulimit -n)")
            self.segments.add(message.map, self._fds.popleft())
        elif kind == "unmap":
            self.segments.remove(message.unmap)
        elif kind == "cancel" and (cancelled := self._unanswered.get(message.cancel)):
            cancelled._cancelled = True
