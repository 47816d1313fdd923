package formats_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/callboard/callboard/internal/head/raftlog"
	"github.com/callboard/callboard/internal/head/state"
	. "github.com/callboard/callboard/internal/test/harness"
)

func TestAHeadExitsOnTheLogOfALaterRelease(t *testing.T) {
	e := NewFast(t)
	Must(t, os.CopyFS(e.Path("head"), os.DirFS("testdata/version-1/head")))
	log, err := raftlog.Open(e.Path("head"))
	Must(t, err)
	last, err := log.LastIndex()
	Must(t, err)
	var entry raft.Log
	Must(t, log.GetLog(last, &entry))
	Must(t, log.StoreLog(&raft.Log{Index: last + 1, Term: entry.Term, Data: fmt.Appendf(nil, `{"version":%d}`, state.Version+1)}))
	Must(t, log.Close())

	said := serve(e, e.Path("head")).Expect(1).Stderr
	if Contains(t, said, fmt.Sprint("error: raft entry ", last+1), "upgrade this head"); strings.Contains(said, "goroutine") {
		t.Errorf("it has crashed:\n%s", said)
	}
}
