package disclose

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
)

func filtered(t *testing.T, text string) (before, after string) {
	t.Helper()
	var values map[string]any
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		t.Fatal(err)
	}
	whole, _ := json.Marshal(values)
	shown, _ := json.Marshal(Settings(values))
	return string(whole), string(shown)
}

// places are all that take an actor's settings.
var places = []string{
	"models: {m: {config: $}}", "models: {env: {config: {nested: [{deep: $}]}}}", "flow: [{args: $}]", "flow: [{defaults: $}]",
	"flow: [{repeat: [{args: $}]}]", "evaluation: {flow: [{args: $}]}",
}

func TestSecretsStayIn(t *testing.T) {
	pipelines := []string{
		"models: {m: {env: {name: x7777, N: 7777}}}", "setup: [{run: login 7777}]", `data: {path: ["https://host.invalid/a?sig=7777"]}`,
		`models: {m: {actor: "exec:https://7777@host.invalid"}}`,
	}
	for _, settings := range []string{
		"{api_key: sk-7777}", "{nobody_would_guess: x7777}", "{password: 7777}", "{apiKey: 7777}", "{db_pin: 7777}", "{hf_token: 7777}",
		`{model: "https://me:7777@host.invalid"}`, `{path: "host.invalid/a?token=7777"}`, `{path: "me:7777@host.invalid"}`,
		`{url: "https://host.invalid/hooks/7777"}`, `{name: Bearer 7777}`, "{auth: {name: x7777}}", "{headers: {mode: x7777}}",
		"{flags: [--api-key, 7777]}", "{env: {model: x7777}}", `{weights: {"https://7777@host.invalid": 1}}`, "{secret_name: x7777}",
		"{tokens: {judge_model: x7777}}", "{name: sk-7777}", "{access_code: 7777}",
	} {
		for _, place := range places {
			pipelines = append(pipelines, strings.Replace(place, "$", settings, 1))
		}
	}
	for _, text := range pipelines {
		if _, shown := filtered(t, text); strings.Contains(shown, "7777") {
			t.Errorf("%s is shown as %s", text, shown)
		}
	}
}

func TestHyperparametersLeave(t *testing.T) {
	pipelines := []string{`{name: my run, data: {path: /data/day=1/a b.jsonl}, models: {config: {actor: "python:a.py:B"}}, flow: [{call: a.b, inputs: {prompt: q}}]}`}
	for _, place := range places {
		pipelines = append(pipelines, strings.Replace(place, "$", `{model: Qwen/Qwen2.5-1.5B-Instruct, aggregation: token-mean, kl_estimator: k3,
  max_new_tokens: 512, eos_token_id: 2, cost_per_token: 0.1, learning_rate: 1e-06, clip: [0.2, 0.28], use_auth: false, lora: {rank: 8, target_modules: [q_proj]}}`, 1))
	}
	for _, text := range pipelines {
		if whole, shown := filtered(t, strings.ReplaceAll(text, "\n", "")); shown != whole {
			t.Errorf("%s is shown as %s", whole, shown)
		}
	}
}

func TestMessagesLoseTheCredentialsOfURLs(t *testing.T) {
	text, _ := json.Marshal([]string{`Post "https://me:7&7@7@host.invalid/v1?a=7&b=7": refused`, "db://me:7/7@host.invalid", "see http://host.invalid/a\nor mail me@host.invalid?"})
	want, _ := json.Marshal([]string{`Post "https://(hidden)@host.invalid/v1?(hidden)": refused`, "db://(hidden)@host.invalid", "see http://host.invalid/a\nor mail me@host.invalid?"})
	if got := Messages(text); string(got) != string(want) {
		t.Errorf("got %s", got)
	}
}
