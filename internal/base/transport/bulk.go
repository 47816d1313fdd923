package transport

import (
	"bufio"
	"crypto/tls"
	"net"

	"github.com/callboard/callboard/internal/base/wire/quietio"
)

// TLS makes a system call for each record of 16 KiB. On a bulk connection they are gathered into this many bytes.
const gatherBytes = 256 << 10

// gathering lies under TLS. Until it is turned on, it passes everything through.
type gathering struct {
	net.Conn
	reader  *bufio.Reader
	holding bool
	held    []byte
}

func underTLS(tcp net.Conn) *gathering { return &gathering{Conn: quietio.Wrap(tcp.(*net.TCPConn))} }

func (g *gathering) Read(data []byte) (int, error) {
	if g.reader != nil {
		return g.reader.Read(data)
	}
	return g.Conn.Read(data)
}

func (g *gathering) Write(data []byte) (int, error) {
	if !g.holding {
		return g.Conn.Write(data)
	}
	g.held = append(g.held, data...)
	return len(data), nil
}

// bulkConn is a TLS connection for large reads and writes, by one goroutine at a time.
type bulkConn struct {
	*tls.Conn
	under *gathering
}

func (c bulkConn) Read(data []byte) (int, error) {
	if c.under.reader == nil && len(data) >= gatherBytes {
		c.under.reader = bufio.NewReaderSize(c.under.Conn, gatherBytes)
	}
	return c.Conn.Read(data)
}

func (c bulkConn) Write(data []byte) (written int, _ error) {
	g := c.under
	for written < len(data) {
		g.holding, g.held = true, g.held[:0]
		n, err := c.Conn.Write(data[written:min(len(data), written+gatherBytes)])
		g.holding = false
		if err == nil {
			_, err = g.Conn.Write(g.held)
		}
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// Close sends no closing alert, which could wait for a peer that has stopped reading.
func (c bulkConn) Close() error { return c.under.Close() }
