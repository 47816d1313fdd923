# GRPO on two weighted rewards, without the groups that teach nothing.
# For RLOO or REINFORCE++, change the advantage's call to one of
# advantage.rloo, advantage.reinforce_pp and advantage.reinforce_pp_baseline:
#   callboard-head run configs/grpo.yaml --set flow.advantage.grpo.call=advantage.rloo
version: 1
name: grpo
seed: 7
steps: 100
data: {path: data/sort.jsonl, prompts_per_step: 64, samples_per_prompt: 8}
models:
  policy:    {actor: "builtin:tiny-lm", weights_from: trainer}
  reference: {actor: "builtin:tiny-lm"}
  reward:
    rewards:
      match:   {actor: "builtin:match-reward"}
      brevity: {actor: "builtin:brevity-reward", config: {free_characters: 6, max_characters: 8}, weight: 0.1}
  filter:    {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", trains: true}
flow:
  - {call: policy.generate}
  - {call: reward.score}
  - {call: filter.varied, refill_rounds: 2}
  - {call: reference.log_probs, outputs: {log_probs: ref_log_probs}}
  - {call: advantage.grpo}
  # RLOO's advantages are small, and the default bonus of 0.1 would drown them.
  - {call: trainer.train, args: {entropy_bonus: 0.04}}
evaluation:
  every_steps: 20
  at_start: true
  data: {path: data/sort-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {temperature: 0}}
    - {call: reward.score}
