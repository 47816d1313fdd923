package raftlog

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"pgregory.net/rapid"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t rapid.TB, dir string) *raftboltdb.BoltStore {
	t.Helper()
	s, err := Open(dir)
	must(t, err)
	return s
}

func edit(t rapid.TB, dir string, change func(journal []byte) []byte) {
	t.Helper()
	path := filepath.Join(dir, "raft.journal")
	journal, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, change(journal), 0o600))
}

func same(a, b *raft.Log) bool {
	return a.Index == b.Index && a.Term == b.Term && a.Type == b.Type && a.AppendedAt.Equal(b.AppendedAt) && bytes.Equal(a.Data, b.Data) && bytes.Equal(a.Extensions, b.Extensions)
}

func requireEntries(t rapid.TB, s *raftboltdb.BoltStore, want []*raft.Log, highest uint64) {
	t.Helper()
	var got []*raft.Log
	for index := range highest + 1 {
		var entry raft.Log
		if err := s.GetLog(index, &entry); !errors.Is(err, raft.ErrLogNotFound) {
			must(t, err)
			got = append(got, &entry)
		}
	}
	if !slices.EqualFunc(got, want, same) {
		t.Fatalf("the log's %d entries are not the %d that were stored", len(got), len(want))
	}
	var ends, wanted [2]uint64
	var errs [2]error
	ends[0], errs[0] = s.FirstIndex()
	ends[1], errs[1] = s.LastIndex()
	if must(t, errors.Join(errs[:]...)); len(want) > 0 {
		wanted = [2]uint64{want[0].Index, want[len(want)-1].Index}
	}
	if ends != wanted {
		t.Fatalf("the log spans %v, not %v", ends, wanted)
	}
}

var entryHeadBytes = binary.Size(entryHead{})

// leaveJournal does as a head of version 1 that is killed. It returns where the last record lies.
func leaveJournal(t rapid.TB, dir string, stored []*raft.Log, appends ...[]*raft.Log) (start, size int) {
	const lap = 7
	s := open(t, dir)
	must(t, errors.Join(s.StoreLogs(stored), s.SetUint64(lapKey, lap), s.Close()))
	journal := make([]byte, journalBytes)
	for _, entries := range appends {
		var body []byte
		for _, e := range entries {
			body, _ = binary.Append(body, order, entryHead{e.Index, e.Term, e.AppendedAt.Unix(), int32(e.AppendedAt.Nanosecond()), uint32(len(e.Data)), uint32(len(e.Extensions)), e.Type})
			body = slices.Concat(body, e.Data, e.Extensions)
		}
		start, size = start+(size+blockBytes-1)/blockBytes*blockBytes, recordHeadBytes+len(body)
		head, _ := binary.Append(nil, order, recordHead{lap, uint32(size), version})
		copy(journal[start:], slices.Concat(order.AppendUint32(nil, crc32.ChecksumIEEE(slices.Concat(head, body))), head, body))
	}
	must(t, os.WriteFile(filepath.Join(dir, "raft.journal"), journal, 0o600))
	return start, size
}

func TestAJournalIsTakenInWholeButForATornWrite(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		defer os.RemoveAll(dir)
		var appends [][]*raft.Log
		var last uint64
		for term := range rapid.Uint64Range(1, 5).Draw(t, "appends") {
			var entries []*raft.Log
			for range rapid.IntRange(1, 3).Draw(t, "entries") {
				size := rapid.SampledFrom([]int{0, 1, 100, blockBytes - recordHeadBytes - entryHeadBytes, blockBytes, journalBytes / 20}).Draw(t, "size")
				last++
				entries = append(entries, &raft.Log{
					Index: last, Term: term, Type: raft.LogType(term), AppendedAt: time.Unix(int64(term), int64(last)),
					Data: bytes.Repeat([]byte{byte(last)}, size), Extensions: make([]byte, term%2),
				})
			}
			appends = append(appends, entries)
		}
		// The database may have some of them already, after a crash in the middle of a move.
		stored := rapid.IntRange(0, len(appends)-1).Draw(t, "stored")
		start, size := leaveJournal(t, dir, slices.Concat(appends[:stored]...), appends[rapid.IntRange(0, stored).Draw(t, "moved"):]...)
		if rapid.Bool().Draw(t, "torn") {
			edit(t, dir, func(journal []byte) []byte {
				journal[start+rapid.IntRange(0, size-1).Draw(t, "at")] ^= 0xff
				return journal
			})
			appends = appends[:len(appends)-1]
		}
		want := slices.Concat(appends...)
		s := open(t, dir)
		requireEntries(t, s, want, last)
		if _, err := os.Stat(filepath.Join(dir, "raft.journal")); err == nil {
			t.Error("the journal is still there")
		}

		// What raft cuts off afterwards stays away.
		must(t, errors.Join(s.DeleteRange(2, last), s.Close()))
		s = open(t, dir)
		defer s.Close()
		requireEntries(t, s, want[:min(len(want), 1)], last)
	})
}

func TestAJournalThatHasLostEntriesIsRefused(t *testing.T) {
	for want, change := range map[string]func([]byte) []byte{
		"it has 4096 bytes": func(journal []byte) []byte { return journal[:blockBytes] },
		"the record at byte 0 fails its checksum": func(journal []byte) []byte {
			journal[recordHeadBytes]++
			return journal
		},
		"format version 2": func(journal []byte) []byte {
			order.PutUint32(journal[recordHeadBytes-4:], 2)
			order.PutUint32(journal, crc32.ChecksumIEEE(journal[sumBytes:recordHeadBytes+entryHeadBytes]))
			return journal
		},
	} {
		dir := t.TempDir()
		leaveJournal(t, dir, nil, []*raft.Log{{Index: 1}}, []*raft.Log{{Index: 2}})
		edit(t, dir, change)
		for range 2 { // the first refusal must not have mended it
			if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("want %q, got %v", want, err)
			}
		}
	}
}

func TestAnotherDatabasesJournalIsIgnored(t *testing.T) {
	dir := t.TempDir()
	leaveJournal(t, dir, nil, []*raft.Log{{Index: 1}})
	must(t, os.Remove(filepath.Join(dir, "raft.db")))
	s := open(t, dir)
	defer s.Close()
	requireEntries(t, s, nil, 1)
}

func FuzzDecodeEntries(f *testing.F) {
	f.Add(make([]byte, 2*entryHeadBytes))
	f.Add(bytes.Repeat([]byte{0xff}, entryHeadBytes+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := decodeEntries(nil, data)
		size := 0
		for _, e := range entries {
			size += entryHeadBytes + len(e.Data) + len(e.Extensions)
		}
		if err == nil && size != len(data) {
			t.Errorf("%d bytes gave entries of %d", len(data), size)
		}
	})
}
