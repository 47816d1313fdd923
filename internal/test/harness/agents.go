package harness

import "fmt"

// Agents writes a pipeline of 3 stages in which the test actor Talker, with this config, trains the built-in model.
func (e *Env) Agents(config string) string {
	const model = `actor: "builtin:tiny-lm", config: {max_prompt_tokens: 8, max_response_tokens: 32}`
	return e.Pipeline(40, 4, fmt.Sprintf(`seed: 3
models:
  agent: {actor: $Talker, replicas: 2, config: %s}
  policy: {%s, replicas: 2, weights_from: trainer}
  advantage: {actor: "builtin:advantage"}
  trainer: {%[2]s, replicas: 2, trains: true}
flow:
  - {call: agent.run, uses: policy, args: {max_new_tokens: 3, temperature: 0.9}}
  - {call: advantage.grpo}
  - {call: trainer.train}
`, config, model))
}
