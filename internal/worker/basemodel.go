package worker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/wire"
	"github.com/callboard/callboard/internal/wire/rpc"
)

// A model's file is known by its size and so many pieces of it. Training changes nearly every weight, so few will do.
const (
	modelPieces     = 16
	modelPieceBytes = 16 << 10
)

// baseModelName returns the folder or hub name that an actor's config starts it from, or "".
func baseModelName(config []byte) string {
	var named struct{ Model, Weights string }
	_ = json.Unmarshal(config, &named) // a key of another type names no model
	return cmp.Or(named.Weights, named.Model)
}

// modelDigest sums up the weights and settings in a model's folder. It returns "" if name is no folder with weights.
func (s workspace) modelDigest(name string) string {
	if name == "" {
		return ""
	}
	dir := s.resolve(name)
	entries, _ := os.ReadDir(dir)
	hash, hasWeights := sha256.New(), false
	for _, entry := range entries {
		ending := filepath.Ext(entry.Name())
		isWeights := slices.Contains([]string{".safetensors", ".bin", ".gguf"}, ending)
		if !isWeights && !slices.Contains([]string{".json", ".jinja", ".model"}, ending) {
			continue
		}
		hasWeights = hasWeights || isWeights
		fmt.Fprintf(hash, "%q", entry.Name())
		if samplePieces(hash, filepath.Join(dir, entry.Name())) != nil {
			return "" // the actor says what is wrong with it
		}
	}
	if !hasWeights {
		return ""
	}
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

func samplePieces(into io.Writer, path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	fmt.Fprint(into, info.Size())
	for at := int64(0); at < info.Size() && err == nil; at += max(info.Size()/modelPieces, modelPieceBytes) {
		_, err = io.Copy(into, io.NewSectionReader(file, at, modelPieceBytes))
	}
	return err
}

func (s workspace) checkBaseModel(start *rpc.Start, node string) error {
	name, want := baseModelName(start.Identity.Config), start.Program.BaseModel
	if want == "" || cmp.Or(s.modelDigest(name), want) == want {
		return nil
	}
	return wire.Failf(wire.Invalid, "the model in %s on %s is not the one that the run began with; put that back, and use --resume", name, node)
}

// hubRevision returns the commit of a model that the Hugging Face cache holds, or "".
func hubRevision(name string, env []string) string {
	cache := cmp.Or(lookUp(env, "XDG_CACHE_HOME"), filepath.Join(lookUp(env, "HOME"), ".cache"))
	home := cmp.Or(lookUp(env, "HF_HOME"), filepath.Join(cache, "huggingface"))
	hub := cmp.Or(lookUp(env, "HF_HUB_CACHE"), filepath.Join(home, "hub"))
	commit, _ := os.ReadFile(filepath.Join(hub, "models--"+strings.ReplaceAll(name, "/", "--"), "refs", "main"))
	return wire.Text(strings.TrimSpace(string(commit)))
}
