package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// A data folder of version 1 may have its newest entries in a journal. That is a file of fixed size, in which each
// append is a record that starts a block of its own. A record is a CRC-32 of the rest, a recordHead,
// and for each entry an entryHead, its data and its extensions. Numbers are little-endian.
const (
	version      = 1
	journalBytes = 1 << 20
	blockBytes   = 4096
	sumBytes     = 4
)

type recordHead struct {
	Lap uint64
	// Bytes includes the sum and this head.
	Bytes, Version uint32
}

type entryHead struct {
	Index, Term                uint64
	Seconds                    int64
	Nanoseconds                int32
	DataBytes, ExtensionsBytes uint32
	Type                       raft.LogType
}

var (
	// lapKey holds the number that marks the journal's live records, or 0 if the database needs none.
	lapKey = []byte("JournalLap")

	order           = binary.LittleEndian
	recordHeadBytes = sumBytes + binary.Size(recordHead{})
)

// absorbJournal moves a journal's entries into the database, and removes it. A crash midway only repeats the move.
func absorbJournal(db *raftboltdb.BoltStore, path string) error {
	lap, err := db.GetUint64(lapKey)
	if err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return err
	}
	if lap != 0 {
		entries, err := readJournal(path, lap)
		if err != nil {
			return err
		}
		if err := db.StoreLogs(entries); err != nil {
			return err
		}
		if err := db.SetUint64(lapKey, 0); err != nil {
			return err
		}
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// readJournal returns the entries of a lap's records. Only the last of those can have been torn.
func readJournal(path string, lap uint64) (entries []*raft.Log, _ error) {
	damaged := func(how any) error {
		return fmt.Errorf("%s holds the newest entries, and is damaged (%v); restore the whole folder, or replace this head with a new one", path, how)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, damaged(err)
	} else if len(data) != journalBytes {
		return nil, damaged(fmt.Sprintf("it has %d bytes, not %d", len(data), journalBytes))
	}
	for at, next := 0, 0; at < len(data); at = max(at+blockBytes, next) {
		var head recordHead
		_, _ = binary.Decode(data[at+sumBytes:], order, &head) // a block has room for it
		end := at + int(head.Bytes)
		if head.Lap != lap || end < at+recordHeadBytes || end > len(data) || order.Uint32(data[at:]) != crc32.ChecksumIEEE(data[at+sumBytes:end]) {
			continue
		}
		if head.Version != version {
			return nil, fmt.Errorf("%s has format version %d, and this release reads version %d; use a later release", path, head.Version, version)
		} else if at != next {
			return nil, damaged(fmt.Sprintf("the record at byte %d fails its checksum", next))
		} else if entries, err = decodeEntries(entries, data[at+recordHeadBytes:end]); err != nil {
			return nil, damaged(err)
		}
		next = (end + blockBytes - 1) / blockBytes * blockBytes
	}
	return entries, nil
}

func decodeEntries(entries []*raft.Log, data []byte) ([]*raft.Log, error) {
	for len(data) > 0 {
		var head entryHead
		n, err := binary.Decode(data, order, &head)
		if data = data[n:]; err != nil || int64(head.DataBytes)+int64(head.ExtensionsBytes) > int64(len(data)) {
			return nil, errors.New("an entry is cut short")
		}
		end := head.DataBytes + head.ExtensionsBytes
		entries = append(entries, &raft.Log{
			Index: head.Index, Term: head.Term, Type: head.Type, AppendedAt: time.Unix(head.Seconds, int64(head.Nanoseconds)),
			Data: data[:head.DataBytes], Extensions: data[head.DataBytes:end],
		})
		data = data[end:]
	}
	return entries, nil
}
