"""Environments that note when they open and close, and whose tool hangs until the test or the clean-up ends that."""

import asyncio
import os
import threading
import uuid

NOTES = os.environ["NOTES"]


def note(*words):
    with open(NOTES, "a") as file:
        print(*words, os.getpid(), file=file)


def hangs(prompt):
    return prompt.startswith("1") and not os.path.exists(f"{NOTES}.go")


class Blocking:
    def reset(self, prompt):
        self.prompt, self.name, self.closed = prompt, uuid.uuid4(), threading.Event()
        note("open", self.name)

    def wait(self) -> str:
        """Waits."""
        if hangs(self.prompt):
            note("hang", self.name)
        while hangs(self.prompt) and not self.closed.wait(0.02):
            pass
        return "1"

    def get_reward(self):
        return float(self.prompt[1])

    def close(self):
        self.closed.set()
        note("close", self.name)


class Awaiting(Blocking):
    async def reset(self, prompt):
        super().reset(prompt)

    async def wait(self) -> str:
        """Waits."""
        if hangs(self.prompt):
            note("hang", self.name)
        while hangs(self.prompt):
            await asyncio.sleep(0.02)
        return "1"

    async def aclose(self):
        await asyncio.sleep(0.05)
        self.close()
