//go:build linux

package link_test

import (
	"testing"

	"github.com/callboard/callboard/internal/base/transport/link"
	"github.com/callboard/callboard/internal/base/wire/rpc"
)

func TestOnlyTheInvitedGetASocket(t *testing.T) {
	invitations, admitted := make(chan *rpc.Invitation), make(chan uint64)
	go func() {
		defer close(admitted)
		conn, err := link.Invite(t.Context(), func(invitation *rpc.Invitation) error { invitations <- invitation; return nil })
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		if request := new(rpc.Request); conn.Receive(request) == nil {
			admitted <- request.Id
		}
	}()
	invitation := <-invitations
	for _, secret := range []string{"", "guess"} {
		if _, err := link.Accept(t.Context(), &rpc.Invitation{Socket: invitation.Socket, Secret: secret}); err == nil {
			t.Fatalf("the secret %q was taken", secret)
		}
	}
	conn, err := link.Accept(t.Context(), invitation)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := conn.Send(&rpc.Request{Id: 7}); err != nil || <-admitted != 7 {
		t.Errorf("the request did not arrive: %v", err)
	}
	if _, err := link.Accept(t.Context(), invitation); err == nil {
		t.Error("the invitation was good twice")
	}
}
