package tinylm

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/callboard/callboard/actor"
)

// ExportWeights publishes the weights from rank 0, since all ranks hold the same.
func (n *network) ExportWeights(ctx context.Context, yield func(actor.Weight) error) error {
	if err := n.need(actor.Weights); err != nil || actor.CurrentProcess(ctx).Rank != 0 {
		return err
	}
	for _, tensor := range n.model.Tensors() {
		if err := yield(actor.NewWeight(tensor.Name, tensor.Shape, tensor.Data)); err != nil {
			return err
		}
	}
	return nil
}

// ImportWeights takes on the weights of another model of its kind.
func (n *network) ImportWeights(_ context.Context, buckets iter.Seq[[]actor.Weight]) error {
	if err := n.resident(actor.Weights); err != nil {
		return err
	}
	n.imported, n.lost = true, true
	if err := n.setWeights(buckets); err != nil {
		return actor.Invalid(fmt.Errorf("%w; give this model the config of the one in weights_from", err))
	}
	n.lost = false
	return nil
}

func (n *network) setWeights(buckets iter.Seq[[]actor.Weight]) error {
	tensors := n.model.Tensors()
	missing := make(map[string]int, len(tensors))
	for i, tensor := range tensors {
		missing[tensor.Name] = i
	}
	for bucket := range buckets {
		for _, weight := range bucket {
			at, ok := missing[weight.Name]
			if !ok {
				return fmt.Errorf("the weight %q is not one of this model's, or came twice", weight.Name)
			}
			if !slices.Equal(weight.Shape, tensors[at].Shape) {
				return fmt.Errorf("the weight %q has the shape %v, but this model's has %v", weight.Name, weight.Shape, tensors[at].Shape)
			}
			values, err := actor.WeightValues[float32](weight)
			if err != nil {
				return fmt.Errorf("the weight %q: %w", weight.Name, err)
			}
			copy(tensors[at].Data, values)
			delete(missing, weight.Name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("the weights %q are missing", slices.Sorted(maps.Keys(missing)))
	}
	return nil
}

// residence holds the model to the rules of one on a GPU, though it has no memory to give up.
type residence struct {
	offloaded      map[actor.Part]bool
	imported, lost bool
}

var errWeightsLost = errors.New("the weights were discarded, and none have been imported since")

func (r *residence) resident(parts ...actor.Part) error {
	for _, part := range parts {
		if r.offloaded[part] {
			return fmt.Errorf("the part %q is offloaded; it must be onloaded first", part)
		}
	}
	return nil
}

func (r *residence) need(parts ...actor.Part) error {
	if err := r.resident(parts...); err != nil || !r.lost {
		return err
	}
	return errWeightsLost
}

// Offload makes parts unusable, and discards weights that an import will bring back.
func (n *network) Offload(_ context.Context, parts []actor.Part) error {
	if n.offloaded == nil {
		n.offloaded = make(map[actor.Part]bool)
	}
	for _, part := range parts {
		n.offloaded[part] = true
		if part == actor.Weights && n.imported {
			clear(n.model.Params())
			n.lost = true
		}
	}
	return nil
}

// Onload makes parts usable again.
func (n *network) Onload(_ context.Context, parts []actor.Part) error {
	for _, part := range parts {
		delete(n.offloaded, part)
	}
	return nil
}
