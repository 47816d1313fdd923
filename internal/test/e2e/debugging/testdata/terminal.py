"""Runs a command on a pseudo-terminal, and prints its screen. At each of pdb's prompts it types the next of some lines.

A line that is a number is seconds to think for first.
"""

import contextlib
import json
import os
import pty
import sys
import time

lines = json.loads(sys.argv[1])
pid, terminal = pty.fork()
if pid == 0:
    os.execve(sys.argv[2], sys.argv[2:], os.environ | {"TERM": "xterm"})
screen = b""
with contextlib.suppress(OSError):
    while shown := os.read(terminal, 4096):
        os.write(1, shown)
        if b"(Pdb) " in (screen := screen + shown):
            screen = b""
            if not isinstance(lines[0], str):
                time.sleep(lines.pop(0))
            os.write(terminal, lines.pop(0).encode())
if lines:
    sys.exit(f"no prompt has asked for {lines}")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
