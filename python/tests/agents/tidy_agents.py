"""Agents whose clean-up takes its time. They misbehave on one row in eight."""

import asyncio
import os
import time

import openai

import callboard


def note(what):
    with open(os.environ["NOTES"], "a") as notes:
        notes.write(f"{what} {callboard.current().row_ids[0]} {os.getpid()}\n")


def is_odd():
    return callboard.current().row_ids[0] % 8 == 0


async def refused(prompt, base_url=None, api_key=None):
    note("open")
    try:
        if is_odd():
            note("hang")
        client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)
        messages = [{"role": "user", "content": "\N{SNOWMAN}" if is_odd() else prompt}]
        await client.chat.completions.create(model="any", messages=messages)
    finally:
        await asyncio.sleep(0.05)
        note("close")
    return 1.0


def polling(prompt, base_url, api_key):
    note("open")
    try:
        if is_odd():
            note("hang")
        while is_odd():
            time.sleep(0.01)
    finally:
        time.sleep(0.05)
        note("close")
    return 1.0
