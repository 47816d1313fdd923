"""An agent that has several ways to talk, and notes what it is told of each request."""

import concurrent.futures
import json
import urllib.request


def talk(prompt: str, base_url: str, api_key: str) -> dict:
    seen = []

    def ask(*messages):
        body = json.dumps({"messages": messages, "temperature": 0}).encode()
        request = urllib.request.Request(f"{base_url}/chat/completions", body, {"Authorization": f"Bearer {api_key}"})
        with urllib.request.urlopen(request) as response:
            answer = json.load(response)
        reply = answer["choices"][0]["message"]
        seen.append([answer["usage"]["prompt_tokens"], answer["usage"]["completion_tokens"], reply["content"]])
        return [*messages, reply]

    def user(text):
        return {"role": "user", "content": text}

    history = ask(user(prompt))
    if prompt == "rewrite":
        history = ask(user("in short " + history[-1]["content"][:2]))
    elif prompt == "parallel":
        with concurrent.futures.ThreadPoolExecutor() as pool:
            history, *_ = pool.map(lambda word: ask(*history, user(word)), ["one", "two", "three"])
    elif prompt == "delegate":
        history = ask(*history, user(ask(user("help"))[-1]["content"]))
    history = ask(*history, user("more"))
    return {"score": len(set(history[-1]["content"])), "seen": seen}
