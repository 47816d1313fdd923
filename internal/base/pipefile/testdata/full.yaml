# Every key, most of them away from its default.
version: 1
name: full
seed: 18446744073709551615
steps: 200
data: {path: data/sort.jsonl, prompts_per_step: 32, samples_per_prompt: 8, shuffle: no}
models:
  policy: &engine
    actor: python:engine.py:Policy
    replicas: 2
    ranks: 4
    weights_from: trainer
    python: .venv/bin/python
    config: {temperature: 1.0, rate: 1e-5, stop: ["</s>", no], dir: ./as-typed, nested: {none: null, ok: true}}
    env: {NCCL_DEBUG: 1, MASK: 010}
    resources: {gpus: 0.5, cpus: 2, memory: 1.5GiB}
    on: {nvidia.com/gpu: true}
    start_timeout: 90s
  reference:
    <<: *engine
    actor: python:my_package.models:Reference
    weights_from: null
    python: python3.12
    collective: Y
  reward: {actor: "exec:../bin/reward:Reward"}
  trainer: {actor: "go:.:Trainer", trains: true}
flow:
  - call: policy.generate
    args:
      prompt: |
        Réponds :
          "vite"
  - {call: reference.log_probs, route: stride, inputs: {tokens: response}, outputs: {log_probs: ref_log_probs}, cast: bf16}
  - {call: reward.score, name: first, deadline: 1h30m}
  - {call: trainer.train, route: balance, balance_by: [prompt, response]}
checkpoint: {every_steps: 20, keep: 3}
max_staleness: 1
save_rows: true
deterministic: true
retries: {infrastructure: 0, user: 5}
setup:
  - {run: pip install -r requirements.txt, on: {pool: gpu}, retries: 2, timeout: 1m}
workdir: ..
