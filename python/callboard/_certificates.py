"""Spares an agent the 25 ms in which each new HTTP client parses the trusted certificates.

Agents make a client for every episode, and most of those speak only plain HTTP to the endpoint. So a TLS context
loads the standard bundle when it is first used. One that never did would trust nobody.
"""

import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_PENDING = "_callboard_bundle"
_USES = ("wrap_socket", "wrap_bio", "get_ca_certs", "cert_store_stats")


def _is_standard(path: Any) -> bool:
    certifi = sys.modules.get("certifi")
    return path in (os.environ.get("SSL_CERT_FILE"), certifi and certifi.where()) and os.path.isfile(path)


@functools.cache
def load_lazily() -> None:
    import ssl

    load, lock = ssl.SSLContext.load_verify_locations, threading.Lock()

    def load_later(context: ssl.SSLContext, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        if cafile and cadata is None and _is_standard(cafile):
            vars(context).setdefault(_PENDING, []).append((cafile, capath))
        else:
            load(context, cafile, capath, cadata)

    def loading_first(use: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(use)
        def loaded(context: ssl.SSLContext, *args: Any, **options: Any) -> Any:
            with lock:
                for locations in vars(context).pop(_PENDING, ()):
                    load(context, *locations)
            return use(context, *args, **options)

        return loaded

    for name in _USES:
        setattr(ssl.SSLContext, name, loading_first(getattr(ssl.SSLContext, name)))
    ssl.SSLContext.load_verify_locations = load_later  # type: ignore[assignment]
