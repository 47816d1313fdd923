# On-policy distillation: the student samples, and learns from how likely a larger
# teacher finds each of its tokens. No reward is trained on; the evaluation has one.
version: 1
name: hf-distill
seed: 7
steps: 20
data: {path: data/lookups.jsonl, prompts_per_step: 16, samples_per_prompt: 2}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: &model HuggingFaceTB/SmolLM2-135M-Instruct}
    weights_from: trainer
  teacher:
    actor: python:callboard.hf:Reference
    config: {model: HuggingFaceTB/SmolLM2-360M-Instruct}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: *model, learning_rate: 3e-5, schedule: linear}
    trains: true
  reward: {actor: "python:lookup.py:score"}
flow:
  - {call: policy.generate, args: {max_new_tokens: 16}}
  - {call: teacher.log_probs, outputs: {log_probs: teacher_log_probs}}
  - {call: trainer.train, args: {loss: "python:distill.py:reverse_kl"}}
evaluation:
  every_steps: 10
  at_start: true
  data: {path: data/lookups-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 16, temperature: 0}}
    - {call: reward.score}
