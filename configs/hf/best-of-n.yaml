# Samples 8 responses to each prompt, and saves the one that a reward model
# likes best to rows.jsonl. First run
#   callboard-head run configs/hf/reward-model.yaml --out runs/hf-reward-model
version: 1
name: hf-best-of-n
seed: 7
data: {path: data/sums-held-out.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
  reward:
    actor: python:callboard.hf:Reward
    config: {model: ../../runs/hf-reward-model/final/reward}
  filter: {actor: "builtin:filter"}
flow:
  - {call: policy.generate, args: {max_new_tokens: 32}}
  - {call: reward.score}
  - {call: filter.best, args: {keep_rows: 1}}
save_rows: true
