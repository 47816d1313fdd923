package tinylm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// A checkpoint is a frame of one row: a column for each weight, and these three.
const (
	formatColumn    = "format"
	alphabetColumn  = "alphabet"
	optimizerColumn = "optimizer"
)

func (k kind) file() string   { return string(k) + ".safetensors" }
func (k kind) format() string { return "callboard-" + string(k) + "-1" }

// Save writes the weights and the optimiser from one process, since all hold the same.
func (n *network) Save(ctx context.Context, to actor.Checkpoint) error {
	if n.lost {
		return errWeightsLost
	}
	if self := actor.CurrentProcess(ctx); self.Replica != 0 || self.RankInReplica != 0 {
		return nil
	}
	frame, err := n.frame()
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(to.Dir, n.kind.file()))
	if err != nil {
		return err
	}
	_, err = frame.WriteTo(file)
	return errors.Join(err, file.Sync(), file.Close())
}

func (n *network) frame() (batching.Frame, error) {
	optimizer, err := n.adam.MarshalBinary()
	if err != nil {
		return batching.Frame{}, err
	}
	columns := map[string]batching.Column{
		formatColumn:    batching.FromStrings([]string{n.kind.format()}),
		alphabetColumn:  batching.FromStrings([]string{n.model.Config().Alphabet}),
		optimizerColumn: batching.FromBytes([][]byte{optimizer}),
	}
	for _, tensor := range n.model.Tensors() {
		row := batching.Tensor[float32]{Shape: append([]int{1}, tensor.Shape...), Data: tensor.Data}
		if columns[tensor.Name], err = batching.FromTensor(row); err != nil {
			return batching.Frame{}, err
		}
	}
	batch, err := batching.New(columns)
	if err != nil {
		return batching.Frame{}, err
	}
	return batch.Frame()
}

// Load restores what Save wrote, on any number of replicas and ranks.
func (n *network) Load(_ context.Context, from actor.Checkpoint) error {
	path := filepath.Join(from.Dir, n.kind.file())
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	optimizer, err := n.restore(data, "resume with the config that saved it")
	if err == nil {
		err = n.adam.UnmarshalBinary(optimizer)
	}
	if err != nil {
		return actor.Invalid(fmt.Errorf("%s: %w", path, err))
	}
	n.lost = false
	return nil
}

// startFrom takes the weights, but not the optimiser, from a folder that Save wrote.
func (n *network) startFrom(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, n.kind.file())
	data, err := os.ReadFile(path)
	if err != nil {
		return n.kind.explainAbsence(dir, err)
	}
	if _, err := n.restore(data, "give this model the alphabet and sizes of the one that was saved"); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (k kind) explainAbsence(dir string, err error) error {
	for _, pattern := range []string{"../*", "*", "final/*"} {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern, k.file())); len(found) > 0 {
			return fmt.Errorf("%s holds no %s; did you mean %s?", dir, k, filepath.Dir(found[0]))
		}
	}
	if others, _ := filepath.Glob(filepath.Join(dir, "*.safetensors")); len(others) > 0 && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s holds %s, and a %s starts only from another %[3]s", dir, filepath.Base(others[0]), k)
	}
	if final := filepath.Dir(dir); filepath.Base(final) == "final" && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no %s; first run the pipeline that trains this %s, with --out %s", dir, k, filepath.Dir(final))
	}
	return fmt.Errorf("%w; give RUN/final/MODEL of a run that has succeeded", err)
}

// restore sets the weights from a checkpoint, and returns the optimiser's state.
func (n *network) restore(data []byte, fix string) (optimizer []byte, err error) {
	batch, err := batching.Decode(data)
	if err != nil {
		return nil, err
	}
	var weights []actor.Weight
	rest := make(map[string][]byte)
	for _, name := range batch.Names() {
		if column, _ := batch.Column(name); column.Type().Kind == batching.Dense {
			weights = append(weights, actor.Weight{Name: name, DType: column.Type().DType, Shape: column.Type().Shape, Data: column.Data()})
		} else {
			rest[name] = column.Data()
		}
	}
	if format := string(rest[formatColumn]); format != n.kind.format() {
		return nil, fmt.Errorf("its format is %.40q, and this release reads %q", format, n.kind.format())
	}
	if alphabet := string(rest[alphabetColumn]); alphabet != n.model.Config().Alphabet {
		return nil, fmt.Errorf("it is for the alphabet %.80q; %s", alphabet, fix)
	}
	if err := n.setWeights(slices.Values([][]actor.Weight{weights})); err != nil {
		return nil, fmt.Errorf("%w; %s", err, fix)
	}
	return rest[optimizerColumn], nil
}
