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

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// A model's file is known by its size and so many pieces of it. Training changes nearly every weight, so few will do.
const (
	modelPieces     = 16
	modelPieceBytes = 16 << 10
)

// maxAdapters ends the search for a base where adapters name each other.
const maxAdapters = 8

// modelName is a folder, or a name on the hub and perhaps a revision.
type modelName struct {
	Name     string `json:"base_model_name_or_path"`
	Revision string `json:"revision"`
}

// baseModelName returns what an actor's config starts it from, which may have no name.
func baseModelName(config []byte) modelName {
	var named struct{ Model, Weights, Revision string }
	_ = json.Unmarshal(config, &named) // a key of another type names no model
	return modelName{cmp.Or(named.Weights, named.Model), named.Revision}
}

// identifyModel returns the digest of a model's folder, and its commit on the hub. Each is "" if it has none.
// A PEFT adapter's are joined with those of its base, which is looked for as callboard.hf does.
func (s workspace) identifyModel(model modelName, env []string) (digest, commit string) {
	var digests, commits []string
	dir := ""
	for range maxAdapters {
		if model.Name == "" {
			break
		}
		adapter := dir
		dir = s.resolve(model.Name)
		if revision, snapshot := hubRevision(model, env); !files.Exists(dir) && revision != "" {
			commits, dir = append(commits, revision), snapshot
		} else {
			for _, beside := range []string{filepath.Join(adapter, model.Name), filepath.Join(adapter, "..", model.Name)} {
				if adapter != "" && !files.Exists(dir) {
					dir = beside
				}
			}
			if digest := folderDigest(dir); digest != "" {
				digests = append(digests, digest)
			}
		}
		model = modelName{}
		_ = files.ReadJSON(filepath.Join(dir, "adapter_config.json"), &model) // a whole model has none
	}
	// A base's commit goes first, as only the start is shown.
	slices.Reverse(commits)
	return strings.Join(digests, "+"), strings.Join(commits, "+")
}

// folderDigest sums up the weights and settings in a model's folder. It returns "" if dir is no folder with weights.
func folderDigest(dir string) string {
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

func (s workspace) checkBaseModel(start *rpc.Start, node string, env []string) error {
	model, want := baseModelName(start.Identity.Config), start.Program.BaseModel
	if want == "" {
		return nil
	}
	// What is missing, the actor reports.
	if digest, _ := s.identifyModel(model, env); strings.HasPrefix(want, digest) || strings.HasPrefix(digest, want) {
		return nil
	}
	return wire.Failf(wire.Invalid, "the model in %s on %s is not the one that the run began with; put that back, and use --resume", model.Name, node)
}

// hubRevision returns the commit of a model that the Hugging Face cache holds, or "", and the folder of its files.
func hubRevision(model modelName, env []string) (commit, snapshot string) {
	cache := cmp.Or(lookUp(env, "XDG_CACHE_HOME"), filepath.Join(lookUp(env, "HOME"), ".cache"))
	home := cmp.Or(lookUp(env, "HF_HOME"), filepath.Join(cache, "huggingface"))
	hub := cmp.Or(lookUp(env, "HF_HUB_CACHE"), filepath.Join(home, "hub"))
	repository := filepath.Join(hub, "models--"+strings.ReplaceAll(model.Name, "/", "--"))
	ref, _ := os.ReadFile(filepath.Join(repository, "refs", cmp.Or(model.Revision, "main")))
	commit = wire.Text(strings.TrimSpace(string(ref)))
	if commit == "" && model.Revision != "" && files.Exists(filepath.Join(repository, "snapshots", model.Revision)) {
		commit = model.Revision
	}
	return commit, filepath.Join(repository, "snapshots", commit)
}
