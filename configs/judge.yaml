# Has a model answer word problems and then judge its answers, and saves both to rows.jsonl.
# Each replica starts llama.cpp's server. Name its model with
#   --set models.lm.env.LLAMA_ARG_MODEL=/path/to/model.gguf
# docs/servers.md shows how to use a server that is already running, vLLM or SGLang.
version: 1
name: judge
seed: 7
data: {path: data/word-problems.jsonl, prompts_per_step: 8}
models:
  lm:
    actor: builtin:openai
    config:
      model: lm
      command: [llama-server, --host, "{{host}}", --port, "{{port}}"]
      max_requests: 4
    env: {LLAMA_ARG_MODEL: model.gguf}
flow:
  - call: lm.generate
    inputs: {prompt: question}
    args: {system_prompt: Solve the problem in a few words., max_new_tokens: 48, temperature: 0.7}
  - call: lm.judge
    args:
      template: |
        Problem: {{question}}
        Correct solution: {{answer}}
        Student's solution: {{response}}
        Did the student reach the correct result? Answer yes or no.
      scores: {"yes": 1, "no": 0}
      # llama.cpp can hold even a small model to those two words.
      extra: {grammar: 'root ::= "yes" | "no"'}
save_rows: true
