// Package transport puts mutual TLS on every link between Callboard's
// processes, and lets gRPC and raft share one port.
package transport

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"os"
	"time"

	"github.com/callboard/callboard/internal/base/wire"
)

// TokenEnv is the environment variable that holds the cluster token.
const TokenEnv = "CALLBOARD_TOKEN"

// minTokenLength is the shortest token that a server accepts. Anyone who sees
// a certificate can guess at its token offline.
const minTokenLength = 16

// memberName is the name in every certificate that a token gives rise to.
const memberName = "member.callboard.invalid"

// Credentials prove membership of a cluster, and recognise other members.
type Credentials struct {
	// Build is what peers are told of this program.
	Build wire.Build

	certificate tls.Certificate
	authority   *x509.CertPool
	// serverName is empty if a peer's certificate must name its host.
	serverName string
}

// NewToken returns a random cluster token.
func NewToken() string { return "cb1-" + rand.Text() + rand.Text() }

// FromToken derives the cluster's certificate authority from its token, and
// has it sign a new key. The token itself never crosses the network.
func FromToken(token string) (*Credentials, error) {
	seed, err := hkdf.Key(sha256.New, []byte(token), nil, "callboard certificate authority v1", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	authorityKey := ed25519.NewKeyFromSeed(seed)
	template := timeless("Callboard cluster")
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	authority, err := sign(template, template, authorityKey, authorityKey)
	if err != nil {
		return nil, err
	}

	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template = timeless("Callboard member")
	template.DNSNames = []string{memberName}
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	leaf, err := sign(template, authority, key, authorityKey)
	if err != nil {
		return nil, err
	}
	c := &Credentials{Build: wire.ThisBuild(), authority: x509.NewCertPool(), serverName: memberName}
	c.certificate = tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, Leaf: leaf}
	c.authority.AddCert(authority)
	return c, nil
}

// timeless returns a certificate that no clock skew can make invalid. It is
// good for as long as the token is.
func timeless(name string) *x509.Certificate {
	return &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: name},
		NotBefore:    time.Unix(0, 0),
		NotAfter:     time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
	}
}

func sign(template, parent *x509.Certificate, key, parentKey ed25519.PrivateKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// fromFiles loads an operator's own authority, certificate and key, all in PEM.
func fromFiles(authorityFile, certificateFile, keyFile string) (*Credentials, error) {
	certificate, err := tls.LoadX509KeyPair(certificateFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("loading %s and %s: %w", certificateFile, keyFile, err)
	}
	pem, err := os.ReadFile(authorityFile)
	if err != nil {
		return nil, err
	}
	c := &Credentials{Build: wire.ThisBuild(), certificate: certificate, authority: x509.NewCertPool()}
	if !c.authority.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", authorityFile)
	}
	return c, nil
}
