# On-policy distillation: the student samples, and learns from how likely a teacher finds
# each of its tokens. Only the evaluation has a reward. The student is the result of sft.yaml,
# and the teacher that of dapo.yaml; any model with the student's tokenizer can be one.
version: 1
name: hf-distill
seed: 7
steps: 12
vars: {student: ../../runs/hf-sft/final/trainer}
data: {path: data/most.jsonl, prompts_per_step: 8, samples_per_prompt: 4}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${student}"}
    weights_from: trainer
  teacher:
    actor: python:callboard.hf:Reference
    config: {model: ../../runs/hf-dapo/final/trainer}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${student}", learning_rate: 1e-5, schedule: linear}
    trains: true
  reward: {actor: "python:lookup.py:score"}
flow:
  - {call: policy.generate, args: {max_new_tokens: 12}}
  - {call: teacher.log_probs, outputs: {log_probs: teacher_log_probs}}
  - {call: trainer.train, args: {loss: "python:distill.py:reverse_kl"}}
evaluation:
  every_steps: 12
  at_start: true
  data: {path: data/most-held-out.jsonl}
  flow:
    - {call: policy.generate, args: {max_new_tokens: 12, temperature: 0}}
    - {call: reward.score}
