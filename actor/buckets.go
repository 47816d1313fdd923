package actor

import (
	"context"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/wire"
)

const (
	// bucketBytes bounds the small weights that share a frame.
	bucketBytes = 32 << 20
	// ownBucketBytes is the size from which a weight gets a frame to itself,
	// which saves copying it aside while its bucket fills.
	ownBucketBytes = 4 << 20
)

func (c *hostedCall) exportWeights(ctx context.Context, exporter WeightExporter) error {
	seen := make(map[string]bool)
	bucket, size := make(map[string]batching.Column), 0
	store := func(columns map[string]batching.Column) error {
		batch, err := batching.New(columns)
		if err != nil {
			return err
		}
		return c.store(ctx, batch)
	}
	err := exporter.ExportWeights(ctx, func(w Weight) error {
		if seen[w.Name] {
			return fmt.Errorf("the weight %q was yielded twice", w.Name)
		}
		seen[w.Name] = true
		alone := len(w.Data) >= ownBucketBytes
		if !alone {
			w.Data, w.Shape = slices.Clone(w.Data), slices.Clone(w.Shape)
		}
		column, err := w.column()
		if err != nil {
			return fmt.Errorf("weight %q: %w", w.Name, err)
		}
		if alone {
			return store(map[string]batching.Column{w.Name: column})
		}
		if size+len(w.Data) > bucketBytes {
			if err := store(bucket); err != nil {
				return err
			}
			bucket, size = make(map[string]batching.Column), 0
		}
		bucket[w.Name], size = column, size+len(w.Data)
		return nil
	})
	if err != nil || len(bucket) == 0 {
		return err
	}
	return store(bucket)
}

func (c *hostedCall) importWeights(ctx context.Context, importer WeightImporter) error {
	frames, err := c.frames()
	if err != nil {
		return wire.AsFailure(err, wire.Internal)
	}
	return importer.ImportWeights(ctx, func(yield func([]Weight) bool) {
		for _, frame := range frames {
			var bucket []Weight
			for _, name := range frame.Names() {
				column, _ := frame.Column(name)
				bucket = append(bucket, Weight{Name: name, DType: column.Type().DType, Shape: column.Type().Shape, Data: column.Data()})
			}
			if !yield(bucket) {
				return
			}
		}
	})
}
