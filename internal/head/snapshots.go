package head

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/head/state"
)

const startOver = "move that folder away and start the head again, and it takes its data from the other heads; if there are none, submit each run with --resume"

type storedSnapshot struct {
	id          string
	term, index uint64
}

// checkSnapshots makes sure that the newest sound snapshot and the log after it hold all that the folder has
// ever held, and then sets damaged snapshots aside. Left to itself, raft panics on a gap, or overlooks it.
func checkSnapshots(dir string, snapshots raft.SnapshotStore, log *raftboltdb.BoltStore, logger *zap.Logger) error {
	stored, err := listSnapshots(filepath.Join(dir, "snapshots"))
	if err != nil {
		return err
	}
	last, err := log.LastIndex()
	if err != nil {
		return err
	}
	var newest, sound storedSnapshot
	if len(stored) > 0 {
		if term, _ := log.GetUint64([]byte("CurrentTerm")); term == 0 {
			return fmt.Errorf("%s has snapshots, but has lost raft.db and the votes in it; %s", dir, startOver)
		}
		newest = stored[0]
	}
	var damaged []string
	problem := "a snapshot or a part of the log is missing"
	for _, snapshot := range stored {
		data, err := readSnapshot(snapshots, snapshot.id)
		if err != nil {
			damaged, problem = append(damaged, snapshot.id), fmt.Sprintf("the snapshot %s is damaged (%v)", snapshot.id, err)
			continue
		}
		if _, err := state.Decode(data); err != nil {
			return fmt.Errorf("%s: %w", filepath.Join(dir, "snapshots", snapshot.id), err)
		}
		sound = snapshot
		break
	}
	for index := sound.index + 1; index <= max(last, newest.index); index++ {
		// A snapshot from the leader may have taken the place of entries that were never committed.
		if entry := new(raft.Log); log.GetLog(index, entry) != nil || index == newest.index && entry.Term != newest.term {
			return fmt.Errorf("in %s, %s, and nothing else has raft entry %d; %s", dir, problem, index, startOver)
		}
	}
	for _, id := range damaged {
		aside := filepath.Join(dir, "damaged-snapshot-"+id)
		if err := os.Rename(filepath.Join(dir, "snapshots", id), aside); err != nil {
			return err
		}
		logger.Warn("a snapshot is damaged, and is set aside; the log has all that it held", zap.String("folder", aside))
	}
	return nil
}

// listSnapshots returns them newest first. It goes by their names, since raft's own list leaves out those with damaged metadata.
func listSnapshots(dir string) (stored []storedSnapshot, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		snapshot := storedSnapshot{id: entry.Name()}
		if _, err := fmt.Sscanf(snapshot.id, "%d-%d-", &snapshot.term, &snapshot.index); err == nil && !strings.HasSuffix(snapshot.id, ".tmp") {
			stored = append(stored, snapshot)
		}
	}
	slices.SortFunc(stored, func(a, b storedSnapshot) int { return cmp.Or(cmp.Compare(b.index, a.index), cmp.Compare(b.id, a.id)) })
	return stored, err
}

func readSnapshot(snapshots raft.SnapshotStore, id string) ([]byte, error) {
	_, data, err := snapshots.Open(id) // compares the checksum
	if err != nil {
		return nil, err
	}
	defer data.Close()
	return io.ReadAll(data)
}
