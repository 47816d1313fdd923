package report

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
)

// maxSampleBytes bounds one value of a sample.
const maxSampleBytes = 32 << 10

// SampleArgs are the args of sample and save_rows.
type SampleArgs struct {
	// Dir is where the head looks for a step's samples once it is committed.
	Dir string
}

// Sample saves the rows' texts and scores. A step that is done again replaces its file.
//
//callboard:method scope=batch
func (*Report) Sample(ctx context.Context, batch *batching.Batch, args SampleArgs) error {
	var readable []string
	for _, name := range batch.Names() {
		column, _ := batch.Column(name)
		if _, notScalar := batching.AsScalars[float64](column); notScalar == nil || column.Type().Kind == batching.String || column.Type().Kind == batching.JSON {
			readable = append(readable, name)
		}
	}
	batch, err := batch.Select(readable...)
	if err != nil {
		return err
	}
	call := actor.Current(ctx)
	return leave(batch, files.SamplesPart(args.Dir, int64(call.Step), call.Evaluating), func(record map[string]json.RawMessage) any { return sampleLine(record, call) })
}

// SaveRows saves an evaluation's rows whole.
//
//callboard:method scope=batch
func (*Report) SaveRows(ctx context.Context, batch *batching.Batch, args SampleArgs) error {
	return leave(batch, files.EvaluationPart(args.Dir, int64(actor.Current(ctx).WeightVersion)), func(record map[string]json.RawMessage) any { return record })
}

// leave writes a line for each row, for the head to take.
func leave(batch *batching.Batch, path string, line func(map[string]json.RawMessage) any) error {
	records, err := Records(batch)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(path), 0o755)
	}
	if err != nil {
		return err
	}
	return files.Replace(files.Public, path, filepath.Dir(path), func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		for _, record := range records {
			if err := encoder.Encode(line(record)); err != nil {
				return err
			}
		}
		return nil
	})
}

func sampleLine(record map[string]json.RawMessage, call actor.Call) map[string]any {
	line := make(map[string]any, len(record)+2)
	for name, value := range record {
		if line[name] = value; len(value) > maxSampleBytes {
			text := string(value)
			_ = json.Unmarshal(value, &text) // anything but a string stays JSON text
			if len(text) > maxSampleBytes {
				text = strings.ToValidUTF8(text[:maxSampleBytes/2]+" […] "+text[len(text)-maxSampleBytes/2:], "")
			}
			line[name] = text
		}
	}
	delete(line, "evaluation")
	if line["step"] = call.Step; call.Evaluating {
		line["evaluation"] = true
	}
	return line
}
