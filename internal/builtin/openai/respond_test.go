package openai

import (
	"encoding/json"
	"errors"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// scripted has a preset's tokenizer give these answers. python/tests/engines runs the real one.
func scripted(t *testing.T, p *Preset, answers ...string) (asked *strings.Builder) {
	idle, asked := exec.Command("sleep", "600"), new(strings.Builder)
	must(t, idle.Start())
	p.tokenizer.child, p.tokenizer.requests = idle, asked
	p.tokenizer.answers = json.NewDecoder(strings.NewReader(strings.Join(answers, "\n")))
	return asked
}

func TestAnAgentsRequestReachesTheEngineAsTokensWithItsOwnLimits(t *testing.T) {
	s := new(SGLang)
	s.SetDefaults()
	engine := attach(t, &s.Preset, `{"choices":[{"text":"","token_ids":[5,6,7],"logprobs":{"token_logprobs":[-1,-2,-3]}}]}`)
	s.client.api = s.server.root
	tokenizer := scripted(t, &s.Preset,
		`{"value":{"context":[1,2,3],"question":{"max_new_tokens":9,"stop":["!"]}}}`,
		`{"value":{"reply":{"ending":"stop"},"length":2}}`,
		`{"value":{"context":[1,2,3,4],"question":{},"reply":{"ending":"full"}}}`,
		`{"error":"the template refuses","invalid":true}`)
	var args PolicyArgs
	args.SetDefaults()
	in := Requests{Request: []json.RawMessage{[]byte(`{"continues":2}`)}, EarlierTokens: [][]int32{{1, 2}}}

	out, err := s.Respond(rows(t, 1), in, args)
	must(t, err)
	equal(t, out, Replies{[]json.RawMessage{[]byte(`{"ending":"stop"}`)}, [][]int32{{1, 2, 3}}, [][]int32{{5, 6}}, [][]float32{{-1, -2}}})
	if sent := strings.Join(engine(), "\n"); !regexp.MustCompile(`^/completions .*"max_tokens":9,.*"prompt":\[1,2,3\],.*"stop":\["!"\]`).MatchString(sent) {
		t.Errorf("the engine was sent %s", sent)
	}
	if asked := tokenizer.String(); !strings.Contains(asked, `"earlier":[1,2]`) || !strings.Contains(asked, `"tokens":[5,6,7]`) {
		t.Errorf("the tokenizer was asked %s", asked)
	}

	out, err = s.Respond(rows(t, 1), in, args)
	must(t, err)
	equal(t, out, Replies{[]json.RawMessage{[]byte(`{"ending":"full"}`)}, [][]int32{{1, 2, 3, 4}}, [][]int32{nil}, [][]float32{nil}})
	equal(t, engine(), nil)

	_, err = s.Respond(rows(t, 1), in, args)
	equal(t, isInvalid(err), true)
	s.tokenizer.absence = errors.New("it is a GGUF file")
	_, err = s.Respond(rows(t, 1), in, args)
	fails(t, err, "an agent needs the tokenizer")
}
