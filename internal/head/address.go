package head

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

// ownAddress returns the head's address, which is also its name in raft. One
// process under two names would have two votes, so a name that it has had is preferred to a new one.
func (h *Head) ownAddress(ctx context.Context) (string, error) {
	file := filepath.Join(h.config.DataDir, "address")
	text, _ := os.ReadFile(file) // missing in a new folder
	stored, peers := strings.TrimSpace(string(text)), h.config.Peers
	known := slices.Concat([]string{stored}, peers)
	if stored == "" {
		for _, answer := range h.askHeads(ctx, h.config.Join, &rpc.LeaderRequest{}) {
			known = append(known, answer.GetHeads()...)
		}
	}
	address, err := transport.Advertise(ctx, h.config.Advertise, h.port.Addr(), slices.Concat(peers, h.config.Join))
	if at := slices.IndexFunc(known, func(name string) bool { return transport.IsLocal(ctx, name, h.port.Addr()) }); at >= 0 && h.config.Advertise == "" {
		address, err = known[at], nil
	}
	switch {
	case err != nil:
		return "", err
	case stored == address:
		return address, nil
	case stored != "":
		return "", fmt.Errorf("%s belongs to the head at %s, and this one is %s; keep that address (--advertise), or join with an empty folder (--join)",
			h.config.DataDir, stored, address)
	case len(peers) > 0 && !slices.Contains(peers, address):
		return "", fmt.Errorf("--peers does not list this head (%s); add it, or say with --advertise which entry it is", address)
	}
	return address, files.WriteAtomic(file, []byte(address+"\n"))
}
