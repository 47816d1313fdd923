# A chat model has four guesses at a secret digit, and is told "Higher." or
# "Lower." after each. Those replies are masked out of the loss.
version: 1
name: hf-multi-turn
seed: 7
steps: 64
vars: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {path: data/secrets.jsonl, prompts_per_step: 5, samples_per_prompt: 8}
models:
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  game: {actor: "builtin:guessing-game"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 1e-5}
    trains: true
flow:
  - repeat:
      - {call: policy.turn, args: {max_new_tokens: 8}}
      - {call: game.step}
    until: done
    max_turns: 4
  - {call: advantage.grpo}
  - {call: trainer.train}
