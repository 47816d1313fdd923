// Package debugger lends the command's terminal to Python actors that stop at a breakpoint, one at a time.
// python/callboard/_debugger.py has the other side.
package debugger

import (
	"bufio"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// envName holds the port and the key.
	envName     = "CALLBOARD_DEBUGGER"
	keyPatience = 5 * time.Second
)

// Desk is where actors ask for the terminal. A nil one is for a command that has none.
type Desk struct {
	listener net.Listener
	key      string
	// turn is held by the actor that has the terminal.
	turn sync.Mutex
	// asks has a request for each line to read, so that nothing is read that no actor wants.
	asks  chan struct{}
	lines chan []byte

	closing sync.Once
	closed  chan struct{}
}

// Open returns nil unless standard input is a terminal.
func Open() (*Desk, error) {
	if _, err := unix.IoctlGetWinsize(unix.Stdin, unix.TIOCGWINSZ); err != nil {
		return nil, nil //nolint:nilerr // that is how to tell
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("opening a port for breakpoints: %w", err)
	}
	return &Desk{listener: listener, key: rand.Text(), asks: make(chan struct{}), lines: make(chan []byte), closed: make(chan struct{})}, nil
}

// Env returns the variable by which actors find the desk. Without one it hides that of any outer command.
func (d *Desk) Env() string {
	if d == nil {
		return envName + "="
	}
	return fmt.Sprintf("%s=%d %s", envName, d.listener.Addr().(*net.TCPAddr).Port, d.key)
}

// Serve answers actors in the background. It calls hold as one gets the terminal, and what that returns
// as it gives it back; and quit if the user does.
func (d *Desk) Serve(hold func() (release func()), quit func()) {
	if d == nil {
		return
	}
	go d.readLines()
	go func() {
		for {
			conn, err := d.listener.Accept()
			if err != nil {
				return
			}
			go d.attend(conn, hold, quit)
		}
	}()
}

// Close lets all actors go on, now and at later breakpoints.
func (d *Desk) Close() {
	if d != nil {
		d.closing.Do(func() {
			close(d.closed)
			_ = d.listener.Close() // nothing was written to it
		})
	}
}

// readLines relies on a terminal giving one line for each read. At its end it gives an empty one.
func (d *Desk) readLines() {
	for range d.asks {
		line := make([]byte, 64<<10)
		n, _ := os.Stdin.Read(line)
		d.lines <- line[:n]
	}
}

// message is a line from an actor. It gets an empty line when its turn comes, and a line of JSON text for each read.
type message struct {
	Text string
	Read bool
	// Leave is "quit" or "detach".
	Leave string
}

func (d *Desk) attend(conn net.Conn, hold func() (release func()), quit func()) {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	_ = conn.SetDeadline(time.Now().Add(keyPatience)) // a read says if it is broken
	if key, _ := reader.ReadSlice('\n'); subtle.ConstantTimeCompare(key, []byte(d.key+"\n")) != 1 {
		return
	}
	_ = conn.SetDeadline(time.Time{})
	d.turn.Lock()
	defer d.turn.Unlock()
	if d.isClosed() || inBackground() {
		return
	}
	defer hold()()
	fmt.Fprintln(conn)
	messages := make(chan message)
	go func() {
		defer close(messages)
		for decoder := json.NewDecoder(reader); ; {
			var m message
			if decoder.Decode(&m) != nil {
				return
			}
			select {
			case messages <- m:
			case <-d.closed:
				return
			}
		}
	}()
	d.relay(conn, messages, quit)
}

// relay ends when the actor has gone on or died, even while a line is awaited. That line is then the next actor's.
func (d *Desk) relay(conn net.Conn, messages <-chan message, quit func()) {
	var asks chan struct{}
	var lines chan []byte
	for {
		select {
		case m, open := <-messages:
			if _, err := os.Stdin.WriteString(m.Text); err != nil { // standard error may lead elsewhere, and is second best
				fmt.Fprint(os.Stderr, m.Text)
			}
			if m.Read {
				asks, lines = d.asks, d.lines
			}
			if m.Leave == "quit" {
				quit()
			}
			if m.Leave != "" {
				d.Close()
			}
			if !open {
				return
			}
		case asks <- struct{}{}:
			asks = nil
		case line := <-lines:
			asks, lines = nil, nil
			_ = json.NewEncoder(conn).Encode(string(line)) // the next message says if it has gone
		case <-d.closed:
			return
		}
	}
}

func (d *Desk) isClosed() bool {
	select {
	case <-d.closed:
		return true
	default:
		return false
	}
}

// inBackground reports whether reading the terminal would suspend the command, and with it the run.
func inBackground() bool {
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && foreground != unix.Getpgrp()
}
