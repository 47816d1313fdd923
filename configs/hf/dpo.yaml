# DPO on a right and a wrong reply to each question, from the result of sft.yaml. The
# reference is a frozen copy that the trainer keeps. dapo.yaml goes on from here:
#   callboard-head run configs/hf/dpo.yaml --out runs/hf-dpo
version: 1
name: hf-dpo
seed: 7
vars: {beta: 0.5}
data: {path: data/most-pairs.jsonl, prompts_per_step: 16}
models:
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: ../../runs/hf-sft/final/trainer, learning_rate: 5e-6, schedule: linear}
    trains: true
flow:
  - {call: trainer.dpo, args: {beta: "${beta}"}}
evaluation:
  every_steps: 12
  at_start: true
  data: {path: data/most-held-out.jsonl}
  flow:
    - {call: trainer.dpo_loss, args: {beta: "${beta}"}}
