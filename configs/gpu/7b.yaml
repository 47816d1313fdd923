# GRPO for a 7B model on one node of eight 80 GB GPUs, on which vLLM and the trainer take turns. It has not run on GPUs.
# The data here only shows the format: --set data.path=train.jsonl names yours.
#   callboard-head check configs/gpu/7b.yaml --simulate-gpus 8
version: 1
name: 7b
seed: 7
steps: 200
vars: {model: Qwen/Qwen2.5-7B-Instruct}
data: {path: ../data/word-problems.jsonl, prompts_per_step: 64, samples_per_prompt: 8}
models:
  policy:
    actor: builtin:vllm
    config: {model: "${model}", flags: [--max-model-len, "4096"]}
    weights_from: trainer
    replicas: 8
    resources: {gpus: 1}
    colocate: node
    start_timeout: 30m
  reward: {actor: "builtin:final-number-reward"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", strategy: fsdp, learning_rate: 1e-6, gradient_checkpointing: true}
    trains: true
    replicas: 8
    resources: {gpus: 1}
    colocate: node
    start_timeout: 30m
flow:
  - call: policy.generate
    inputs: {prompt: question}
    args:
      system_prompt: "Solve the problem step by step. End with a line of the form: #### NUMBER"
      max_new_tokens: 2048
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train, args: {clip: [0.2, 0.28], micro_batch_tokens: 16384}}
checkpoint: {every_steps: 50}
