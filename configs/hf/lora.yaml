# lookup.yaml with LoRA and a KL term. Only the adapter goes to the policy, and
# the trainer with its adapter switched off is the reference.
version: 1
name: hf-lora
seed: 7
steps: 40
data: {path: data/lookups.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: &model HuggingFaceTB/SmolLM2-135M-Instruct}
    weights_from: trainer
  reward: {actor: "python:lookup.py:score"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: *model, learning_rate: 2e-4, lora: {rank: 16, alpha: 32}}
    trains: true
flow:
  - {call: policy.generate, args: {max_new_tokens: 16}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.log_probs, args: {adapter: false}, outputs: {log_probs: ref_log_probs}}
  - {call: trainer.train, args: {kl_weight: 0.01}}
evaluation:
  every_steps: 5
  at_start: true
  data: {path: data/lookups-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 16, temperature: 0}}
    - {call: reward.score}
