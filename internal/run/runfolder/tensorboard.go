package runfolder

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// This file encodes scalars as the records of a TensorBoard event file.

// The field numbers of TensorFlow's Event, SessionLog, Summary and Summary.Value.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary = 1, 2, 3, 5
	eventSessionLog, sessionStatus, sessionStart             = 7, 1, 1
	summaryValue                                             = 1
	valueTag, valueSimple                                    = 1, 2
)

// eventFileName returns a name that sorts after those made earlier, which is the order in which TensorBoard reads them.
func eventFileName(now time.Time) string {
	return fmt.Sprintf("events.out.tfevents.%010d.callboard.%09d", now.Unix(), now.Nanosecond())
}

// appendEventHeader appends the records that a file starts with. The second has a running TensorBoard forget earlier files.
func appendEventHeader(dst []byte, at time.Time) []byte {
	dst = appendRecord(dst, appendBytes(eventAt(at), eventFileVersion, []byte("brain.Event:2")))
	start := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), sessionStart)
	return appendRecord(dst, appendBytes(eventAt(at), eventSessionLog, start))
}

// appendScalars appends one step's record. TensorBoard keeps its scalars as float32.
func appendScalars(dst []byte, at time.Time, step int64, values map[string]float64) []byte {
	var summary, value []byte
	for _, tag := range slices.Sorted(maps.Keys(values)) {
		value = protowire.AppendTag(appendBytes(value[:0], valueTag, []byte(tag)), valueSimple, protowire.Fixed32Type)
		summary = appendBytes(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(float32(values[tag]))))
	}
	event := protowire.AppendVarint(protowire.AppendTag(eventAt(at), eventStep, protowire.VarintType), uint64(step))
	return appendRecord(dst, appendBytes(event, eventSummary, summary))
}

func eventAt(at time.Time) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type), math.Float64bits(float64(at.UnixMicro())/1e6))
}

func appendBytes(dst []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, field, protowire.BytesType), value)
}

func appendRecord(dst, payload []byte) []byte {
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(payload))), payload} {
		const maskDelta = 0xa282ead8
		sum := crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli))
		dst = binary.LittleEndian.AppendUint32(append(dst, part...), bits.RotateLeft32(sum, -15)+maskDelta)
	}
	return dst
}
