# Scores finished responses in one pass, and saves each row with its reward to
# rows.jsonl. For your own file: --set data.path=FILE, with the keys response and answer.
version: 1
name: score
data: {path: data/answers.jsonl, prompts_per_step: 256}
models:
  reward: {actor: "builtin:final-number-reward", replicas: 2}
flow:
  - {call: reward.score}
save_rows: true
