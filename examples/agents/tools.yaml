# Teaches a tiny model to read a safe's code with one tool, and to enter it with another.
# For tiny-lm, a reply that starts with the alphabet's n-th character calls the n-th tool: ? is peek, and ! is unlock.
version: 1
name: tool-agent
seed: 7
steps: 60
data: {path: digits.jsonl, prompts_per_step: 4, samples_per_prompt: 16}
models:
  agent:
    actor: "python:callboard.agents:ToolAgent"
    config: {environment: "python:safe.py:Safe", max_turns: 2}
  policy:    {actor: "builtin:tiny-lm", weights_from: trainer, config: {alphabet: "?!1234"}}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", trains: true, config: {alphabet: "?!1234"}}
flow:
  - {call: agent.run, uses: policy, args: {max_new_tokens: 2}}
  - {call: advantage.grpo}
  - {call: trainer.train}
