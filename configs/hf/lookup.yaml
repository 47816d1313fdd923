# GRPO teaches a small chat model to answer questions such as "A box has 31 pens,
# 75 cups, 12 hats and 40 keys. How many hats are there?" It suits a CPU.
version: 1
name: hf-lookup
seed: 7
steps: 40
vars: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {path: data/lookups.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  reward: {actor: "python:lookup.py:score"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 2e-5}
    trains: true
flow:
  - {call: policy.generate, args: {max_new_tokens: 16}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train}
evaluation:
  every_steps: 5
  at_start: true
  data: {path: data/lookups-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 16, temperature: 0}}
    - {call: reward.score}
