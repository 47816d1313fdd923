# GRPO for a 32B model on four nodes of eight 80 GB GPUs. It has not run on GPUs.
# vLLM has two nodes and the trainer two, and the next step is sampled while this one trains.
# Start the workers with --store-size 160GiB, and give the trainer's nodes RDMA.
# The data here only shows the format: --set data.path=train.jsonl names yours.
#   callboard-head check configs/gpu/32b.yaml --workers 4 --simulate-gpus 8 --store-size 160GiB
extends: 7b.yaml
max_staleness: 1
vars: {model: Qwen/Qwen2.5-32B-Instruct}
data: {prompts_per_step: 128}
models:
  policy:
    config: {flags: [--max-model-len, "8192"]}
    replicas: 4
    resources: {gpus: 4}
    colocate: null
    start_timeout: 1h
  trainer: {replicas: 16, colocate: null, start_timeout: 1h}
flow:
  policy.generate: {args: {max_new_tokens: 4096}}
  trainer.train: {args: {micro_batch_tokens: 8192}}
checkpoint: {keep: 1}
