# GRPO on word problems in GSM8K's format, for a node with four GPUs of 80 GB.
# The data here only shows the format: --set data.path=train.jsonl names yours.
# docs/huggingface.md shows how to try it on a CPU.
version: 1
name: gsm8k
seed: 7
steps: 200
vars: {model: Qwen/Qwen2.5-1.5B-Instruct}
data: {path: data/word-problems.jsonl, prompts_per_step: 16, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
    resources: {gpus: 1}
  reference:
    actor: python:callboard.hf:Reference
    config: {model: "${model}"}
    resources: {gpus: 1}
  reward: {actor: "builtin:final-number-reward"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", strategy: fsdp, learning_rate: 1e-6, gradient_checkpointing: true}
    replicas: 2
    trains: true
    resources: {gpus: 1}
flow:
  - call: policy.generate
    inputs: {prompt: question}
    args:
      system_prompt: "Solve the problem step by step. End with a line of the form: #### NUMBER"
      max_new_tokens: 512
      micro_batch_tokens: 131072
  - {call: reference.log_probs, outputs: {log_probs: ref_log_probs}, args: {micro_batch_tokens: 8192}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train, args: {clip: [0.2, 0.28], kl_weight: 0.001, micro_batch_tokens: 8192}}
checkpoint: {every_steps: 50}
