package link

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// A large transfer is arranged over gRPC, which also tells if either end is lost, but its bytes go on a
// bare TLS connection, from one store straight into the other. The receiver sends a 64-bit ticket. The
// sender answers with the transfer in pieces, each followed by its CRC-32C, and then waits for another ticket.

const (
	// BulkBytes is the size from which the ticket's round trip is worth it.
	BulkBytes = 256 << 10
	// A piece is still in the CPU's cache when it is checksummed.
	pieceBytes = 256 << 10
	// piecePatience matters only if the bulk connection alone is cut.
	piecePatience = 20 * time.Second
	// maxIdleConns is for each peer.
	maxIdleConns = 4
)

// Depot holds the transfers that wait for their tickets.
type Depot struct {
	mu      sync.Mutex
	waiting map[uint64]chan<- handover
}

// handover lends a connection to a transfer, which says whether it is still of use.
type handover struct {
	conn net.Conn
	done chan error
}

// Serve redeems tickets until the listener is closed, and returns once its connections are closed too.
func (d *Depot) Serve(listener net.Listener) {
	Serve(listener, func(ctx context.Context, conn net.Conn) {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		for d.redeem(conn) == nil {
			continue
		}
	})
}

func (d *Depot) redeem(conn net.Conn) error {
	var ticket uint64
	if err := binary.Read(conn, binary.LittleEndian, &ticket); err != nil {
		return err
	}
	transfer := d.withdraw(ticket)
	if transfer == nil {
		return errors.New("the ticket has lapsed")
	}
	done := make(chan error)
	transfer <- handover{conn, done}
	return <-done
}

func (d *Depot) withdraw(ticket uint64) chan<- handover {
	d.mu.Lock()
	defer d.mu.Unlock()
	transfer := d.waiting[ticket]
	delete(d.waiting, ticket)
	return transfer
}

// Send gives announce a ticket, and writes size bytes of data to whoever redeems it before ctx ends.
func (d *Depot) Send(ctx context.Context, data io.WriterTo, size int, announce func(ticket uint64) error) error {
	ticket, redeemed := rand.Uint64()|1, make(chan handover, 1)
	d.mu.Lock()
	if d.waiting == nil {
		d.waiting = make(map[uint64]chan<- handover)
	}
	d.waiting[ticket] = redeemed
	d.mu.Unlock()
	// Once a ticket has been withdrawn by a connection, that waits to hear how it went.
	lapse := func() {
		if d.withdraw(ticket) != nil {
			close(redeemed)
		}
	}
	defer context.AfterFunc(ctx, lapse)()
	announceErr := announce(ticket)
	if announceErr != nil {
		lapse()
	}
	lent, ok := <-redeemed
	if !ok {
		return errors.Join(announceErr, ctx.Err())
	}
	// The receiver hangs up as soon as it has all, which must not cost the connection. If it gives up sooner, it closes that.
	_, err := data.WriteTo(&pieceWriter{conn: lent.conn, left: size})
	lent.done <- err
	return err
}

// pieceWriter puts a checksum after each piece, and after the last byte.
type pieceWriter struct {
	conn     net.Conn
	left, in int
	sum      uint32
}

func (w *pieceWriter) Write(data []byte) (written int, _ error) {
	for written < len(data) {
		part := data[written:min(len(data), written+pieceBytes-w.in)]
		w.sum, w.in, w.left = crc32.Update(w.sum, castagnoli, part), w.in+len(part), w.left-len(part)
		_ = w.conn.SetWriteDeadline(time.Now().Add(piecePatience)) // the write fails too if this does
		_, err := w.conn.Write(part)
		if err == nil && (w.in == pieceBytes || w.left == 0) {
			err = binary.Write(w.conn, binary.LittleEndian, w.sum)
			w.sum, w.in = 0, 0
		}
		if err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// Collector redeems tickets, on connections that it keeps for the next time.
type Collector struct {
	Dial func(ctx context.Context, address string) (net.Conn, error)

	mu     sync.Mutex
	idle   map[string][]net.Conn
	closed bool
}

// Collect fills memory with the transfer that the ticket stands for at address.
func (c *Collector) Collect(ctx context.Context, address string, ticket uint64, memory []byte) (err error) {
	for {
		conn := c.take(address)
		reused := conn != nil
		if !reused {
			if conn, err = c.Dial(ctx, address); err != nil {
				return err
			}
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		filled, err := receivePieces(conn, ticket, memory)
		if stop() && err == nil {
			c.keep(address, conn)
			return nil
		}
		_ = conn.Close()
		// A connection that fails at once may be from before the peer restarted.
		if !reused || filled > 0 || ctx.Err() != nil {
			return errors.Join(context.Cause(ctx), err)
		}
	}
}

func receivePieces(conn net.Conn, ticket uint64, memory []byte) (filled int, _ error) {
	if err := binary.Write(conn, binary.LittleEndian, ticket); err != nil {
		return 0, err
	}
	for filled < len(memory) {
		piece := memory[filled:min(len(memory), filled+pieceBytes)]
		_ = conn.SetReadDeadline(time.Now().Add(piecePatience)) // the read fails too if this does
		n, err := io.ReadFull(conn, piece)
		var sum uint32
		if filled += n; err == nil {
			err = binary.Read(conn, binary.LittleEndian, &sum)
		}
		if err != nil {
			return filled, err
		}
		if sum != crc32.Checksum(piece, castagnoli) {
			return filled, fmt.Errorf("the piece at byte %d fails its checksum", filled-n)
		}
	}
	return filled, nil
}

func (c *Collector) take(address string) net.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	idle := c.idle[address]
	if len(idle) == 0 {
		return nil
	}
	c.idle[address] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (c *Collector) keep(address string, conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || len(c.idle[address]) >= maxIdleConns {
		_ = conn.Close()
		return
	}
	if c.idle == nil {
		c.idle = make(map[string][]net.Conn)
	}
	c.idle[address] = append(c.idle[address], conn)
}

// Drop closes the idle connections to address.
func (c *Collector) Drop(address string) {
	for conn := c.take(address); conn != nil; conn = c.take(address) {
		_ = conn.Close()
	}
}

// Close closes all connections, now or as their transfers end.
func (c *Collector) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, idle := range c.idle {
		for _, conn := range idle {
			_ = conn.Close()
		}
	}
	c.idle, c.closed = nil, true
}
