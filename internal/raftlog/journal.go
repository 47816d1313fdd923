package raftlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"syscall"
	"time"

	"github.com/hashicorp/raft"

	"github.com/callboard/callboard/internal/files"
)

// A journal is a file of fixed size, so that a sync has no metadata to write. Each append is a record, which
// starts a block of its own, so that a torn write cannot damage an earlier one. A record is a CRC-32 of the rest,
// a recordHead, and for each entry an entryHead, its data and its extensions. Numbers are little-endian.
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
	errFull = errors.New("the journal is full")

	order           = binary.LittleEndian
	recordHeadBytes = sumBytes + binary.Size(recordHead{})
	entryHeadBytes  = binary.Size(entryHead{})
)

type journal struct {
	file *os.File
	lap  uint64
	// used is where the next record goes.
	used   int
	buffer []byte
}

func openJournal(path string) (*journal, error) {
	if info, err := os.Stat(path); err != nil || info.Size() != journalBytes {
		if err := files.WriteAtomic(path, make([]byte, journalBytes)); err != nil {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|syscall.O_DSYNC, 0)
	if err != nil {
		return nil, err
	}
	// It holds what the database does, which only its owner may read.
	if err := file.Chmod(0o600); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &journal{file: file, used: journalBytes}, nil
}

func (j *journal) seal()            { j.used = journalBytes }
func (j *journal) begin(lap uint64) { j.lap, j.used = lap, 0 }

func inBlocks(bytes int) int { return (bytes + blockBytes - 1) / blockBytes * blockBytes }

func (j *journal) append(entries []*raft.Log) error {
	size := recordHeadBytes
	for _, e := range entries {
		size += entryHeadBytes + len(e.Data) + len(e.Extensions)
	}
	if j.used+size > journalBytes {
		return errFull
	}
	// Appending fails only for types that have no fixed size.
	record, _ := binary.Append(order.AppendUint32(j.buffer[:0], 0), order, &recordHead{j.lap, uint32(size), version})
	for _, e := range entries {
		record, _ = binary.Append(record, order, &entryHead{e.Index, e.Term, e.AppendedAt.Unix(), int32(e.AppendedAt.Nanosecond()), uint32(len(e.Data)), uint32(len(e.Extensions)), e.Type})
		record = append(append(record, e.Data...), e.Extensions...)
	}
	order.PutUint32(record, crc32.ChecksumIEEE(record[sumBytes:]))
	record = append(record, make([]byte, inBlocks(size)-size)...)
	j.buffer = record
	if _, err := j.file.WriteAt(record, int64(j.used)); err != nil {
		j.seal() // the record may have reached the disk all the same
		return err
	}
	j.used += len(record)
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
		next = inBlocks(end)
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
