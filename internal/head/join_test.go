package head

import (
	"fmt"
	"testing"

	"github.com/callboard/callboard/internal/head/state"
)

func TestANewClusterWaitsForAllOfItsPeers(t *testing.T) {
	t.Parallel()
	all := sites(t, 3)
	start(all[:2]...)
	for _, s := range all[:2] {
		await(t, "word of the third", func() bool { return s.said(all[2].with.Listen + " does not answer") })
		if answer := s.answer(); !answer.Abstains || !answer.Lags || len(answer.Heads) > 0 {
			t.Errorf("with a peer unheard of: %v", answer)
		}
	}
	all[0].crash() // and no trace of the wait may pass for data
	start(all[0], all[2])
	if leader := settle(all...)[0]; leader.state().Version != state.Version {
		t.Errorf("it serves in format %d", leader.state().Version)
	}
}

// The only other copy of an entry is on a head that is down, and the rest would make a majority without it.
func TestAWipedHeadElectsNoHeadThatIsBehind(t *testing.T) {
	t.Parallel()
	for _, size := range []int{3, 5} {
		t.Run(fmt.Sprint(size, " heads"), func(t *testing.T) {
			t.Parallel()
			all := sites(t, size)
			start(all...)
			all = settle(all...)
			down, wiped, behind := all[:size/2], all[size/2], all[size/2+1:]
			for _, s := range behind {
				s.crash()
			}
			commit("precious", all[:size/2+1]...)
			for _, s := range down {
				s.crash()
			}
			wiped.wipe()
			start(all[size/2:]...)
			await(t, "the wiped head to give up on a leader", func() bool { return wiped.said("has no vote") || wiped.answer().Leader != "" })
			if leader := behind[0].answer().Leader; leader != "" {
				t.Fatalf("%s leads", leader)
			}
			start(down...)
			awaitCommit("precious", settle(all...)...)
		})
	}
}

func TestAWipedHeadTakesItsPlaceAgain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size, wiped int
		join        bool
	}{
		"the leader": {size: 3}, "a follower": {size: 3, wiped: 1}, "one of two": {size: 2}, "with --join": {size: 3, wiped: 1, join: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all := sites(t, c.size)
			start(all...)
			commit("before", all...)
			all = settle(all...)
			wiped := all[c.wiped]
			if wiped.wipe(); c.join {
				wiped.with.Join, wiped.with.Peers = wiped.with.Peers, nil
			}
			start(wiped)
			await(t, "it to join", func() bool { return wiped.said("joined the cluster") })
			awaitCommit("before", settle(all...)...)
			if c.size == 3 { // and its vote counts
				all[2].crash()
				all = all[:2]
			}
			commit("after", all...)
			awaitCommit("after", all...)
		})
	}
}
