"""An agent on the openai package. It knows nothing of Callboard, and works with any server of that API."""

import openai


async def solve(prompt: str, answer: str, base_url: str, api_key: str) -> float:
    """A right answer earns 1, or half of that at the second try."""
    messages = [{"role": "user", "content": prompt}]
    async with openai.AsyncOpenAI(base_url=base_url, api_key=api_key) as client:
        for reward in (1.0, 0.5):
            completion = await client.chat.completions.create(model="any", messages=messages)
            reply = completion.choices[0].message.content
            if reply == answer:
                return reward
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": "?"}]
    return 0.0
