package conformance

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/callboard/callboard/actor"
)

// largeWeight is enough numbers for a frame of their own.
const largeWeight = 1 << 20

// Learner has every hook, and prints each use. Its one parameter is the sum of all that it has trained on.
//
//callboard:actor loads_any_layout
type Learner struct{ total int64 }

// Setup prints.
func (*Learner) Setup(context.Context) error {
	fmt.Println("hook: setup")
	return nil
}

// Close prints.
func (*Learner) Close(context.Context) error {
	fmt.Println("hook: close")
	return nil
}

// Counts is what a Learner reads.
type Counts struct{ N []int64 }

// Views is what Look writes.
type Views struct{ Total, Version []int64 }

// Look returns the parameter and its version for each row.
func (l *Learner) Look(ctx context.Context, in Counts) (out Views, _ error) {
	for range in.N {
		out.Total, out.Version = append(out.Total, l.total), append(out.Version, int64(actor.Current(ctx).WeightVersion))
	}
	return out, nil
}

// Train adds up all replicas' rows.
//
//callboard:method mutates
func (l *Learner) Train(ctx context.Context, in Counts) error {
	sum := []int64{0}
	for _, n := range in.N {
		if !actor.Current(ctx).Filler {
			sum[0] += n
		}
	}
	err := actor.AllReduce(ctx, sum)
	l.total += sum[0]
	return err
}

// Refuse finds fault with the data.
func (*Learner) Refuse(context.Context, Counts) error {
	return actor.Invalid(errors.New("these rows are wrong"))
}

// Stall never returns.
func (*Learner) Stall(context.Context, Counts) error {
	time.Sleep(time.Hour)
	return nil
}

// Save writes the parameter.
func (l *Learner) Save(ctx context.Context, to actor.Checkpoint) error {
	fmt.Println("hook: save", to.Step, to.Replicas, to.RanksPerReplica)
	if actor.CurrentProcess(ctx).Rank != 0 {
		return nil
	}
	return os.WriteFile(filepath.Join(to.Dir, "total"), fmt.Append(nil, l.total), 0o600)
}

// Load reads it.
func (l *Learner) Load(_ context.Context, from actor.Checkpoint) error {
	fmt.Println("hook: load", from.Step, from.Replicas, from.RanksPerReplica)
	text, err := os.ReadFile(filepath.Join(from.Dir, "total"))
	if err == nil {
		l.total, err = strconv.ParseInt(string(text), 10, 64)
	}
	return err
}

// ExportWeights yields a scalar from rank 0 and a large weight from the last.
func (l *Learner) ExportWeights(ctx context.Context, yield func(actor.Weight) error) (err error) {
	self := actor.CurrentProcess(ctx)
	if self.Rank == 0 {
		err = yield(actor.NewWeight("total", nil, []int64{l.total}))
	}
	if self.Rank == self.WorldSize-1 {
		large := make([]float32, largeWeight)
		large[largeWeight-1] = float32(l.total)
		err = errors.Join(err, yield(actor.NewWeight("large", []int{2, largeWeight / 2}, large)))
	}
	return err
}

// ImportWeights takes the parameter from both weights.
func (l *Learner) ImportWeights(_ context.Context, buckets iter.Seq[[]actor.Weight]) error {
	var sum float64
	for bucket := range buckets {
		for _, weight := range bucket {
			values, err := actor.WeightValues[float64](weight)
			if err != nil {
				return err
			}
			sum += values[len(values)-1]
		}
	}
	l.total = int64(sum / 2)
	return nil
}

// Offload discards the parameter, unless it is being trained.
func (l *Learner) Offload(ctx context.Context, parts []actor.Part) error {
	fmt.Println("hook: offload", len(parts), parts[0])
	if !actor.CurrentProcess(ctx).Trains && slices.Contains(parts, actor.Weights) {
		l.total = -1
	}
	return nil
}

// Onload prints.
func (*Learner) Onload(_ context.Context, parts []actor.Part) error {
	fmt.Println("hook: onload", len(parts), parts[0])
	return nil
}

// SendWeights serves the parameter to each receiver.
func (l *Learner) SendWeights(ctx context.Context, channel actor.Channel) error {
	fmt.Println("hook: send", channel.Index, channel.Senders, len(channel.Members), channel.Members[channel.Index].Model)
	if channel.Index != 0 {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", channel.Address)
	if err != nil {
		return err
	}
	defer listener.Close()
	for range channel.Members[channel.Senders:] {
		conn, err := listener.Accept()
		if err == nil {
			err = errors.Join(binary.Write(conn, binary.LittleEndian, l.total), conn.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ReceiveWeights fetches it.
func (l *Learner) ReceiveWeights(ctx context.Context, channel actor.Channel) error {
	for ctx.Err() == nil {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", channel.Address); err == nil {
			return errors.Join(binary.Read(conn, binary.LittleEndian, &l.total), conn.Close())
		}
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}
