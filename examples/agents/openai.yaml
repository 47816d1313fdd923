# Teaches a tiny model to name the larger of two digits, through an agent that needs `pip install openai`.
version: 1
name: openai-agent
seed: 7
steps: 20
data: {path: digits.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  agent:     {actor: "python:solver.py:solve"}
  policy:    {actor: "builtin:tiny-lm", weights_from: trainer, config: {alphabet: "?1234"}}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", trains: true, config: {alphabet: "?1234"}}
flow:
  - {call: agent.run, uses: policy, args: {max_new_tokens: 1}}
  - {call: advantage.grpo}
  - {call: trainer.train}
