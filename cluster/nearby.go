package cluster

import (
	"context"
	"errors"
	"sync"

	"github.com/sourcegraph/conc"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/shm"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

// runNearby runs the session on a Unix socket until it breaks, if the worker turns out to be on this node.
func (s *session) runNearby(ctx context.Context, worker rpc.WorkerClient) (nearby bool, _ error) {
	if s.client.networkOnly {
		return false, nil
	}
	var watching conc.WaitGroup
	defer watching.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	stream, err := worker.Nearby(ctx, &rpc.NearbyRequest{})
	if err != nil {
		return false, err
	}
	invitation, err := stream.Recv()
	if err != nil {
		return false, err
	}
	conn, err := link.Accept(ctx, invitation)
	if err != nil {
		return false, err
	}
	watching.Go(func() {
		_, err := stream.Recv()
		end(err)
		conn.Close()
	})

	s.mu.Lock()
	s.nearby = conn
	for _, request := range s.outbox.Take() {
		s.send(request, false)
	}
	s.mu.Unlock()
	close(s.settled)
	for err == nil {
		reply := new(rpc.Reply)
		if conn.Receive(reply) != nil {
			err = errors.New("it has closed its socket")
		} else {
			err = s.receiveNearby(conn, reply)
		}
	}
	end(err)
	return true, context.Cause(ctx)
}

func (s *session) receiveNearby(conn *socket.Conn, reply *rpc.Reply) error {
	switch answer := reply.Answer.(type) {
	case *rpc.Reply_Map:
		file, err := conn.TakeFile()
		if err != nil {
			return err
		}
		s.shared.segments.Add(answer.Map.Id, int(answer.Map.Capacity), file)
	case *rpc.Reply_Unmap:
		s.shared.segments.Remove(answer.Unmap) // the worker does that to no segment that is being written
	case *rpc.Reply_Line:
		return s.takeLine(conn, reply.Id)
	default:
		s.receive(reply)
	}
	return nil
}

// sharedMemory is the segments that a nearby worker has lent for inputs.
type sharedMemory struct {
	// writing keeps them mapped for those who write, when the session ends.
	writing  sync.RWMutex
	segments shm.Table
}

func (m *sharedMemory) clear() {
	m.writing.Lock()
	defer m.writing.Unlock()
	m.segments.Clear()
}

// writeInPlace copies a frame straight into the worker's store. If that has no room, the call that follows says so.
func (s *session) writeInPlace(ctx context.Context, call uint64, index int, frame batching.Frame) error {
	replies := make(chan *rpc.Reply, 1)
	s.mu.Lock()
	if s.failure == nil {
		s.waiting[call] = awaited{answer: func(reply *rpc.Reply) { replies <- reply }}
		s.send(&rpc.Request{Id: call, Order: &rpc.Request_Reserve{Reserve: &rpc.Reserve{Frame: uint32(index), Size: uint64(frame.Size())}}}, true)
	}
	s.mu.Unlock()
	var reply *rpc.Reply
	select {
	case reply = <-replies:
	case <-s.broken:
	case <-ctx.Done():
		return ctx.Err()
	}
	s.shared.writing.RLock()
	defer s.shared.writing.RUnlock()
	if isClosed(s.broken) || reply.Failure != nil {
		return nil
	}
	memory, err := s.shared.segments.Memory(reply.GetReserved().GetId(), frame.Size(), true)
	if err == nil {
		frame.AppendTo(memory[:0])
	}
	return err
}
