package runfolder

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/seed"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/run/history"
)

const (
	failedCallDir = "failed-call"
	callFile      = "call.json"
	inputFile     = "input.safetensors"
	// readableInput is the most bytes of input that are written as JSON Lines too.
	readableInput = 16 << 20
)

// FailedCallDir returns where the call that has failed a run leaves its inputs.
func FailedCallDir(out string) string { return filepath.Join(out, failedCallDir) }

// HasFailedCall reports whether it has.
func HasFailedCall(out string) bool {
	return files.ExistsAfresh(filepath.Join(FailedCallDir(out), callFile))
}

// CallName names the folder of a call's inputs until the run has ended.
func CallName(id *rpc.CallID) string {
	return fmt.Sprintf("%d-%016x", id.Step, seed.Mix(id.Rows, seed.Text(id.Stage), uint64(id.Iteration), uint64(id.Rank)))
}

func callsDir(out string) string { return filepath.Join(out, privateDir, "calls") }

// LeaveCall writes a call with its rows, for the readers of the run's config alone, and returns their folder.
func LeaveCall(out string, call *rpc.Call, rows *batching.Batch) (dir string, _ error) {
	mode := files.Private
	if config, err := os.Stat(ConfigFile(out)); err == nil {
		mode = config.Mode().Perm()
	}
	frame, err := rows.Frame()
	if err != nil {
		return "", err
	}
	in := call.Invocation
	view := &wire.View{RowIds: in.Input.RowIds, GroupIds: in.Input.GroupIds}
	for _, column := range in.Input.Columns {
		view.Columns = append(view.Columns, &wire.ViewColumn{Name: column.Name, StoredName: column.Name, Type: column.Type, Spans: []uint32{0, 0, 1, uint32(rows.Len())}})
	}
	text, err := protojson.MarshalOptions{Multiline: true}.Marshal(&rpc.Call{
		Id: call.Id, Actor: call.Actor, Mutates: call.Mutates, MayDrop: call.MayDrop, Uses: call.Uses,
		Invocation: &wire.Invocation{
			Method: in.Method, Input: view, Args: in.Args, Filler: in.Filler, Step: in.Step, TotalSteps: in.TotalSteps, Iteration: in.Iteration,
			Evaluating: in.Evaluating, WeightVersion: in.WeightVersion, Seed: in.Seed, Places: in.Places,
		},
	})
	dir = filepath.Join(callsDir(out), CallName(call.Id))
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return "", err
	}
	write := func(name string, data []byte) error { return files.Write(mode, filepath.Join(dir, name), dir, data) }
	if frame.Size() <= readableInput {
		err = write(filepath.Base(RowsFile(out)), readable(rows))
	}
	if err = errors.Join(err, write(inputFile, frame.AppendTo(nil))); err == nil {
		err = write(callFile, text)
	}
	return dir, err
}

func readable(rows *batching.Batch) []byte {
	records, _ := rows.Records() // the frame has them in any case
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, record := range records {
		_ = encoder.Encode(record) // they are JSON already
	}
	return text.Bytes()
}

// ReadFailedCall returns the call that has failed a run, and the one frame that it reads.
func ReadFailedCall(out string) (*rpc.Call, []byte, error) {
	var call rpc.Call
	text, err := os.ReadFile(filepath.Join(FailedCallDir(out), callFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("%s has no failed call; give the folder of a run whose error has named this command", out)
	}
	frame, frameErr := os.ReadFile(filepath.Join(FailedCallDir(out), inputFile))
	if err = cmp.Or(err, frameErr, protojson.Unmarshal(text, &call)); err == nil && (call.Id == nil || call.Actor == nil || call.Invocation == nil) {
		err = errors.New(callFile + " is not whole")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read %s: %w; --resume the run to have it fail anew", FailedCallDir(out), err)
	}
	return &call, frame, nil
}

// keepFailedCall keeps the inputs of the call that the outcome blames, in place of any earlier one's, and drops all others.
// An earlier leader may have done so already.
func (f *Folder) keepFailedCall(outcome *history.Outcome) (err error) {
	left, kept := filepath.Join(callsDir(f.out), outcome.Call), FailedCallDir(f.out)
	isLeft := outcome.Call != "" && exists(filepath.Join(left, callFile))
	if call, _, unreadable := ReadFailedCall(f.out); unreadable == nil && (isLeft || CallName(call.Id) != outcome.Call) {
		for _, name := range []string{callFile, inputFile, filepath.Base(RowsFile(f.out))} {
			_ = f.discard(filepath.Join(kept, name)) // it may have none
		}
		_ = os.Remove(kept) // unless somebody has put files there
	}
	if isLeft {
		entries, _ := os.ReadDir(left)
		err = os.MkdirAll(kept, 0o755)
		for _, entry := range entries {
			err = errors.Join(err, os.Rename(filepath.Join(left, entry.Name()), filepath.Join(kept, entry.Name())))
		}
	}
	if exists(callsDir(f.out)) {
		err = errors.Join(err, f.discard(callsDir(f.out)))
	}
	return err
}
