# lookup.yaml with LoRA and a KL term. Only the adapter goes to the policy, and
# the trainer with its adapter switched off is the reference.
extends: lookup.yaml
name: hf-lora
models:
  trainer:
    config: {learning_rate: 2e-4, lora: {rank: 16, alpha: 32}}
flow:
  - {call: policy.generate, args: {max_new_tokens: 16}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.log_probs, args: {adapter: false}, outputs: {log_probs: ref_log_probs}}
  - {call: trainer.train, args: {kl_weight: 0.01}}
