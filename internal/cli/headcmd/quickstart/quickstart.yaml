# yaml-language-server: $schema=pipeline.schema.json
# Teaches a small language model to sort digits, by GRPO. It needs no GPU.
version: 1
name: quickstart
seed: 7
steps: 200
data: {path: data/sort.jsonl, prompts_per_step: 64, samples_per_prompt: 8}
models:
  policy:    {actor: "builtin:tiny-lm", replicas: 2, weights_from: trainer}
  reference: {actor: "builtin:tiny-lm"}
  reward:    {actor: "builtin:match-reward", replicas: 3}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", replicas: 2, trains: true}
flow:
  - {call: policy.generate, route: split}
  - {call: reference.log_probs, route: stride, outputs: {log_probs: ref_log_probs}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train, route: balance}
checkpoint: {every_steps: 20}
max_staleness: 0
