# Trains a reward model on pairs of attempts at sorting digits. ppo.yaml and
# best-of-n.yaml look for the result where this command leaves it:
#   callboard-head run configs/reward-model.yaml --out runs/reward-model
version: 1
name: reward-model
seed: 7
steps: 160
data: {path: data/pairs.jsonl, prompts_per_step: 256}
models:
  reward: {actor: "builtin:tiny-reward", trains: true}
flow:
  - {call: reward.train}
evaluation:
  every_steps: 40
  at_start: true
  data: {path: data/pairs-held-out.jsonl}
  flow:
    - {call: reward.compare}
