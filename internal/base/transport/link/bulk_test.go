package link_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/link"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// bulkPair is a depot on a real port, and a collector that counts its connections.
type bulkPair struct {
	depot     link.Depot
	collector link.Collector
	address   string
	conns     []net.Conn
	// damage, if set, changes a byte of the next large read.
	damage bool
}

type damaging struct {
	net.Conn
	damage *bool
}

func (c damaging) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if *c.damage && n > 100 {
		data[100], *c.damage = ^data[100], false
	}
	return n, err
}

func newBulkPair(t *testing.T) *bulkPair {
	credentials := must(transport.FromToken(transport.NewToken()))
	port := must(transport.Listen("127.0.0.1:0", credentials, false))
	p := &bulkPair{address: port.Addr().String()}
	p.collector.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		conn, err := credentials.DialBulk(ctx, address)
		p.conns = append(p.conns, conn)
		return damaging{conn, &p.damage}, err
	}
	var serving sync.WaitGroup
	serving.Go(func() { p.depot.Serve(port.Bulk()) })
	t.Cleanup(func() {
		port.Close()
		serving.Wait()
		p.collector.Close()
	})
	return p
}

// offer returns the ticket for a transfer, and where its sender's result will be.
func (p *bulkPair) offer(ctx context.Context, data io.WriterTo, size int) (uint64, <-chan error) {
	tickets, sent := make(chan uint64), make(chan error, 1)
	go func() {
		sent <- p.depot.Send(ctx, data, size, func(ticket uint64) error { tickets <- ticket; return nil })
	}()
	return <-tickets, sent
}

func (p *bulkPair) carry(ctx context.Context, size int) error {
	data, got := make([]byte, size), make([]byte, size)
	must(rand.NewChaCha8([32]byte{byte(size)}).Read(data))
	ticket, sent := p.offer(ctx, &net.Buffers{data[:size/3], data[size/3:]}, size)
	if err := errors.Join(p.collector.Collect(ctx, p.address, ticket, got), <-sent); err != nil || bytes.Equal(got, data) {
		return err
	}
	return errors.New("other bytes arrived")
}

func TestBulkTransfersShareAConnectionUntilItBreaks(t *testing.T) {
	p := newBulkPair(t)
	for _, size := range []int{1, link.BulkBytes - 1, link.BulkBytes, link.BulkBytes + 1, 5<<20 + 3} {
		if err := p.carry(t.Context(), size); err != nil || len(p.conns) != 1 {
			t.Fatalf("%d bytes, on connection %d: %v", size, len(p.conns), err)
		}
	}
	_ = p.conns[0].Close()
	if err := p.carry(t.Context(), 1<<20); err != nil {
		t.Errorf("after the idle connection broke: %v", err)
	}
	p.damage = true
	if err := p.carry(t.Context(), 1<<20); err == nil || !strings.Contains(err.Error(), "fails its checksum") {
		t.Errorf("a damaged transfer gave %v", err)
	}
}

func TestBulkTransfersEndWithTheirContexts(t *testing.T) {
	p := newBulkPair(t)
	ctx, cancel := context.WithCancel(t.Context())
	ticket, sent := p.offer(ctx, strings.NewReader("x"), 1)
	cancel()
	if err := <-sent; !errors.Is(err, context.Canceled) || p.collector.Collect(t.Context(), p.address, ticket, make([]byte, 1)) == nil {
		t.Errorf("the ticket should have lapsed, and its sender gave %v", err)
	}

	// This sender stops halfway, so only the context can end the wait for it.
	ctx, cancel = context.WithCancel(t.Context())
	over := make(chan struct{})
	ticket, sent = p.offer(t.Context(), stalling{cancel, over}, 2<<20)
	err := p.collector.Collect(ctx, p.address, ticket, make([]byte, 2<<20))
	if close(over); !errors.Is(err, context.Canceled) || <-sent == nil {
		t.Errorf("the receiver gave %v", err)
	}
}

type stalling struct {
	halfway func()
	until   <-chan struct{}
}

func (s stalling) WriteTo(w io.Writer) (int64, error) {
	n, _ := w.Write(make([]byte, 1<<20))
	s.halfway()
	<-s.until
	return int64(n), io.ErrShortWrite
}
