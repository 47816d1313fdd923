# GRPO as DAPO runs it, from the result of dpo.yaml: a higher upper clip, a mean over
# tokens, no KL term, and neither groups with equal rewards nor responses that were cut off.
#   callboard-head run configs/hf/dapo.yaml --out runs/hf-dapo
version: 1
name: hf-dapo
seed: 7
steps: 16
vars: {model: ../../runs/hf-dpo/final/trainer}
data: {path: data/most.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  reward: {actor: "python:lookup.py:score"}
  filter: {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 1e-5, warmup_steps: 2, schedule: cosine}
    trains: true
flow:
  - {call: policy.generate, args: {max_new_tokens: 12}}
  - {call: reward.score}
  - {call: filter.varied, refill_rounds: 2}
  - {call: advantage.grpo}
  - {call: trainer.train, args: {clip: [0.2, 0.28], dual_clip: 10, mask_truncated: true, mini_batch_rows: 32}}
evaluation:
  every_steps: 16
  at_start: true
  data: {path: data/most-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 12, temperature: 0}}
    - {call: reward.score}
