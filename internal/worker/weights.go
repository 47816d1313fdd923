package worker

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
)

func weightsLabel(model string, version int64) string {
	return fmt.Sprintf("%s's weights of step %d", model, version)
}

// writeWeights saves a bucket as plain safetensors, without the ids and the dimension of rows that a frame has.
func writeWeights(path string, bucket *batching.Batch) error {
	column := func(name string) batching.Column {
		found, _ := bucket.Column(name)
		return found
	}
	// The format allows no gaps, so only widest-first keeps every tensor aligned.
	names := slices.SortedStableFunc(slices.Values(bucket.Names()), func(a, b string) int { return column(b).Type().DType.Size() - column(a).Type().DType.Size() })
	tensors, data, offset := make(map[string]any), net.Buffers{nil}, 0
	for _, name := range names {
		typ, bytes := column(name).Type(), column(name).Data()
		tensors[name] = map[string]any{"dtype": typ.DType, "shape": append([]int{}, typ.Shape...), "data_offsets": []int{offset, offset + len(bytes)}}
		data, offset = append(data, bytes), offset+len(bytes)
	}
	header, _ := json.Marshal(tensors) // cannot fail for plain values
	header = append(header, strings.Repeat(" ", -len(header)&7)...)
	data[0] = append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	return files.Replace(files.Public, path, filepath.Dir(path), func(w io.Writer) error {
		_, err := data.WriteTo(w)
		return err
	})
}
