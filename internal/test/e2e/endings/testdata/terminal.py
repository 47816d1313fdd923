"""Runs a command in a terminal, and closes that on SIGUSR1."""

import contextlib
import os
import pty
import signal
import sys

pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    os.execv(sys.argv[1], sys.argv[1:])
signal.signal(signal.SIGUSR1, lambda *_: os.close(terminal))
with contextlib.suppress(OSError):
    while os.read(terminal, 4096):
        pass
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
