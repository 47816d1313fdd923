package transport

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Access is where a process finds its credentials: its own certificates if it
// has them, else a token, a token file, or the environment.
type Access struct {
	Token, TokenFile          string
	CAFile, CertFile, KeyFile string
}

// Secret returns the token, or the text of the private key.
func (a Access) Secret() (string, error) {
	switch file := cmp.Or(a.KeyFile, a.TokenFile); {
	case a.Token != "":
		return a.Token, nil
	case file != "":
		text, err := os.ReadFile(file)
		// Editors add line ends and byte-order marks.
		return strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF")), err
	}
	return strings.TrimSpace(os.Getenv(TokenEnv)), nil
}

// Load returns the credentials. A server must not use a token that can be guessed.
func (a Access) Load(server bool) (*Credentials, error) {
	if a.CAFile != "" && a.CertFile != "" && a.KeyFile != "" {
		return fromFiles(a.CAFile, a.CertFile, a.KeyFile)
	} else if a.CAFile+a.CertFile+a.KeyFile != "" {
		return nil, errors.New("your own certificates need all of --tls-ca, --tls-cert and --tls-key")
	}
	token, err := a.Secret()
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the token: %w", err)
	case token == "":
		return nil, fmt.Errorf("there is no cluster token; set %s or give --token-file (the head's `token` command makes a new one)", TokenEnv)
	case server && len(token) < minTokenLength:
		return nil, fmt.Errorf("the token has %d characters, and needs at least %d; the head's `token` command makes one", len(token), minTokenLength)
	}
	return FromToken(token)
}
