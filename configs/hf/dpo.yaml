# DPO on a right and a wrong reply to each question, from the result of sft.yaml.
# dapo.yaml goes on from here:
#   callboard-head run configs/hf/dpo.yaml --out runs/hf-dpo
version: 1
name: hf-dpo
seed: 7
data: {path: data/most-pairs.jsonl, prompts_per_step: 16}
models:
  reference:
    actor: python:callboard.hf:Reference
    config: {model: &model ../../runs/hf-sft/final/trainer}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: *model, learning_rate: 5e-6, schedule: linear}
    trains: true
flow:
  - {call: reference.pair_log_probs}
  - {call: trainer.dpo, args: {beta: 0.5}}
evaluation:
  every_steps: 12
  at_start: true
  data: {path: data/most-held-out.jsonl}
  flow:
    - {call: reference.pair_log_probs}
    - {call: trainer.dpo_loss, args: {beta: 0.5}}
