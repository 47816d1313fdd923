package openai

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
)

// echo answers with some of each request's fields.
func echo(t *testing.T, keys ...string) *Compatible {
	return connect(t, nil, func(w http.ResponseWriter, _ *http.Request, body object) {
		var values []any
		for _, key := range keys {
			values = append(values, body[key])
		}
		encoded, _ := json.Marshal(values)
		say(w, string(encoded))
	})
}

func ask(t *testing.T, c *Compatible, record string, args object) (*batching.Batch, error) {
	var fields map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(record), &fields))
	columns := map[string]batching.Column{}
	for name, field := range fields {
		columns[name] = jsonColumn(t, field)
	}
	return actortest.Call(rows(t, 1), c, "generate", batchOf(t, columns), args)
}

func responseOf(t *testing.T, out *batching.Batch, err error) string {
	t.Helper()
	must(t, err)
	samples, err := codecOfSamples.Decode(out, nil)
	must(t, err)
	return samples.Response[0]
}

const withImage = `{"prompt": [{"role": "user", "content": [{"image_url": {"url": "a.png"}, "type": "image_url"}]}]}`

func TestRecordsReachTheServerAsTheyWouldATemplate(t *testing.T) {
	const hi = `{"content":"hi","role":"user"}`
	c := echo(t, "messages", "tools", "continue_final_message")
	for record, want := range map[string]string{
		`{"prompt": [{"role": "user", "content": [{"type": "text", "text": "hi"}], "name": null}], "tools": null}`: `[[` + hi + `],null,null]`,
		`{"prompt": [` + hi + `, {"role": "assistant", "content": "Well,"}]}`:                                      `[[` + hi + `,{"content":"Well,","role":"assistant"}],null,true]`,
		`{"prompt": [` + hi + `, {"role": "assistant", "content": ""}]}`:                                           `[[` + hi + `],null,null]`,
		`{"prompt": [` + hi + `], "tools": [{"name": "f", "description": null}]}`:                                  `[[` + hi + `],[{"function":{"name":"f"},"type":"function"}],null]`,
		withImage: `[[{"content":[{"image_url":{"url":"a.png"},"type":"image_url"}],"role":"user"}],null,null]`,
	} {
		out, err := ask(t, c, record, nil)
		equal(t, responseOf(t, out, err), want)
	}
}

func TestWhatATrainerWouldMisreadIsRefused(t *testing.T) {
	c := connect(t, nil, always(`{"prompt_token_ids":[7],"choices":[{"message":{"content":"4","reasoning":"hm"},"token_ids":[0],"logprobs":{"content":[{"logprob":-1}]}}]}`))
	c.forTraining, c.imported, c.cutsLogProbs = true, true, true
	for _, each := range []struct {
		record string
		args   object
		want   string
	}{
		{withImage, nil, "reads only text"},
		{`{"prompt": "hi", "tools": [{"name": "f"}]}`, nil, "no place for its tools"},
		{`{"prompt": "hi"}`, object{"top_p": 0.9}, "after top_p"},
		{`{"prompt": "hi"}`, object{"extra": object{"temperature": 0.5}}, "extra cannot set temperature"},
		{`{"prompt": "hi"}`, object{"chat": true}, "remove its parsers"},
	} {
		_, err := ask(t, c, each.record, each.args)
		fails(t, err, each.want)
	}
}

func TestTokensCarryTheirTemperature(t *testing.T) {
	out, err := ask(t, echo(t), `{"prompt": "hi"}`, object{"temperature": 0.7})
	must(t, err)
	tokens, _ := out.Column("response_tokens")
	equal(t, tokens.Origin(), `{"temperature":0.7,"sampler":"server"}`)
}

func TestCallsThatAServerHasParsedStayInTheResponse(t *testing.T) {
	out, err := ask(t, connect(t, nil, always(`{"choices":[{"message":{"content":null,"tool_calls":[{"function":{"name":"f"}}]}}]}`)), `{"prompt": "hi"}`, nil)
	equal(t, responseOf(t, out, err), `{"name":"f"}`)
}

func TestAPromptThatTheServerFindsTooLongIsDropped(t *testing.T) {
	c := connect(t, nil, func(w http.ResponseWriter, _ *http.Request, body object) {
		if body["prompt"] == "long" {
			http.Error(w, `{"error":{"message":"This model's maximum context length is 8 tokens."}}`, http.StatusBadRequest)
		} else {
			say(w, "yes")
		}
	})
	ctx := rows(t, 2)
	out, err := generate(ctx, c, "long", "short")
	must(t, err)
	equal(t, out.Response, []string{"", "yes"})
	equal(t, actor.Metrics(ctx).Values()["rows_without_log_probs"], 1)
	_, err = ask(t, c, `{"prompt": "long"}`, nil)
	fails(t, err, `the prompt "long" is too long`)
}

func TestTemplatedTextGetsOneStartTokenAndNoSecondTemplate(t *testing.T) {
	// Each character is a token, and < is the start token.
	c := connect(t, nil, func(w http.ResponseWriter, r *http.Request, body object) {
		text, _ := body["prompt"].(string)
		if body["messages"] != nil {
			text = "<[?]"
		}
		if body["add_special_tokens"] == true {
			text = "<" + text
		}
		if strings.HasSuffix(r.URL.Path, "/tokenize") {
			_ = json.NewEncoder(w).Encode(object{"tokens": []rune(text)})
		} else {
			fmt.Fprintf(w, `{"choices":[{"text":"%v","prompt_token_ids":[1],"token_ids":[1],"logprobs":{"token_logprobs":[0]}}]}`, body["prompt"])
		}
	})
	c.forTraining, c.server = true, &server{root: c.client.api, stop: func() {}}
	for _, each := range []struct {
		prompt string
		chat   bool
		want   any
	}{{"a", false, "a"}, {"<[a]", false, []rune("<[a]")}, {"[a]", false, []rune("<[a]")}, {"<[a]", true, []rune("<[a]")}, {"[1] a", true, nil}} {
		out, err := ask(t, c, fmt.Sprintf(`{"prompt": %q}`, each.prompt), object{"chat": each.chat})
		equal(t, responseOf(t, out, err), fmt.Sprint(each.want))
	}
}
