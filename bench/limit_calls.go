package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// messageBytes is the size of a raw call and of its answer.
const messageBytes = 16

// pythonPeer handles each message by itself, as any actor must.
const pythonPeer = `
import os
while data := os.read(0, 65536):
    os.write(0, b"".join([data[at : at + 16] for at in range(0, len(data), 16)]))
`

// peers are processes that echo what they get on a Unix socket, with blocking reads and no encoding.
type peers struct {
	sockets   []*os.File
	processes []*exec.Cmd
	sent, got []byte
}

func (b *bench) startPeers(ctx context.Context, s settings) (*peers, error) {
	p := &peers{sent: make([]byte, s.InFlight*messageBytes), got: make([]byte, s.InFlight*messageBytes)}
	for range s.Actors {
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		if err != nil {
			return nil, errors.Join(err, p.stop())
		}
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
		p.sockets = append(p.sockets, os.NewFile(uintptr(fds[0]), "peer"))
		theirs := os.NewFile(uintptr(fds[1]), "peer")
		cmd := exec.CommandContext(ctx, filepath.Join(b.programs, "peer"))
		if s.python {
			cmd = exec.CommandContext(ctx, b.python, "-c", pythonPeer)
		}
		cmd.Stdin, cmd.Stderr = theirs, os.Stderr
		if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
			return nil, errors.Join(err, p.stop())
		}
		p.processes = append(p.processes, cmd)
	}
	if err := p.call(0); err != nil {
		return nil, errors.Join(err, p.stop())
	}
	return p, nil
}

func (p *peers) call(round int) error {
	for at := 0; at < len(p.sent); at += messageBytes {
		binary.LittleEndian.PutUint64(p.sent[at:], uint64(round+at))
	}
	for _, socket := range p.sockets {
		if _, err := socket.Write(p.sent); err != nil {
			return err
		}
	}
	for _, socket := range p.sockets {
		if _, err := io.ReadFull(socket, p.got); err != nil || !bytes.Equal(p.got, p.sent) {
			return cmp.Or(err, errors.New("a peer answered with something else than it was sent"))
		}
	}
	return nil
}

func (p *peers) stop() (err error) {
	for _, socket := range p.sockets {
		err = errors.Join(err, socket.Close())
	}
	for _, process := range p.processes {
		err = errors.Join(err, process.Wait())
	}
	return err
}

func (b *bench) rawCalls(ctx context.Context, s settings) ([]float64, error) {
	p, err := b.startPeers(ctx, s)
	if err != nil {
		return nil, err
	}
	samples, _, err := s.sample(ctx, s.InFlight, p.call)
	return samples, errors.Join(err, p.stop())
}

func (b *bench) rawStart(ctx context.Context, s settings) ([]float64, error) {
	return s.sampleStarts(func() (func() error, error) {
		p, err := b.startPeers(ctx, s)
		return p.stop, err
	})
}

func (b *bench) rawMemory(ctx context.Context, s settings) ([]float64, error) {
	p, err := b.startPeers(ctx, s)
	if err != nil {
		return nil, err
	}
	samples, err := s.sampleMemory(p.processes[0].Process.Pid)
	return samples, errors.Join(err, p.stop())
}
