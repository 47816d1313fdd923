package clusters_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"math/big"
	"net"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/head"
	. "github.com/callboard/callboard/internal/test/harness"
	"github.com/callboard/callboard/internal/worker"
)

// issue makes a certificate for loopback, signed by parent or else by itself.
func issue(t *testing.T, name string, parent *tls.Certificate) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour),
		IsCA: parent == nil, BasicConstraintsValid: true, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	Must(t, err)
	leaf, err := x509.ParseCertificate(der)
	Must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// reaches reports whether a method's handler was reached. Given a message that
// cannot be decoded, a handler answers with an error of its own, and does nothing.
func reaches(ctx context.Context, conn grpc.ClientConnInterface, method string) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err == nil {
		garbage := &emptypb.Empty{}
		garbage.ProtoReflect().SetUnknown([]byte{0xff})
		_ = stream.SendMsg(garbage)
		_, err = stream.Header()
	}
	if err == nil {
		err = stream.RecvMsg(&emptypb.Empty{})
	}
	return status.Code(err) == codes.Internal
}

func TestEveryRPCRefusesACallerWithoutTheToken(t *testing.T) {
	ctx := t.Context()
	member, err := transport.FromToken(transport.NewToken())
	Must(t, err)
	h, err := head.Start(ctx, head.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Credentials: member, Logger: zap.NewNop()})
	Must(t, err)
	defer h.Close()
	w, err := worker.Start(worker.Config{Heads: []string{h.Address()}, Listen: "127.0.0.1:0", DataDir: t.TempDir(), Credentials: member, Logger: zap.NewNop()})
	Must(t, err)
	defer w.Close()
	members := transport.NewPool(member.Dial)
	defer members.Close()
	Await(t, "the worker to report itself healthy", func() bool {
		health, _ := grpc_health_v1.NewHealthClient(members.Conn(w.Address())).Check(ctx, &grpc_health_v1.HealthCheckRequest{})
		return health.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING
	})

	// These callers accept any server, so only the server can be what refuses.
	forged := issue(t, "Callboard member", issue(t, "Callboard cluster", nil))
	strangers := map[string]*tls.Config{
		"no certificate":    {InsecureSkipVerify: true},
		"another authority": {InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return forged, nil }},
		"no TLS":            nil,
	}
	walked := 0
	for address, services := range map[string]map[string]grpc.ServiceInfo{h.Address(): h.Services(), w.Address(): w.Services()} {
		for who, config := range strangers {
			security := insecure.NewCredentials()
			if config != nil {
				security = credentials.NewTLS(config)
			}
			conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
			Must(t, err)
			defer conn.Close()
			for service, info := range services {
				for _, method := range info.Methods {
					name := "/" + service + "/" + method.Name
					if walked++; reaches(ctx, conn, name) || !reaches(ctx, members.Conn(address), name) {
						t.Errorf("%s must be reached by a member, and not by a caller with %s", name, who)
					}
				}
			}
		}
	}
	if walked < 3*25 {
		t.Errorf("only %d calls were tried", walked)
	}

	for who, config := range strangers {
		if config == nil {
			continue
		}
		for protocol, address := range map[string]string{"callboard-raft": h.Address(), "callboard-session": w.Address(), "callboard-bulk": w.Address()} {
			config.NextProtos = []string{protocol}
			conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
			if err == nil {
				_, err = io.ReadAll(conn)
				_ = conn.Close()
			}
			if refusal, _ := errors.AsType[*net.OpError](err); refusal == nil || refusal.Op != "remote error" {
				t.Errorf("%s answered a caller with %s: %v", protocol, who, err)
			}
		}
	}
}

func TestOperatorsCanBringTheirOwnCertificates(t *testing.T) {
	e := New(t)
	authority := issue(t, "operator", nil)
	ca := e.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Leaf.Raw})))
	flags := func(name string, certificate *tls.Certificate) []string {
		key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
		Must(t, err)
		return []string{
			"--tls-ca", ca,
			"--tls-cert", e.Write(name+".pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Leaf.Raw}))),
			"--tls-key", e.Write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
		}
	}
	own := flags("member", issue(t, "member", authority))
	e.Vars = append(e.Vars, "CALLBOARD_TOKEN=")
	address := e.StartHead(append([]string{"serve", "--listen", "127.0.0.1:0", "--data-dir", "head"}, own...)...).AwaitAddress()
	e.Vars = append(e.Vars, "CALLBOARD_HEAD="+address)
	e.Start(slices.Concat([]string{e.Binary("./cmd/worker"), "--listen", "127.0.0.1:0", "--data-dir", "worker"}, own)...).AwaitLog("joined")
	e.Head(0, append([]string{"submit", Config("score.yaml"), "--out", "run"}, own...)...)
	Contains(t, e.Head(3, append([]string{"status"}, flags("stranger", issue(t, "stranger", nil))...)...).Stdout, "refused")
}
