package tinylm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

// A checkpoint is a frame of one row: a column for each weight, and these three.
const (
	checkpointFile  = "tiny-lm.safetensors"
	formatColumn    = "format"
	alphabetColumn  = "alphabet"
	optimizerColumn = "optimizer"

	checkpointFormat = "callboard-tiny-lm-1"
)

// Save writes the weights and the optimiser from one process, since all hold the same.
func (lm *LM) Save(ctx context.Context, to actor.Checkpoint) error {
	if lm.lost {
		return errWeightsLost
	}
	if self := actor.Self(ctx); self.Replica != 0 || self.RankInReplica != 0 {
		return nil
	}
	frame, err := lm.frame()
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(to.Dir, checkpointFile))
	if err != nil {
		return err
	}
	_, err = frame.WriteTo(file)
	return errors.Join(err, file.Sync(), file.Close())
}

func (lm *LM) frame() (batching.Frame, error) {
	optimizer, err := lm.adam.MarshalBinary()
	if err != nil {
		return batching.Frame{}, err
	}
	columns := map[string]batching.Column{
		formatColumn:    batching.FromStrings([]string{checkpointFormat}),
		alphabetColumn:  batching.FromStrings([]string{lm.model.Config().Alphabet}),
		optimizerColumn: batching.FromBytes([][]byte{optimizer}),
	}
	for _, tensor := range lm.model.Tensors() {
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
func (lm *LM) Load(_ context.Context, from actor.Checkpoint) error {
	path := filepath.Join(from.Dir, checkpointFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := lm.restore(data); err != nil {
		return actor.Invalid(fmt.Errorf("%s: %w", path, err))
	}
	lm.lost = false
	return nil
}

func (lm *LM) restore(data []byte) error {
	const fix = "resume with the config that saved it"
	batch, err := batching.Decode(data)
	if err != nil {
		return err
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
	if format := string(rest[formatColumn]); format != checkpointFormat {
		return fmt.Errorf("its format is %.40q, and this release reads %q", format, checkpointFormat)
	}
	if alphabet := string(rest[alphabetColumn]); alphabet != lm.model.Config().Alphabet {
		return fmt.Errorf("it is for the alphabet %.80q; %s", alphabet, fix)
	}
	if err := lm.setWeights(slices.Values([][]actor.Weight{weights})); err != nil {
		return fmt.Errorf("%w; %s", err, fix)
	}
	return lm.adam.UnmarshalBinary(rest[optimizerColumn])
}
