version: 1
name: fixture
seed: 0
steps: 4
data:
  path: /tmp/callboard-version-1-journal/data.jsonl
  prompts_per_step: 2
  samples_per_prompt: 4
  shuffle: true
models:
  policy:
    actor: "builtin:tiny-lm"
    replicas: 1
    ranks: 1
    collective: false
    trains: false
    weights_from: trainer
    sync: store
    config:
      hidden: 2
      max_prompt_tokens: 2
      max_response_tokens: 2
    start_timeout: 10m
  reward:
    actor: "builtin:match-reward"
    replicas: 1
    ranks: 1
    collective: false
    trains: false
    start_timeout: 10m
  filter:
    actor: "builtin:filter"
    replicas: 1
    ranks: 1
    collective: false
    trains: false
    start_timeout: 10m
  advantage:
    actor: "builtin:advantage"
    replicas: 1
    ranks: 1
    collective: false
    trains: false
    start_timeout: 10m
  trainer:
    actor: "builtin:tiny-lm"
    replicas: 1
    ranks: 1
    collective: true
    trains: true
    config:
      hidden: 2
      max_prompt_tokens: 2
      max_response_tokens: 2
    start_timeout: 10m
flow:
  - call: policy.generate
    name: policy.generate
    route: queue
    micro_batch_rows: 2
    deadline: 1h
    on_deadline: retry
  - repeat:
      - call: reward.score
        name: reward.score
        route: split
        deadline: 1h
        on_deadline: default
        defaults:
          reward: 0
    max_turns: 2
  - call: filter.varied
    name: filter.varied
    route: split
    deadline: 1h
    on_deadline: retry
    refill_rounds: 2
  - call: advantage.grpo
    name: advantage.grpo
    route: split
    deadline: 1h
    on_deadline: retry
  - call: trainer.train
    name: trainer.train
    route: balance
    deadline: 1h
    on_deadline: retry
evaluation:
  every_steps: 0
  at_start: false
  data:
    path: /tmp/callboard-version-1-journal/data.jsonl
  samples_per_prompt: 1
  flow:
    - call: policy.generate
      name: policy.generate
      route: split
      deadline: 1h
      on_deadline: retry
    - call: reward.score
      name: reward.score
      route: split
      deadline: 1h
      on_deadline: retry
checkpoint:
  every_steps: 0
  interval: 30m
  keep: 1
report:
  sample_every_steps: 10
  sample_rows: 8
max_staleness: 1
save_rows: false
deterministic: false
retries:
  infrastructure: 10
  user: 2
workdir: /tmp/callboard-version-1-journal
