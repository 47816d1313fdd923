# GRPO on two weighted rewards, without the groups that teach nothing, and
# without a reference; ../gsm8k.yaml has one.
# For RLOO or REINFORCE++, change the advantage's call to one of
# advantage.rloo, advantage.reinforce_pp and advantage.reinforce_pp_baseline:
#   callboard-head run configs/hf/grpo.yaml --set flow.advantage.grpo.call=advantage.rloo
version: 1
name: hf-grpo
seed: 7
steps: 64
vars: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {path: data/sums.jsonl, prompts_per_step: 4, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  reward:
    rewards:
      match: {actor: "builtin:final-number-reward"}
      brevity: {actor: "builtin:brevity-reward", config: {max_characters: 200}, weight: 0.1}
  filter: {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 5e-6}
    trains: true
flow:
  - {call: policy.generate, args: {max_new_tokens: 32}}
  - {call: reward.score}
  - {call: filter.varied, refill_rounds: 2}
  - {call: advantage.grpo}
  - {call: trainer.train}
evaluation:
  every_steps: 16
  data: {path: data/sums-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 32, temperature: 0}}
    - {call: reward.score}
