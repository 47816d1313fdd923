package logfile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestALogKeepsBothEndsAcrossWriters(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.log")
	var all []byte
	for range 3 {
		w := must(Append(path))
		for range 30 {
			piece := bytes.Repeat(fmt.Appendf(nil, "line from byte %d\n", len(all)), 40_000)
			all = append(all, piece...)
			if must(w.Write(piece)); must(os.Stat(path)).Size() > Limit {
				t.Fatal("the log is over its limit")
			}
		}
		_ = w.Close()
	}
	r := must(Open(path))
	defer r.Close()
	resume := KeptStart + r.leftOut
	want := bytes.Join([][]byte{all[:KeptStart], all[resume:]}, Marker(r.leftOut))
	if !bytes.Equal(must(os.ReadFile(path)), want) || r.End() != int64(len(all)) || r.End()-resume < KeptEnd-100 || all[resume-1] != '\n' {
		t.Fatalf("of %d bytes, the log ends at %d and leaves out %d", len(all), r.End(), r.leftOut)
	}
	for from, want := range map[int64][]byte{0: want, resume - 5: append(Marker(5), all[resume:]...), r.End() - 7: all[len(all)-7:]} {
		var got []byte
		for at := from; at < r.End(); {
			data, next, err := r.Next(at, 3<<20)
			if got, at = append(got, data...), next; err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.Equal(got, want) {
			t.Errorf("a reader from %d got other bytes", from)
		}
	}
}

func TestALogThatIsTakenAwayIsWrittenAgain(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o007))
	for name, c := range map[string]struct {
		disturb func(path string) error
		want    string
	}{
		"removed":        {os.Remove, "one two"},
		"folder removed": {func(path string) error { return os.RemoveAll(filepath.Dir(filepath.Dir(path))) }, "one two"},
		"moved":          {func(path string) error { return os.Rename(path, path+".1") }, "one two"},
		"emptied":        {func(path string) error { return os.Truncate(path, 0) }, "two"},
		"replaced": {func(path string) error {
			_ = os.WriteFile(path+".new", []byte("edited "), 0o666)
			return os.Rename(path+".new", path)
		}, "edited two"},
	} {
		path := filepath.Join(t.TempDir(), "run", "logs", "a.log")
		w := must(Append(path))
		must(w.Write([]byte("one ")))
		must(0, c.disturb(path))
		must(w.Write([]byte("two")))
		if got, mode := string(must(os.ReadFile(path))), must(os.Stat(path)).Mode(); got != c.want || mode != 0o660 {
			t.Errorf("%s: the log is %q, with mode %v", name, got, mode)
		}
		_ = w.Close()
	}
}
