# Teaches distilgpt2 to finish reviews on a positive note, by GRPO against a
# sentiment classifier. It needs no GPU; docs/huggingface.md has the set-up.
version: 1
name: sentiment
seed: 7
steps: 16
vars: {model: distilbert/distilgpt2}
data: {path: data/openings.jsonl, prompts_per_step: 8, samples_per_prompt: 4}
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
    config: {model: distilbert/distilbert-base-uncased-finetuned-sst-2-english, label: POSITIVE}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 6e-5}
    replicas: 2
    trains: true
flow:
  - {call: policy.generate, args: {max_new_tokens: 12}}
  - {call: reference.log_probs, outputs: {log_probs: ref_log_probs}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train, args: {kl_weight: 0.05}}
checkpoint: {every_steps: 16, keep: 1}
