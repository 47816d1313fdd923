# Shows a model how to call a calculator. The conversations use it only for the hardest
# products, which is too seldom for so small a model. calculator.yaml goes on from here:
#   callboard-head run configs/hf/calculator-sft.yaml --out runs/hf-calculator-sft
version: 1
name: hf-calculator-sft
seed: 7
vars: {model: HuggingFaceTB/SmolLM2-135M-Instruct}
data: {path: data/products-conversations.jsonl, prompts_per_step: 8}
models:
  trainer:
    actor: python:callboard.hf:Trainer
    config: {<<: &lm {model: "${model}", chat_template: tools.jinja}, learning_rate: 1e-4, schedule: cosine}
    trains: true
  # These three only evaluate.
  policy: {actor: "python:callboard.hf:Policy", config: *lm, weights_from: trainer}
  agent: {actor: "python:callboard.agents:ToolAgent", config: {tools: ["calculator.py:calculate"], max_turns: 2}}
  reward: {actor: "python:calculator.py:score"}
flow:
  - {call: trainer.sft}
evaluation:
  at_start: true
  data: {path: data/products-held-out.jsonl}
  flow:
    - {call: agent.run, uses: policy, args: {max_new_tokens: 48, temperature: 0}}
    - {call: reward.score}
