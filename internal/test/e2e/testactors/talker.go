package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/callboard/callboard/actor"
)

// Talker is an agent for the built-in model. Like many, it takes any error of the endpoint for a failed task.
//
//callboard:actor
type Talker struct {
	// Style is append, rewrite, parallel or delegate. By default it follows from the row.
	Style string
	// Sandboxes is a folder with a file episode.ROW-STEP.PID for each episode under way.
	Sandboxes string
	// Dwell is how long its tool takes.
	Dwell time.Duration
	// The gate holds episodes between two requests.
	Gate Gate
	// On the prompt Misfit, it does the Act error or hang between two requests.
	Misfit, Act string
}

// Talk is what an episode has seen, for each request the text before the reply and then the reply.
type Talk struct {
	Reward []float32
	Seen   [][][2]string
}

type said struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type conversation struct {
	ctx  context.Context
	mu   sync.Mutex
	seen [][2]string
	err  error
}

// Run rewards a last reply by its first digit.
//
//callboard:method agent
func (t *Talker) Run(ctx context.Context, in Prompts) (Talk, error) {
	prompt, row := in.Prompt[0], actor.Current(ctx).Rows.IDs[0]
	if t.Sandboxes != "" {
		sandbox := filepath.Join(t.Sandboxes, fmt.Sprintf("episode.%x-%d.%d", row, actor.Current(ctx).Step, os.Getpid()))
		if err := os.WriteFile(sandbox, nil, 0o644); err != nil {
			return Talk{}, err
		}
		defer os.Remove(sandbox)
	}
	c, style := &conversation{ctx: ctx}, t.Style
	if style == "" {
		style = []string{"append", "rewrite", "parallel", "delegate"}[row%4]
	}
	history := c.ask(said{"user", prompt})
	if err := t.useTool(ctx, prompt); err != nil && c.err == nil {
		return Talk{}, err
	}
	then := func(content string) []said { return slices.Concat(history, []said{{"user", content}}) }
	switch style {
	case "append":
		history = c.ask(then("1")...)
	case "rewrite":
		history = c.ask(said{"user", "0" + history[1].Content})
	case "parallel":
		var others sync.WaitGroup
		others.Go(func() { c.ask(then("2")...) })
		others.Go(func() { c.ask(then("3")...) })
		branch := c.ask(then("1")...)
		others.Wait()
		history = branch
	case "delegate":
		history = c.ask(then("1" + c.ask(said{"user", "99"})[1].Content)...)
	}
	history = c.ask(then("4")...)
	slices.SortFunc(c.seen, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	reward := float32(0)
	if last := history[len(history)-1].Content; c.err == nil && last != "" {
		reward = float32(last[0]-'0') / 9
	}
	return Talk{Reward: []float32{reward}, Seen: [][][2]string{c.seen}}, nil
}

// Hurry reports how long each of many requests takes, one after another.
//
//callboard:method agent
func (*Talker) Hurry(ctx context.Context, in Prompts) error {
	for range 2000 {
		began := time.Now()
		if _, err := complete(ctx, []said{{"user", in.Prompt[0]}}); err != nil {
			return err
		}
		actor.Metrics(ctx).Mean("milliseconds", time.Since(began).Seconds()*1e3, 1)
	}
	return nil
}

func (t *Talker) useTool(ctx context.Context, prompt string) error {
	dwell := t.Dwell
	if prompt == t.Misfit && t.Act == "error" {
		return errors.New("the tool is broken")
	} else if prompt == t.Misfit {
		dwell = time.Hour
	}
	select {
	case <-time.After(dwell):
	case <-ctx.Done():
	}
	return t.Gate.Pass(ctx, struct{}{})
}

// ask returns the messages with their reply.
func (c *conversation) ask(messages ...said) []said {
	reply, err := complete(c.ctx, messages)
	before := ""
	for _, message := range messages {
		before += message.Content
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen, c.err = append(c.seen, [2]string{before, reply.Content}), errors.Join(c.err, err)
	return slices.Concat(messages, []said{reply})
}

var client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}

func complete(ctx context.Context, messages []said) (said, error) {
	baseURL, key := actor.Endpoint(ctx)
	body, _ := json.Marshal(map[string]any{"model": "any", "messages": messages})
	request, err := http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPost, baseURL+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return said{}, err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := client.Do(request)
	if err != nil {
		return said{}, err
	}
	defer response.Body.Close()
	var answer struct{ Choices []struct{ Message said } }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || len(answer.Choices) == 0 {
		return said{}, fmt.Errorf("%s: %w", response.Status, err)
	}
	return answer.Choices[0].Message, nil
}
