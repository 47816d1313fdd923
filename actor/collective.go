package actor

import (
	"context"
	"fmt"
	"slices"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/callctx"
	"github.com/callboard/callboard/internal/base/exchange"
)

// exchangeBytes bounds one message. Successive pieces are summed on successive ranks' nodes.
const exchangeBytes = 4 << 20

// AllReduce replaces values with their sum over the group's ranks, added in
// rank order. Every rank must make the same collective calls in the same
// order. If a rank is lost, the others get an error.
func AllReduce[T float32 | float64 | int64](ctx context.Context, values []T) error {
	call := callctx.From(ctx)
	if call.Identity.WorldSize <= 1 {
		return nil
	}
	dtype := batching.DTypeOf[T]()
	for piece := range slices.Chunk(values, exchangeBytes/dtype.Size()) {
		reduced, err := call.Host.Exchange(ctx, dtype, batching.FromScalars(piece).Data())
		if err != nil {
			return fmt.Errorf("all-reduce: %w", err)
		}
		sum, err := exchange.Numbers[T](reduced[0])
		if err != nil {
			return fmt.Errorf("all-reduce: %w", err)
		}
		copy(piece, sum)
	}
	return nil
}

// Barrier returns once every rank of the group has reached it.
func Barrier(ctx context.Context) error {
	if _, err := allGather(ctx, nil); err != nil {
		return fmt.Errorf("barrier: %w", err)
	}
	return nil
}

func allGather(ctx context.Context, data []byte) ([][]byte, error) {
	call := callctx.From(ctx)
	if call.Identity.WorldSize <= 1 {
		return [][]byte{data}, nil
	}
	return call.Host.Exchange(ctx, "", data)
}
