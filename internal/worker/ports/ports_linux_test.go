package ports

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T, port int) net.Listener {
	return must(new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)))
}

func TestLeasesAreDistinctAndOutsideTheEphemeralRange(t *testing.T) {
	ephemeral, seen := must(ephemeralRange()), map[int]bool{}
	if text := must(os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")); fmt.Sprint(strings.Fields(string(text))) != fmt.Sprint([]int{ephemeral.first, ephemeral.last}) {
		t.Fatalf("%s was read as %v", text, ephemeral)
	}
	for _, ephemeral := range []span{{32768, 60999}, {15000, 65535}, {1024, 61000}} {
		for range 200 {
			l := must(lease(preferred, ephemeral))
			defer l.Close()
			if seen[l.Port] || ephemeral.first <= l.Port && l.Port <= ephemeral.last {
				t.Fatalf("port %d is leased twice, or within %v", l.Port, ephemeral)
			}
			seen[l.Port] = true
		}
	}
}

// Only the kernel knows of a lease, so this holds between processes too.
func TestAPortIsNotLeasedWhileItIsLeasedOrBound(t *testing.T) {
	first := must(New())
	port := first.Port
	if _, err := try(port); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("leasing a leased port gave %v", err)
	}
	server := listen(t, port)
	_ = first.Close()
	if _, err := try(port); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("leasing a bound port gave %v", err)
	}
	_ = server.Close()
	_ = must(try(port)).Close()
}

func TestAPortIsHeldWhereAllAreEphemeral(t *testing.T) {
	l := must(lease(preferred, span{1024, 65535}))
	defer l.Close()
	if _, err := bind(l.Port, false); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("port %d is not held: %v", l.Port, err)
	}
	server := listen(t, l.Port)
	defer server.Close()
	_ = must(new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr().String())).Close()
}
