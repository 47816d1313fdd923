// Package httpd is the HTTP port of a head or worker. All that it serves is
// read-only, and needs a token that is of no use for anything else.
package httpd

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sourcegraph/conc"
)

const (
	readTimeout = 10 * time.Second
	// pprof adds the length of a profile to it.
	writeTimeout   = 5 * time.Minute
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
)

// Server is a listening port.
type Server struct {
	listener net.Listener
	guard    *guard
	host     string
	server   http.Server
	running  conc.WaitGroup
}

// Listen opens HOST:PORT, or a bare port on loopback. Requests wait until [Server.Serve].
func Listen(address, token string) (*Server, error) {
	hostPort := address
	if !strings.Contains(address, ":") {
		hostPort = ":" + address
	}
	host, port, err := net.SplitHostPort(hostPort)
	if _, notPort := strconv.ParseUint(port, 10, 16); errors.Join(err, notPort) != nil {
		return nil, fmt.Errorf("%q is no address; write a port such as 7480 for this machine alone, or HOST:PORT such as 0.0.0.0:7480", address)
	}
	s := &Server{host: cmp.Or(host, "127.0.0.1"), guard: &guard{token: token, folder: strings.ToLower(derive(token, "cookie folder", 10))}}
	if s.listener, err = net.Listen("tcp", net.JoinHostPort(s.host, port)); err != nil {
		return nil, err
	}
	if !s.Public() {
		s.guard.host = s.host
	}
	return s, nil
}

func (s *Server) bound() *net.TCPAddr { return s.listener.Addr().(*net.TCPAddr) }

// Public reports whether other machines can reach the port.
func (s *Server) Public() bool { return !s.bound().IP.IsLoopback() }

// URL returns the port's root, which ends in a slash.
func (s *Server) URL() string {
	host := s.host
	if name, err := os.Hostname(); err == nil && s.bound().IP.IsUnspecified() {
		host = name
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(s.bound().Port)) + "/"
}

// Link returns the URL that logs a browser in.
func (s *Server) Link() string { return s.URL() + "?token=" + s.guard.token }

// Serve starts to answer with pprof, and with the handlers that are not nil: metrics at /metrics, and pages elsewhere.
func (s *Server) Serve(metrics, pages http.Handler) {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	if metrics != nil {
		mux.Handle("/metrics", metrics)
	}
	if pages != nil {
		mux.Handle("/", pages)
	} else {
		mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "This port serves /metrics and /debug/pprof/. The dashboard is on the heads.")
		})
	}
	s.guard.next = mux
	s.server = http.Server{
		Handler: s.guard, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
	}
	s.running.Go(func() { _ = s.server.Serve(s.listener) }) // ends when Close does
}

// Close drops the port and its connections. A nil server has none.
func (s *Server) Close() {
	if s == nil {
		return
	}
	_, _ = s.server.Close(), s.listener.Close()
	s.running.Wait()
}
