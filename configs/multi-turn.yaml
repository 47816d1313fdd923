# Teaches a small model to find a secret digit in four guesses. After each one
# the game says > or <. A policy that ignores that wins at most 4 games in 10.
version: 1
name: multi-turn
seed: 7
steps: 150
data: {path: data/secrets.jsonl, prompts_per_step: 10, samples_per_prompt: 32}
models:
  policy:    {actor: "builtin:tiny-lm", config: &model {alphabet: "0123456789<>?"}, weights_from: trainer}
  game:      {actor: "builtin:guessing-game", config: {higher: ">", lower: "<", unreadable: "?"}}
  advantage: {actor: "builtin:advantage"}
  trainer:   {actor: "builtin:tiny-lm", config: *model, trains: true}
flow:
  - repeat:
      - {call: policy.turn, args: {max_new_tokens: 1}}
      - {call: game.step}
    until: done
    max_turns: 4
  - {call: advantage.grpo}
  - {call: trainer.train}
