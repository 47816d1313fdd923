"""Agents on the openai package, for the task of the example: the larger of two digits."""

import openai


def plain(prompt: str, answer: str, base_url: str, api_key: str) -> float:
    client = openai.OpenAI(base_url=base_url, api_key=api_key)
    (model,) = client.models.list()
    return client.completions.create(model=model.id, prompt=prompt).choices[0].text == answer


async def streaming(prompt: str, base_url: str, api_key: str) -> str:
    client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)
    messages = [{"role": "user", "content": prompt}]
    stream = await client.chat.completions.create(model="any", messages=messages, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


async def talkative(prompt: str, base_url: str, api_key: str):
    client, messages = openai.AsyncOpenAI(base_url=base_url, api_key=api_key), [{"role": "user", "content": prompt}]
    try:
        while True:
            completion = await client.chat.completions.create(model="any", messages=messages)
            messages += [completion.choices[0].message, {"role": "user", "content": "??"}]
    except openai.BadRequestError as error:
        return {"reward": messages[1].content == "1", "is_full": error.code == "context_length_exceeded"}
