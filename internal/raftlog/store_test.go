package raftlog

import (
	"bytes"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t rapid.TB, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	must(t, err)
	return s
}

// crash lets go of the files as a killed process does.
func crash(t rapid.TB, s *Store) { must(t, errors.Join(s.journal.file.Close(), s.db.Close())) }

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

func requireEntries(t rapid.TB, s *Store, want []*raft.Log, highest uint64) {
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

func TestWhatIsStoredOutlastsCrashesAndTornWrites(t *testing.T) {
	root := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		must(t, err)
		defer os.RemoveAll(dir)
		s := open(t, dir)
		defer func() { crash(t, s) }()
		var want []*raft.Log
		var last, highest, term uint64
		draw := func(t *rapid.T) (entries []*raft.Log) {
			term++
			for i := range rapid.Uint64Range(1, 3).Draw(t, "entries") {
				size := rapid.SampledFrom([]int{0, 1, 100, 100, blockBytes - recordHeadBytes - entryHeadBytes, blockBytes, journalBytes / 5}).Draw(t, "size")
				entries = append(entries, &raft.Log{
					Index: last + 1 + i, Term: term, Type: raft.LogType(term % 5), AppendedAt: time.Unix(int64(term), int64(i)), Data: bytes.Repeat([]byte{byte(term)}, size),
				})
			}
			highest = max(highest, last+uint64(len(entries)))
			return entries
		}
		remove := func(from, to uint64) {
			must(t, s.DeleteRange(from, to))
			want = slices.DeleteFunc(want, func(e *raft.Log) bool { return from <= e.Index && e.Index <= to })
		}
		store := func(t *rapid.T) {
			entries := draw(t)
			must(t, s.StoreLogs(entries))
			want, last = append(want, entries...), last+uint64(len(entries))
		}
		t.Repeat(map[string]func(*rapid.T){
			"store": store, "store more": store, "store still more": store,
			"compact": func(t *rapid.T) { remove(0, rapid.Uint64Range(0, last).Draw(t, "to")) },
			"follow another leader": func(t *rapid.T) {
				last = rapid.Uint64Range(0, last).Draw(t, "keep")
				remove(last+1, highest)
			},
			"restart": func(t *rapid.T) {
				must(t, s.Close())
				must(t, os.Remove(filepath.Join(dir, "raft.journal"))) // which is not needed then
				s = open(t, dir)
			},
			"crash": func(t *rapid.T) {
				crash(t, s)
				s = open(t, dir)
			},
			"lose power in a write": func(t *rapid.T) {
				start := s.journal.used
				if s.journal.append(draw(t)) != nil {
					t.Skip("the journal is full")
				}
				torn := start + rapid.IntRange(0, int(order.Uint32(s.journal.buffer[sumBytes+8:]))-1).Draw(t, "torn")
				crash(t, s)
				edit(t, dir, func(journal []byte) []byte {
					journal[torn] ^= 0xff
					return journal
				})
				s = open(t, dir)
			},
			"": func(t *rapid.T) { requireEntries(t, s, want, highest) },
		})
	})
}

func TestEntriesOfAnySizeSurviveACrash(t *testing.T) {
	dir := t.TempDir()
	want := []*raft.Log{
		{Index: 1, Data: []byte("before")},
		{Index: 2, Data: make([]byte, 2*journalBytes)},
		{Index: 3, Data: []byte("after"), Extensions: []byte("more")},
	}
	s := open(t, dir)
	for _, entry := range want {
		must(t, s.StoreLog(entry))
	}
	crash(t, s)
	s = open(t, dir)
	defer crash(t, s)
	requireEntries(t, s, want, 4)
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
		s := open(t, dir)
		must(t, errors.Join(s.StoreLog(&raft.Log{Index: 1}), s.StoreLog(&raft.Log{Index: 2})))
		crash(t, s)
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
	s := open(t, dir)
	must(t, s.StoreLog(&raft.Log{Index: 1}))
	crash(t, s)
	must(t, os.Remove(filepath.Join(dir, "raft.db")))
	crash(t, open(t, dir))
	s = open(t, dir)
	defer crash(t, s)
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
