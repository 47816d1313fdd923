# GRPO on whole episodes, from the result of calculator-sft.yaml. Only the final answer is
# rewarded, and the model finds out that it should always use its calculator.
#   callboard-head run configs/hf/calculator.yaml --out runs/hf-calculator
version: 1
name: hf-calculator
seed: 7
steps: 8
vars: {model: ../../runs/hf-calculator-sft/final/trainer}
data: {path: data/products.jsonl, prompts_per_step: 8, samples_per_prompt: 8}
models:
  agent: {actor: "python:callboard.agents:ToolAgent", config: {tools: ["calculator.py:calculate"], max_turns: 2}}
  policy:
    actor: python:callboard.hf:Policy
    config: {model: "${model}"}
    weights_from: trainer
  reward: {actor: "python:calculator.py:score"}
  advantage: {actor: "builtin:advantage"}
  trainer:
    actor: python:callboard.hf:Trainer
    config: {model: "${model}", learning_rate: 1e-5}
    trains: true
flow:
  - {call: agent.run, uses: policy, args: {max_new_tokens: 48}}
  - {call: reward.score}
  - {call: advantage.grpo}
  - {call: trainer.train}
evaluation:
  at_start: true
  data: {path: data/products-held-out.jsonl}
  flow:
    - {call: agent.run, uses: policy, args: {max_new_tokens: 48, temperature: 0}}
    - {call: reward.score}
