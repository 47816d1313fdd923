package worker

import (
	"context"
	"os"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
	"github.com/callboard/callboard/internal/worker/store"
)

// Nearby implements the gRPC service. The stream carries nothing more, but its pings tell when either end has frozen.
func (w *Worker) Nearby(_ *rpc.NearbyRequest, stream rpc.Worker_NearbyServer) (err error) {
	s, end := w.newSession(stream.Context())
	defer end(nil)
	if s.nearby, err = link.Invite(s.ctx, stream.Send); err != nil {
		return err
	}
	context.AfterFunc(s.ctx, s.nearby.Close)
	defer s.close()
	defer s.life.store.Forget(s) // first, or the driver might be told to unmap what it is writing
	for {
		var request rpc.Request
		if err := s.nearby.Receive(&request); err != nil {
			end(err)
			return context.Cause(s.ctx)
		}
		switch order := request.Order.(type) {
		case *rpc.Request_Reserve:
			segment, err := s.reserve(s.callFor(request.Id), order.Reserve)
			s.reply(&rpc.Reply{Id: request.Id, Failure: wire.AsFailure(err, wire.Internal), Answer: &rpc.Reply_Reserved{Reserved: segment}}, true)
		case *rpc.Request_OpenLine:
			s.openLine(&request)
		default:
			s.handle(&request)
		}
	}
}

// reserve gives the driver a segment to write one of a call's frames into. The call that follows repeats a failure.
func (s *session) reserve(call *driverCall, reserve *rpc.Reserve) (_ *wire.Segment, err error) {
	defer func() {
		if err != nil {
			call.failure = wire.AsFailure(err, wire.Internal)
		}
	}()
	object, err := s.life.store.Allocate(int(reserve.Size))
	if err != nil {
		return nil, err
	}
	if call.uploads == nil {
		call.uploads = make(map[uint32]*store.Object)
	}
	call.uploads[reserve.Frame] = object
	frame, err := object.Share(s, func(segment *wire.SegmentFile, file *os.File) error {
		return s.nearby.SendFile(&rpc.Reply{Answer: &rpc.Reply_Map{Map: segment}}, file)
	})
	return frame.GetSegment(), err
}

// Unmap tells a nearby driver that a segment is gone.
func (s *session) Unmap(segment uint64) {
	s.reply(&rpc.Reply{Answer: &rpc.Reply_Unmap{Unmap: segment}}, false)
}

// openLine joins the driver to an actor if it can, and later tells it why that actor has ended.
func (s *session) openLine(request *rpc.Request) {
	p, failure := s.life.processFor(request.Run, request.GetOpenLine())
	if failure != nil {
		s.reply(&rpc.Reply{Id: request.Id, Failure: failure}, true)
		return
	}
	var ends []*os.File
	if p.takesLines {
		ends = s.passLine(request.Id, p)
	}
	go func() {
		select {
		case <-p.dead:
			s.reply(&rpc.Reply{Id: request.Id, Failure: p.cause}, true)
		case <-s.ctx.Done():
		}
		// A driver that has frozen keeps its ends open, and must not hold the actor up.
		for _, end := range ends {
			socket.Cut(end)
		}
	}()
}

// passLine returns the actor's ends of the sockets that it has made. After a failure, calls go through the worker.
func (s *session) passLine(id uint64, p *process) (actors []*os.File) {
	var drivers []*os.File
	for range 2 {
		one, other, err := socket.FilePair()
		if err != nil {
			return actors
		}
		defer other.Close()
		actors, drivers = append(actors, one), append(drivers, other)
	}
	if p.conn.SendFile(&wire.ToActor{Message: &wire.ToActor_Line{Line: true}}, actors...) == nil {
		_ = s.nearby.SendFile(&rpc.Reply{Id: id, Answer: &rpc.Reply_Line{Line: true}}, drivers...)
	}
	return actors
}
