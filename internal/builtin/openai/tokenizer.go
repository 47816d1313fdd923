package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"go.uber.org/zap"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/python"
)

// tokenizer is a Python process that treats text with the code of hf.Policy. python/callboard/hf/_engine/_serving.py has its side.
type tokenizer struct {
	vocabulary
	// absence says why text is left to the engine, if it is.
	absence  error
	sawWhole bool

	alive  context.Context
	kill   context.CancelFunc
	sdk    string
	config []byte

	mu       sync.Mutex
	child    *exec.Cmd
	requests io.Writer
	answers  *json.Decoder
}

type vocabulary struct {
	// Ends are the tokens that end a response.
	Ends   []int32
	Size   int
	Digest string
}

func (p *Preset) newTokenizer(ctx context.Context) *tokenizer {
	t := &tokenizer{sdk: filepath.Join(p.folder.path, "sdk")}
	config := map[string]any{"model": actor.Locate(ctx, p.Name), "trust_remote_code": p.TrustRemoteCode, "dtype": p.DType}
	if p.ChatTemplate != "" {
		config["chat_template"] = actor.Locate(ctx, p.ChatTemplate)
	}
	if p.Revision != "" {
		config["revision"] = p.Revision
	} else if revision, given := p.flag("--revision"); given {
		config["revision"] = revision
	}
	if _, given := p.flag("--trust-remote-code"); given {
		config["trust_remote_code"] = true
	}
	t.config, _ = json.Marshal(config) // plain values always encode
	t.alive, t.kill = context.WithCancel(context.WithoutCancel(ctx))
	return t
}

func (p *Preset) hasOwnTokenizer() bool {
	_, own := p.flag("--tokenizer", "--tokenizer-path", "--chat-template")
	return own
}

// loadTokenizer does without one where only the engine knows the model's, as with a GGUF file.
// It tries again once the server is up, which shows that the model's files can be reached.
func (p *Preset) loadTokenizer(ctx context.Context, serverUp <-chan struct{}) {
	t := p.tokenizer
	if p.hasOwnTokenizer() {
		t.absence = errors.New("flags give the engine a tokenizer or a template of its own")
	} else if t.ask("vocabulary", nil, &t.vocabulary) != nil {
		<-serverUp
		t.absence = t.ask("vocabulary", nil, &t.vocabulary)
	}
	if t.absence != nil && t.alive.Err() == nil {
		actor.Logger(ctx).Warn("text is left to the engine's own tokenizer, so there are no turns", zap.Error(t.absence))
		t.close()
	}
}

func (t *tokenizer) start() error {
	if err := errors.Join(os.RemoveAll(t.sdk), os.CopyFS(t.sdk, python.Source)); err != nil {
		return err
	}
	child := exec.CommandContext(t.alive, cmp.Or(os.Getenv("CALLBOARD_PYTHON"), "python3"), "-m", "callboard.hf._engine._serving", string(t.config))
	child.Env, child.Stderr = append(os.Environ(), "PYTHONPATH="+t.sdk+string(filepath.ListSeparator)+os.Getenv("PYTHONPATH"), "CUDA_VISIBLE_DEVICES="), os.Stderr
	requests, err := child.StdinPipe()
	if err != nil {
		return err
	}
	answers, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err == nil {
		t.child, t.requests, t.answers = child, requests, json.NewDecoder(answers)
	}
	return err
}

// ask starts the process if it does not run.
func (t *tokenizer) ask(what string, with, value any) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	answer := struct {
		Value   any
		Error   string
		Invalid bool
	}{Value: value}
	if t.child == nil {
		err = t.start()
	}
	if err == nil {
		err = json.NewEncoder(t.requests).Encode(map[string]any{"ask": what, "with": with})
	}
	if err == nil {
		err = t.answers.Decode(&answer)
	}
	switch {
	case err != nil:
		t.end()
		return fmt.Errorf("Python cannot run the tokenizer (%w); name an interpreter that has torch and transformers in CALLBOARD_PYTHON or in the model's python key", err) //nolint:staticcheck // a name
	case answer.Invalid:
		return actor.Invalid(errors.New(answer.Error))
	case answer.Error != "":
		return errors.New(answer.Error)
	}
	return nil
}

func (t *tokenizer) end() {
	if t.child != nil {
		_ = t.child.Process.Kill()
		_ = t.child.Wait()
		t.child = nil
	}
}

func (t *tokenizer) close() {
	t.kill()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end()
}
