package episode

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/metricsreduce"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sampled is the token that the model writes, and that no text is tokenized as.
const sampled = 1000

// speaker has a token for each byte of a content. It writes this reply, as one token and then one of its stream.
func speaker(reply spec.Reply) Model {
	return func(_ context.Context, stream uint64, input *batching.Batch) (*batching.Batch, []byte, *wire.Failure) {
		requests, _ := input.Column("request")
		earlier, _ := input.Column("earlier_tokens")
		request, tokens := must(batching.AsJSON[spec.Request](requests))[0], slices.Clone(must(batching.AsRagged[int32](earlier))[0])
		text := request.Prompt
		for _, given := range request.Messages[request.Continues:] {
			var m message
			_ = json.Unmarshal(given, &m)
			text += string(m.Content)
		}
		for _, b := range []byte(text) {
			tokens = append(tokens, int32(b))
		}
		return must(batching.New(map[string]batching.Column{
			"reply": must(batching.FromJSON([]spec.Reply{reply})), "prompt_tokens": batching.FromRagged([][]int32{tokens}),
			"response_tokens": batching.FromRagged([][]int32{{sampled, int32(stream >> 40)}}).WithOrigin(`{"temperature":0.5}`), "log_probs": batching.FromRagged([][]float32{{-1, -2}}),
		})), nil, nil
	}
}

var saysHi = speaker(spec.Reply{Content: "hi", Written: "hi", Ending: spec.EndToken})

type agent struct {
	*Episode
	t   testing.TB
	ctx context.Context
}

func listen(t testing.TB) *Endpoint {
	e := must(Listen())
	t.Cleanup(e.Close)
	return e
}

func open(t testing.TB, e *Endpoint, model Model, change ...func(*rpc.Uses)) agent {
	uses := &rpc.Uses{Actor: &rpc.ActorID{Model: "policy"}, MaxRequests: 1 << 20, MaxTokens: 1 << 30}
	for _, apply := range change {
		apply(uses)
	}
	ep, ctx := e.Open(t.Context(), uses, model)
	return agent{ep, t, ctx}
}

func (a agent) send(ctx context.Context, key, route, body string) (status int, answer string) {
	method, path, _ := strings.Cut(route, " ")
	request := must(http.NewRequestWithContext(ctx, method, a.Address().BaseUrl+path, strings.NewReader(body)))
	request.Header.Set("Authorization", key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

const chat = "POST /chat/completions"

func (a agent) expect(route, body string, want int, parts ...string) {
	a.t.Helper()
	status, answer := a.send(a.t.Context(), "Bearer "+a.key, route, body)
	if status != want || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(answer, part) }) {
		a.t.Errorf("%s %.200s gave %d %s, not %d with %q", route, body, status, answer, want, parts)
	}
}

// talk is a request whose messages are the user's and the assistant's in turn.
func talk(further string, contents ...string) string {
	var messages []string
	for i, content := range contents {
		messages = append(messages, fmt.Sprintf(`{"role": %q, "content": %q}`, []string{"user", assistant}[i%2], content))
	}
	return `{"messages": [` + strings.Join(messages, ",") + "]" + further + "}"
}

func (a agent) finish() map[string]string {
	a.t.Helper()
	if lost := a.Close(); lost != nil {
		a.t.Fatal(lost)
	}
	row, columns := must(a.Row(batching.NumberedRows(1), nil, new(metricsreduce.Set))), map[string]string{}
	for name, value := range must(row.Records())[0] {
		columns[name] = string(value)
	}
	tokens, _ := row.Column("response_tokens")
	columns["origin"] = tokens.Origin()
	return columns
}

func requireColumns(t *testing.T, got, want map[string]string) {
	t.Helper()
	for name := range want {
		if got[name] != want[name] {
			t.Errorf("%s is %s, not %s", name, got[name], want[name])
		}
	}
}

func TestOnlyALiveEpisodesKeyIsServedAndOnlyForItsOwnRecord(t *testing.T) {
	e := listen(t)
	one, other := open(t, e, saysHi), open(t, e, saysHi)
	one.expect(chat, talk("", "a"), 200)
	// The other claims the first one's conversation, which gives it none of its tokens.
	other.expect(chat, talk("", "a", "hi", "b"), 200)
	requireColumns(t, one.finish(), map[string]string{"sequence_lengths": "[1,2]", "origin": `{"temperature":0.5}`})
	for _, key := range []string{"", "Bearer ", "Bearer guess", "Bearer " + one.key} {
		for _, route := range []string{chat, "POST /completions", "GET /models"} {
			if status, answer := other.send(t.Context(), key, route, talk("", "c")); status != 401 || !strings.Contains(answer, "invalid_api_key") {
				t.Errorf("%s with the key %q gave %d %s", route, key, status, answer)
			}
		}
	}
	requireColumns(t, other.finish(), map[string]string{"prompt_tokens": "[97,104,105,98]", "sequence_lengths": "[4,2]"})
	if !strings.HasPrefix(e.baseURL, "http://127.0.0.1:") {
		t.Errorf("it listens on %s", e.baseURL)
	}
}

func TestAReplyThatIsHandedBackKeepsItsTokens(t *testing.T) {
	called := spec.Reply{ToolCalls: []spec.ToolCall{{Name: "f", Arguments: `{"b": 1, "a": 2}`}}, Ending: spec.EndToken}
	const after = `{"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}]}, %s, {"role": "tool", "content": "b"}]}`
	for name, c := range map[string]struct {
		reply          spec.Reply
		back, sequence string
	}{
		"stripped":          {spec.Reply{Content: " hi\n"}, `{"role": "assistant", "content": "hi", "refusal": null}`, "[1,5]"},
		"written anew":      {called, `{"role": "assistant", "content": null, "tool_calls": [{"id": "x", "function": {"name": "f", "arguments": "{\"a\":2,\"b\":1}"}}]}`, "[1,5]"},
		"another call":      {called, `{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}`, "[1,2,2,2]"},
		"changed":           {spec.Reply{Content: "hi"}, `{"role": "assistant", "content": "ho"}`, "[1,2,4,2]"},
		"without reasoning": {spec.Reply{Content: "hi", Reasoning: "hm"}, `{"role": "assistant", "content": "hi"}`, "[1,2,4,2]"},
		"without its stop":  {spec.Reply{Content: "hi", Ending: spec.StopText}, `{"role": "assistant", "content": "hi"}`, "[1,2,4,2]"},
	} {
		t.Run(name, func(t *testing.T) {
			a := open(t, listen(t), speaker(c.reply))
			a.expect(chat, talk("", "a"), 200)
			a.expect(chat, fmt.Sprintf(after, c.back), 200)
			requireColumns(t, a.finish(), map[string]string{"sequence_lengths": c.sequence})
		})
	}
}

func TestTheRecordDoesNotDependOnTheOrderOfRequests(t *testing.T) {
	branches, rows := []string{talk("", "a", "hi", "b"), talk("", "a", "hi", "c"), talk(`, "n": 2`, "d"), talk("", "d")}, []map[string]string{}
	for range 2 {
		a := open(t, listen(t), saysHi)
		a.expect(chat, talk("", "a"), 200)
		for _, branch := range branches {
			a.expect(chat, branch, 200)
		}
		a.expect(chat, talk("", "e"), 200)
		rows = append(rows, a.finish())
		slices.Reverse(branches)
	}
	requireColumns(t, rows[0], rows[1])
	if trained := strings.Count(rows[0]["loss_mask"], "true"); trained != 2*7 || strings.Count(rows[0]["response_tokens"], "1000,") != 7 {
		t.Errorf("7 samples of 2 tokens have become %v", rows[0])
	}
}

func TestLimitsAndMistakes(t *testing.T) {
	e := listen(t)
	a := open(t, e, saysHi, func(u *rpc.Uses) { u.MaxRequests, u.MaxTokens = 3, 6 })
	for _, body := range []string{"", "{", `{"messages": []}`, `{"messages": [3]}`, `{"messages": [{"content": "a"}]}`, talk(`, "n": 0`, "a"), talk(`, "max_tokens": 0`, "a"), talk(`, "stop": 3`, "a")} {
		a.expect(chat, body, 400, "invalid_request")
	}
	a.expect("POST /completions", `{"prompt": ["a", "b"]}`, 400, "one text")
	a.expect("POST /responses", "{}", 404, "/v1/chat/completions")
	a.expect(chat, talk("", strings.Repeat("a", maxBodyBytes)), 413, "16 MiB")
	a.expect(chat, talk("", "a"), 200)
	a.expect(chat, talk("", "a", "hi", "b"), 200)
	a.expect(chat, talk("", "c"), 400, `"code":"context_length_exceeded"`, "max_episode_tokens")
	a.expect(chat, talk("", "c"), 400, "too_many_requests_in_episode", "max_requests")
	requireColumns(t, a.finish(), map[string]string{"sequence_lengths": "[1,5]", "truncated": "true", "loss_mask": "[true,true,false,true,true]"})

	full := open(t, e, speaker(spec.Reply{Ending: spec.ContextFull, Content: "it takes 8"}))
	full.expect(chat, talk("", "a"), 400, `"code":"context_length_exceeded"`, "maximum context length", "it takes 8")
	requireColumns(t, full.finish(), map[string]string{"sequence_lengths": "[]", "messages": "[]", "response": `""`})

	single := open(t, e, saysHi, func(u *rpc.Uses) { u.OneSequenceFor = "trainer.train" })
	single.expect(chat, talk(`, "n": 2`, "a"), 200)
	if _, err := single.Row(batching.NumberedRows(1), nil, new(metricsreduce.Set)); err == nil || !strings.Contains(err.Error(), "trainer.train would take them for one") {
		t.Errorf("two sequences gave %v", err)
	}
	unmasked := open(t, e, saysHi, func(u *rpc.Uses) { u.NoMaskFor = "trainer.train" })
	unmasked.expect(chat, talk("", "a"), 200)
	must(unmasked.Row(batching.NumberedRows(1), nil, new(metricsreduce.Set)))
	unmasked.expect(chat, talk("", "a", "hi", "b"), 200)
	if _, err := unmasked.Row(batching.NumberedRows(1), nil, new(metricsreduce.Set)); err == nil || !strings.Contains(err.Error(), "loss_mask") {
		t.Errorf("a masked token gave %v", err)
	}
}

func TestTheFormsOfAnswers(t *testing.T) {
	e := listen(t)
	a := open(t, e, speaker(spec.Reply{Written: "f()", ToolCalls: []spec.ToolCall{{Name: "f", Arguments: `{"a":1}`}}, Ending: spec.EndToken}))
	a.expect("GET /models", "", 200, `"id":"policy"`)
	a.expect(chat, talk(`, "model": "gpt"`, "a"), 200, `"model":"gpt"`, `"finish_reason":"tool_calls"`, `"arguments":"{\"a\":1}"`, `"total_tokens":3`)
	a.expect(chat, talk(`, "tool_choice": "none"`, "a"), 200, `"content":"f()"`, `"finish_reason":"stop"`)
	a.expect(chat, talk(`, "stream": true, "stream_options": {"include_usage": true}`, "a"), 200,
		`"chat.completion.chunk"`, `"tool_calls":[{"index":0,`, `"delta":{},"logprobs":null,"finish_reason":"tool_calls"`, `"choices":[],"usage"`, "data: [DONE]\n\n")
	if messages := a.finish()["messages"]; !strings.Contains(messages, `"arguments":{"a":1}`) {
		t.Errorf("the messages are %s", messages)
	}
	open(t, e, speaker(spec.Reply{Content: "b", Ending: spec.Length})).expect("POST /completions", `{"prompt": "a"}`, 200, `"text":"b"`, `"finish_reason":"length"`)
}

func TestAFailureBehindTheEndpointLosesTheEpisode(t *testing.T) {
	for cause, want := range map[wire.Failure_Code]wire.Failure_Code{wire.ActorDied: wire.PeerLost, wire.WrongVersion: wire.PeerLost, wire.User: wire.Unavailable, wire.Invalid: wire.User} {
		a := open(t, listen(t), func(context.Context, uint64, *batching.Batch) (*batching.Batch, []byte, *wire.Failure) {
			return nil, nil, wire.Failf(cause, "no")
		})
		a.expect(chat, talk("", "a"), 503)
		if cancelled, lost := a.ctx.Err() != nil, a.Close(); !cancelled || lost.GetCode() != want {
			t.Errorf("%s has cancelled the call (%v) with %v", cause, cancelled, lost)
		}
	}
}

func TestARequestThatIsGivenUpLosesTheEpisodeUnlessAnotherWasJustAnswered(t *testing.T) {
	for _, ago := range []time.Duration{0, -time.Hour, 2 * reaction} {
		races := ago < 0
		asked, first := make(chan struct{}), make(chan struct{}, 1)
		first <- struct{}{}
		a := open(t, listen(t), func(ctx context.Context, stream uint64, input *batching.Batch) (*batching.Batch, []byte, *wire.Failure) {
			select {
			case <-first:
				close(asked)
				<-ctx.Done()
				return nil, nil, wire.Failf(wire.Cancelled, "it was cancelled")
			default:
				return saysHi(ctx, stream, input)
			}
		})
		ctx, hangUp := context.WithCancel(t.Context())
		var slow sync.WaitGroup
		slow.Go(func() { a.send(ctx, "Bearer "+a.key, chat, talk("", "slow")) })
		if <-asked; ago != 0 {
			a.expect(chat, talk("", "a"), 200)
			a.mu.Lock()
			for q := range a.waiting {
				a.waiting[q], a.answeredAt = a.waiting[q].Add(-time.Hour), a.answeredAt.Add(-ago)
			}
			a.mu.Unlock()
		}
		hangUp()
		slow.Wait()
		if races {
			requireColumns(t, a.finish(), map[string]string{"sequence_lengths": "[1,2]"})
		} else if lost := a.Close(); lost.GetCode() != wire.Unavailable {
			t.Errorf("a timeout gave %v", lost)
		}
	}
}

// BenchmarkALongConversation has the endpoint alone take a request of 41 messages and 32,000 characters.
func BenchmarkALongConversation(b *testing.B) {
	input := must(batching.New(map[string]batching.Column{"request": must(batching.FromJSON([]spec.Request{{Prompt: strings.Repeat("a", 8000)}})), "earlier_tokens": batching.FromRagged([][]int32{nil})}))
	output, _, _ := saysHi(b.Context(), 0, input)
	a := open(b, listen(b), func(context.Context, uint64, *batching.Batch) (*batching.Batch, []byte, *wire.Failure) {
		return output, nil, nil
	})
	body := talk("", slices.Repeat([]string{strings.Repeat("word ", 156)}, 41)...)
	for b.Loop() {
		a.expect(chat, body, 200)
		a.exchanges = nil
	}
}
