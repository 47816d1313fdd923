package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
)

// Advertise returns the address under which others reach a port. That is the
// given one, which may leave out its port; else the bound one; and for a port
// bound to all interfaces, this machine's address on the route to a peer.
func Advertise(ctx context.Context, given string, bound *net.TCPAddr, peers []string) (string, error) {
	port := strconv.Itoa(bound.Port)
	if given != "" {
		host, givenPort, err := net.SplitHostPort(given)
		if err != nil {
			host, givenPort = given, port
		}
		if ip := net.ParseIP(host); host == "" || ip != nil && ip.IsUnspecified() {
			return "", fmt.Errorf("--advertise %s is not an address that others can reach; give this machine's name or IP address", given)
		}
		return net.JoinHostPort(host, givenPort), nil
	}
	if !bound.IP.IsUnspecified() {
		return bound.String(), nil
	}
	for _, peer := range peers {
		// Connecting a UDP socket picks a route and sends nothing.
		if conn, err := new(net.Dialer).DialContext(ctx, "udp", peer); err == nil {
			defer conn.Close()
			return net.JoinHostPort(conn.LocalAddr().(*net.UDPAddr).IP.String(), port), nil
		}
	}
	addresses, _ := net.InterfaceAddrs() // an error leaves none, which is reported below
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			return net.JoinHostPort(network.IP.String(), port), nil
		}
	}
	return "", errors.New("cannot tell which address others reach this machine by; give it with --advertise")
}

// IsLocal reports whether address names this machine and the given port.
func IsLocal(ctx context.Context, address string, bound *net.TCPAddr) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || port != strconv.Itoa(bound.Port) {
		return false
	}
	theirs, _ := net.DefaultResolver.LookupIP(ctx, "ip", host) // a name that does not resolve is not ours
	ours, _ := net.InterfaceAddrs()
	for _, ip := range theirs {
		if ip.Equal(bound.IP) {
			return true
		}
		for _, address := range ours {
			if network, ok := address.(*net.IPNet); ok && bound.IP.IsUnspecified() && network.IP.Equal(ip) {
				return true
			}
		}
	}
	return false
}
