"""The main script's text as it was when it imported Callboard. Its author may be editing the file by now."""

import contextlib
import sys
import tokenize

PATH: str = getattr(sys.modules.get("__main__"), "__file__", None) or ""
TEXT = ""
with contextlib.suppress(OSError, SyntaxError, ValueError), tokenize.open(PATH) as _file:
    TEXT = _file.read()
