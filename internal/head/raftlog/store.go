// Package raftlog opens a head's raft log, which is raft-boltdb's.
package raftlog

import (
	"errors"
	"path/filepath"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// Open opens the log in a data folder, or makes one there.
func Open(dir string) (*raftboltdb.BoltStore, error) {
	// The list of free pages is rebuilt on opening, so that a commit need not write it.
	db, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, "raft.db"), BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true}})
	if err != nil {
		return nil, err
	}
	if err := absorbJournal(db, filepath.Join(dir, "raft.journal")); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}
