# PPO against a learned reward. Only the evaluation sees the answers. First run
#   callboard-head run configs/hf/reward-model.yaml --out runs/hf-reward-model
version: 1
name: hf-ppo
seed: 7
steps: 64
vars: {model: HuggingFaceTB/SmolLM2-135M-Instruct, learned: ../../runs/hf-reward-model/final/reward}
data: {path: data/sums.jsonl, prompts_per_step: 16}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  reference:
    actor: python:callboard.hf:Reference
    config: {model: "${model}"}
  reward:
    actor: python:callboard.hf:Reward
    config: {model: "${learned}"}
  critic:
    actor: python:callboard.hf:Critic
    config: {model: "${learned}"}
    trains: true
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 5e-6}
    trains: true
  task: {actor: "builtin:final-number-reward"}
flow:
  - {call: policy.generate, args: {max_new_tokens: 32}}
  - {call: reference.log_probs, outputs: {log_probs: ref_log_probs}}
  - {call: reward.score}
  - {call: critic.values}
  - {call: advantage.gae, args: {kl_weight: 0.05, gamma: 1, lambda: 0.95}}
  - {call: critic.train, args: {epochs: 2, mini_batch_rows: 8}}
  - {call: trainer.train, args: {epochs: 2, mini_batch_rows: 8}}
evaluation:
  every_steps: 16
  at_start: true
  data: {path: data/sums-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 32, temperature: 0}}
    - {call: task.score, outputs: {reward: score}}
