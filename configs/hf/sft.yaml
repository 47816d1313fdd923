# Supervised fine-tuning on conversations such as "A box has 31 pens, 75 cups, 12 hats
# and 40 keys. What does it have most of?", "75 cups." dpo.yaml goes on from here:
#   callboard-head run configs/hf/sft.yaml --out runs/hf-sft
version: 1
name: hf-sft
seed: 7
data: {path: data/most-conversations.jsonl, prompts_per_step: 8}
models:
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: HuggingFaceTB/SmolLM2-135M-Instruct, learning_rate: 5e-5, schedule: cosine}
    trains: true
flow:
  - {call: trainer.sft}
evaluation:
  every_steps: 8
  at_start: true
  data: {path: data/most-held-out.jsonl}
  flow:
    - {call: trainer.sft_loss}
