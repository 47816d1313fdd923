# Trains a reward model on pairs of replies to sums. ppo.yaml and best-of-n.yaml
# look for the result where this command leaves it:
#   callboard-head run configs/hf/reward-model.yaml --out runs/hf-reward-model
version: 1
name: hf-reward-model
seed: 7
data: {path: data/pairs.jsonl, prompts_per_step: 16}
models:
  reward:
    actor: python:callboard.hf:RewardTrainer
    config: {model: HuggingFaceTB/SmolLM2-135M-Instruct, learning_rate: 2e-5}
    trains: true
flow:
  - {call: reward.train}
evaluation:
  every_steps: 8
  at_start: true
  data: {path: data/pairs-held-out.jsonl}
  flow:
    - {call: reward.compare}
