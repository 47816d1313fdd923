"""Serves two OpenEnv environments on the listening socket whose descriptor it is given."""

import os
import socket
import sys

import fastapi
import fastmcp
import uvicorn
from openenv.core import env_server as openenv

SESSIONS = 4
live = set()


class Guess(openenv.Action):
    """Names a digit."""

    digit: str


class Hint(openenv.Observation):
    text: str


class Larger(openenv.Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = openenv.State()

    def reset(self, seed=None, answer="", shows_seed=False):
        live.add(self)
        self.answer = answer
        return Hint(text=str(seed) if shows_seed else "")

    def step(self, action):
        if action.digit == "crash":
            os._exit(1)
        if action.digit == "raise":
            raise ValueError("that is no digit")
        is_right = action.digit == self.answer
        return Hint(text="?", reward=1 if is_right else 0.25, done=is_right)

    def close(self):
        live.discard(self)


class Echo(openenv.MCPEnvironment):
    state = openenv.State()

    def __init__(self):
        server = fastmcp.FastMCP("echo")

        @server.tool
        def shout(text: str) -> str:
            """Shouts."""
            return text.upper()

        super().__init__(server)

    def reset(self, **_):
        return openenv.Observation()

    def _step_impl(self, action, **_):
        raise NotImplementedError


app = fastapi.FastAPI()
app.get("/live")(lambda: len(live))
app.mount("/larger", openenv.create_fastapi_app(Larger, Guess, Hint, max_concurrent_envs=SESSIONS))
app.mount("/echo", openenv.create_fastapi_app(Echo, openenv.CallToolAction, openenv.CallToolObservation))
uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([socket.socket(fileno=int(sys.argv[1]))])
