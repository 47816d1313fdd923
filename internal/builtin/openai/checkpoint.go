package openai

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/callboard/callboard/actor"
)

const scratchPattern = "callboard-weights-*"

// withCheckpoint writes weights in the layout of a Hugging Face model, to a folder that lasts while read runs.
func withCheckpoint(scratch string, buckets iter.Seq[[]actor.Weight], read func(dir string) error) error {
	scratch, err := filepath.Abs(cmp.Or(scratch, os.TempDir()))
	if err != nil {
		return err
	}
	removeAbandoned(scratch)
	dir, err := os.MkdirTemp(scratch, scratchPattern)
	if err != nil {
		return fmt.Errorf("%w; set scratch_dir to a folder that every worker has", err)
	}
	defer os.RemoveAll(dir)
	held, err := lock(dir)
	if err != nil {
		return err
	}
	defer held.Close()
	if err := writeCheckpoint(dir, buckets); err != nil {
		return fmt.Errorf("writing the weights to scratch_dir: %w", err)
	}
	return read(dir)
}

func lock(dir string) (io.Closer, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_SH); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", dir, err), file.Close())
	}
	return file, nil
}

// removeAbandoned removes what actors left that were killed during an import.
func removeAbandoned(scratch string) {
	dirs, _ := filepath.Glob(filepath.Join(scratch, scratchPattern))
	for _, dir := range dirs {
		file, err := os.Open(dir)
		if err != nil {
			continue
		}
		// A new folder may not be locked yet.
		info, err := file.Stat()
		if err == nil && time.Since(info.ModTime()) > 10*time.Second && syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
			_ = os.RemoveAll(dir)
		}
		_ = file.Close()
	}
}

func writeCheckpoint(dir string, buckets iter.Seq[[]actor.Weight]) error {
	fileOf := make(map[string]string)
	files, size := 0, 0
	for bucket := range buckets {
		files++
		name := fmt.Sprintf("model-%05d.safetensors", files)
		for _, weight := range bucket {
			fileOf[weight.Name], size = name, size+len(weight.Data)
		}
		if err := writeSafetensors(filepath.Join(dir, name), bucket); err != nil {
			return err
		}
	}
	index, err := json.Marshal(map[string]any{"metadata": map[string]int{"total_size": size}, "weight_map": fileOf})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), index, 0o600)
}

// writeSafetensors does without a batching.Frame, whose row ids an engine would take for weights.
func writeSafetensors(path string, weights []actor.Weight) error {
	// The format allows no gaps, so only widest-first keeps every tensor aligned.
	weights = slices.SortedStableFunc(slices.Values(weights), func(a, b actor.Weight) int { return b.DType.Size() - a.DType.Size() })
	entries := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	end := 0
	for _, w := range weights {
		entries[w.Name] = map[string]any{"dtype": w.DType, "shape": append([]int{}, w.Shape...), "data_offsets": []int{end, end + len(w.Data)}}
		end += len(w.Data)
	}
	header, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...))
	for i := 0; err == nil && i < len(weights); i++ {
		_, err = file.Write(weights[i].Data)
	}
	return errors.Join(err, file.Close())
}
