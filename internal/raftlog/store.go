// Package raftlog keeps a head's raft log on disk, in bbolt. A transaction there takes two syncs and
// several pages, so new entries first gather in a journal, where an append takes one sync of one block.
package raftlog

import (
	"errors"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// lapKey holds the number that marks the journal's live records, or 0 if the database needs none.
var lapKey = []byte("JournalLap")

// Store is a [raft.LogStore] and a [raft.StableStore]. What it has stored survives a crash, and on Linux a loss of power.
type Store struct {
	raft.StableStore
	db *raftboltdb.BoltStore

	writing sync.Mutex
	journal *journal
	// recent holds the entries that are only in the journal. A change takes both locks, so no read waits for the disk.
	mu     sync.RWMutex
	recent map[uint64]*raft.Log
}

// Open opens the store in a folder, or makes one there.
func Open(dir string) (*Store, error) {
	// The list of free pages is rebuilt on opening, so that a commit need not write it.
	db, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(dir, "raft.db"), BoltOptions: &bbolt.Options{Timeout: time.Second, NoFreelistSync: true}})
	if err != nil {
		return nil, err
	}
	s := &Store{StableStore: db, db: db, recent: map[uint64]*raft.Log{}}
	if err := s.recover(filepath.Join(dir, "raft.journal")); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}

func (s *Store) recover(path string) error {
	lap, err := s.db.GetUint64(lapKey)
	if err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return err
	}
	if lap != 0 {
		entries, err := readJournal(path, lap)
		if err != nil {
			return err
		}
		s.remember(entries)
	}
	if s.journal, err = openJournal(path); err != nil {
		return err
	}
	if err := s.absorb(newLap()); err != nil {
		return errors.Join(err, s.journal.file.Close())
	}
	return nil
}

// newLap is random, so that no record of another database's journal can pass for a live one.
func newLap() uint64 { return rand.Uint64() | 1 }

func (s *Store) remember(entries []*raft.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		s.recent[entry.Index] = new(*entry)
	}
}

// absorb moves the journal's entries into the database, and starts it over. A crash midway only repeats the move.
func (s *Store) absorb(lap uint64) error {
	s.journal.seal() // after an error, it is unknown which lap the disk has
	if len(s.recent) > 0 {
		entries := make([]*raft.Log, 0, len(s.recent))
		for _, index := range slices.Sorted(maps.Keys(s.recent)) {
			entries = append(entries, s.recent[index])
		}
		if err := s.db.StoreLogs(entries); err != nil {
			return err
		}
		s.mu.Lock()
		clear(s.recent)
		s.mu.Unlock()
	}
	if err := s.db.SetUint64(lapKey, lap); err != nil {
		return err
	}
	s.journal.begin(lap)
	return nil
}

// Close leaves everything in the database.
func (s *Store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return errors.Join(s.absorb(0), s.journal.file.Close(), s.db.Close())
}

// StoreLog stores one entry.
func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

// StoreLogs stores all of the entries, or none.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	err := s.journal.append(entries)
	if err == nil {
		s.remember(entries)
	} else if errors.Is(err, errFull) {
		if err = s.absorb(newLap()); err == nil {
			err = s.db.StoreLogs(entries)
		}
	}
	return err
}

// DeleteRange deletes the entries from first to last.
func (s *Store) DeleteRange(first, last uint64) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err := s.absorb(newLap()); err != nil { // or a crash would bring them back
		return err
	}
	return s.db.DeleteRange(first, last)
}

// GetLog reads one entry.
func (s *Store) GetLog(index uint64, into *raft.Log) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if entry := s.recent[index]; entry != nil {
		*into = *entry
		return nil
	}
	return s.db.GetLog(index, into)
}

// FirstIndex returns the lowest index, or 0 if there is no entry.
func (s *Store) FirstIndex() (uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	first, err := s.db.FirstIndex()
	for index := range s.recent {
		if first == 0 || index < first {
			first = index
		}
	}
	return first, err
}

// LastIndex returns the highest index, or 0 if there is no entry.
func (s *Store) LastIndex() (uint64, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	last, err := s.db.LastIndex()
	for index := range s.recent {
		last = max(last, index)
	}
	return last, err
}
