"""Methods that overlap, in a real host process whose worker the test plays."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import callboard
from callboard import _actor_pb2 as wire
from callboard._version import PROTOCOL

ACTOR = """
import asyncio, sys, threading, time
import callboard

class Subject(callboard.Actor):
    async def setup(self):
        self.notes, self.meeting, self.arrived = [], asyncio.Event(), 0
        self.threads = threading.Barrier(40)

    def close(self):
        print(*self.notes)

    @callboard.method(values=True, overlaps=True)
    async def meet(self, count: int):
        self.arrived += 1
        if self.arrived == count:
            self.meeting.set()
        await self.meeting.wait()
        return [callboard.current().step, threading.current_thread() is threading.main_thread()]

    @callboard.method(values=True, overlaps=True)
    def meet_in_threads(self):
        self.threads.wait()
        return callboard.current().step

    @callboard.method(values=True, overlaps=True)
    async def hang(self):
        try:
            callboard.lease_port()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            self.notes.append("cleaned")

    @callboard.method(values=True, overlaps=True)
    def spin(self):
        callboard.lease_port()
        while not callboard.current().cancelled:
            time.sleep(0.001)
        time.sleep(0.05)
        self.notes.append("cleaned")

    @callboard.method(values=True, overlaps=True)
    async def leave(self):
        async def child():
            sys.exit(3)
        await asyncio.ensure_future(child())

    @callboard.method(values=True, overlaps=True)
    def exhaust(self):
        next(iter(()))

    @callboard.method(values=True)
    def look(self):
        return self.notes
"""


class Worker:
    def __init__(self, folder):
        (folder / "subject.py").write_text(ACTOR)
        self.socket, theirs = socket.socketpair()
        self.socket.settimeout(60)
        self.incoming, self.count = self.socket.makefile("rb"), 0
        serve = "import socket, sys; from callboard._host import serve; "
        serve += "serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2])"
        self.process = subprocess.Popen(
            [sys.executable, "-c", serve, str(theirs.fileno()), folder / "subject.py"],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": str(Path(callboard.__file__).parents[1])},
            stdout=subprocess.PIPE,
            text=True,
        )
        theirs.close()
        self.invoke(operation=wire.OPERATION_DESCRIBE, identity=wire.Identity(protocol=PROTOCOL, actor="Subject"))
        self.described = self.receive().outcome
        self.invoke(operation=wire.OPERATION_SETUP)
        assert not self.receive().outcome.HasField("failure")

    def send(self, **fields):
        data = wire.ToActor(**fields).SerializeToString()
        self.socket.sendall(len(data).to_bytes(4, "little") + data)

    def invoke(self, **fields):
        self.count += 1
        self.send(invoke=wire.Invocation(id=self.count, **fields))
        return self.count

    def call(self, method, *values, step=0):
        return self.invoke(
            operation=wire.OPERATION_METHOD, method=method, values=json.dumps(values).encode(), step=step
        )

    def receive(self):
        return wire.FromActor.FromString(self.incoming.read(int.from_bytes(self.incoming.read(4), "little")))

    def begin(self, method):
        """Returns once the method runs, which it shows by asking for a port."""
        number = self.call(method)
        self.send(grant=wire.Grant(id=self.receive().ask.id, port=1))
        return number


@pytest.fixture
def worker(tmp_path):
    worker = Worker(tmp_path)
    yield worker
    worker.process.kill()
    worker.process.communicate()


def test_tasks_overlap_on_the_main_thread_each_with_its_own_call(worker):
    assert not worker.described.takes_lines
    assert {it["name"] for it in json.loads(worker.described.value)["methods"] if not it["overlaps"]} == {"look"}
    steps = {worker.call("meet", 300, step=step): step for step in range(300)}
    outcomes = [worker.receive().outcome for _ in steps]
    assert {it.id: json.loads(it.value) for it in outcomes} == {key: [step, True] for key, step in steps.items()}


def test_plain_functions_overlap_in_threads(worker):
    steps = {worker.call("meet_in_threads", step=step): step for step in range(40)}
    assert {it.id: json.loads(it.value) for it in (worker.receive().outcome for _ in steps)} == steps


@pytest.mark.parametrize("method", ["hang", "spin"])
def test_a_cancelled_call_cleans_up_before_other_methods_run(worker, method):
    hanging = worker.begin(method)
    look, later = worker.call("look"), worker.call("meet", 1)
    for _ in range(2):
        worker.send(cancel=hanging)
    outcomes = [worker.receive().outcome for _ in range(3)]
    assert [it.id for it in outcomes] == [hanging, look, later]
    assert outcomes[0].failure.code == wire.Failure.CODE_CANCELLED
    assert json.loads(outcomes[1].value) == ["cleaned"]


def test_calls_clean_up_before_the_close_hook_when_the_socket_closes(worker):
    worker.begin("hang")
    worker.begin("spin")
    worker.socket.shutdown(socket.SHUT_RDWR)
    assert worker.process.stdout.read() == "cleaned cleaned\n"
    assert worker.process.wait() == 0


@pytest.mark.parametrize(("method", "error"), [("leave", "SystemExit: 3"), ("exhaust", "StopIteration")])
def test_a_call_fails_alone(worker, method, error):
    first = worker.call("meet", 2)
    worker.call(method)
    assert error in worker.receive().outcome.failure.message
    second = worker.call("meet", 2)
    assert {it.id for it in (worker.receive().outcome for _ in range(2)) if it.value} == {first, second}


def test_a_method_that_mutates_cannot_overlap():
    with pytest.raises(ValueError, match="remove overlaps"):
        callboard.method(mutates=True, overlaps=True)
