# The quickstart's task, with the reward in main.go. Callboard builds it.
version: 1
name: own-reward
seed: 7
steps: 200
data: {path: ../../configs/data/sort.jsonl, prompts_per_step: 64, samples_per_prompt: 8}
models:
  policy:    {actor: "builtin:tiny-lm", weights_from: trainer}
  reward:    {actor: "go:.:Reward", replicas: 2, config: {exact_share: 0.1}}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", trains: true}
flow:
  - {call: policy.generate}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train}
