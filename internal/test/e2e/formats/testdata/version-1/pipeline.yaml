version: 1
name: fixture
steps: 4
data: {path: data.jsonl, prompts_per_step: 2, samples_per_prompt: 4}
models:
  policy:    {actor: "builtin:tiny-lm", config: &small {hidden: 2, max_prompt_tokens: 2, max_response_tokens: 2}, weights_from: trainer}
  reward:    {actor: "builtin:match-reward"}
  filter:    {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", config: *small, trains: true}
flow:
  - {call: policy.generate, route: queue, micro_batch_rows: 2}
  - {repeat: [{call: reward.score, on_deadline: default, defaults: {reward: 0}}], max_turns: 2}
  - {call: filter.varied, refill_rounds: 2}
  - {call: advantage.grpo}
  - {call: trainer.train, route: balance}
evaluation: {data: {path: data.jsonl}, flow: [{call: policy.generate}, {call: reward.score}]}
checkpoint: {keep: 1}
max_staleness: 1
