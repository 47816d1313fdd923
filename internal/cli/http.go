package cli

import (
	"strings"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/monitor/httpd"
)

// ReadOnlyToken returns the token for a cluster's HTTP ports. It follows from the
// cluster token. A process that has only certificates of its own derives it from its key.
func ReadOnlyToken(access transport.Access) (string, error) {
	holder := transport.Access{TokenFile: access.TokenFile}
	if token, err := holder.Secret(); err == nil && token == "" && access.KeyFile != "" {
		holder = access
	}
	if _, err := holder.Load(true); err != nil {
		return "", Usage(err)
	}
	secret, err := holder.Secret()
	if strings.HasPrefix(secret, httpd.TokenPrefix) {
		return "", Usagef("that is a read-only token already; give the cluster's own")
	}
	return httpd.ReadOnlyToken(secret), Usage(err)
}

// ListenHTTP opens the port that --http names on a head or worker. It returns nil without an address.
func ListenHTTP(address string, access transport.Access, log *zap.Logger) (*httpd.Server, error) {
	if address == "" {
		return nil, nil
	}
	token, err := ReadOnlyToken(access)
	if err != nil {
		return nil, err
	}
	return OpenHTTP(address, token, func(warning string) { log.Warn(warning) })
}

// OpenHTTP opens the port that --http names, and warns if it is not on loopback.
func OpenHTTP(address, token string, warn func(string)) (*httpd.Server, error) {
	server, err := httpd.Listen(address, token)
	if err != nil {
		return nil, Usagef("--http: %w", err)
	}
	if server.Public() {
		warn("--http is open to other machines and is not encrypted; outside a network that you trust, use an SSH tunnel or a TLS proxy")
	}
	return server, nil
}
