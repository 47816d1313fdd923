# Samples 16 responses to each prompt, and saves the one that a reward model
# likes best to rows.jsonl. First run
#   callboard-head run configs/reward-model.yaml --out runs/reward-model
# The policy is untrained. To use PPO's, add
#   --set models.policy.config.weights=./runs/ppo/final/trainer
version: 1
name: best-of-n
seed: 7
data: {path: data/sort-held-out.jsonl, prompts_per_step: 64, samples_per_prompt: 16}
models:
  policy: {actor: "builtin:tiny-lm"}
  reward: {actor: "builtin:tiny-reward", config: {weights: ../runs/reward-model/final/reward}}
  filter: {actor: "builtin:filter"}
flow:
  - {call: policy.generate}
  - {call: reward.score}
  - {call: filter.best, args: {keep_rows: 1}}
save_rows: true
