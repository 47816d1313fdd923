# PPO against a learned reward. Only the evaluation sees the answers. First run
#   callboard-head run configs/reward-model.yaml --out runs/reward-model
version: 1
name: ppo
seed: 7
steps: 100
data: {path: data/sort.jsonl, prompts_per_step: 256}
models:
  policy:    {actor: "builtin:tiny-lm", weights_from: trainer}
  reference: {actor: "builtin:tiny-lm"}
  reward:    {actor: "builtin:tiny-reward", config: {weights: ../runs/reward-model/final/reward}}
  critic:    {actor: "builtin:tiny-critic", trains: true}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", trains: true}
  task:      {actor: "builtin:match-reward"}
flow:
  - {call: policy.generate}
  - {call: reference.log_probs, outputs: {log_probs: ref_log_probs}}
  - {call: reward.score}
  - {call: critic.values}
  - {call: advantage.gae, args: {kl_weight: 0.05, gamma: 1, lambda: 0.95}}
  - {call: critic.train, args: {epochs: 2, mini_batch_rows: 128}}
  - {call: trainer.train, args: {epochs: 2, mini_batch_rows: 128}}
evaluation:
  every_steps: 20
  at_start: true
  data: {path: data/sort-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {temperature: 0}}
    - {call: task.score, outputs: {reward: score}}
