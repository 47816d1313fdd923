# Trains the NumPy actors in actors.py by GRPO, with the advantages computed in Go.
version: 1
name: python-example
seed: 7
steps: 100
data: {path: codes.jsonl, prompts_per_step: 8, samples_per_prompt: 4}
models:
  policy:    {actor: "python:actors.py:Policy", replicas: 2, weights_from: trainer}
  reward:    {actor: "python:actors.py:reward", replicas: 2}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "python:actors.py:Trainer", replicas: 2, trains: true, config: {learning_rate: 2.0}}
flow:
  - {call: policy.generate}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train, route: balance, args: {mini_batch_rows: 16}}
checkpoint: {every_steps: 10}
