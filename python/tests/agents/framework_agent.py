"""An agent on OpenAI's Agents SDK, which earns its reward by handing a tool the larger digit."""

import agents
import openai

agents.set_tracing_disabled(True)


@agents.function_tool
async def submit(context: agents.RunContextWrapper[list], digit: str) -> str:
    """Submits a digit."""
    context.context.append(digit)
    return "?"


async def solve(prompt: str, answer: str, base_url: str, api_key: str) -> float:
    model = agents.OpenAIChatCompletionsModel("any", openai.AsyncOpenAI(base_url=base_url, api_key=api_key))
    agent, submitted = agents.Agent(name="solver", model=model, tools=[submit]), []
    try:
        await agents.Runner.run(agent, prompt, context=submitted, max_turns=2)
    except agents.MaxTurnsExceeded:
        return 0
    return 0.5 * bool(submitted) + 0.5 * (submitted == [answer])
