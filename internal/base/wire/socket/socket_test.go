package socket_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/socket"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesArriveWithTheirMessages(t *testing.T) {
	ours, theirs, err := socket.Pair()
	check(t, err)
	sender, err := socket.Adopt(ours)
	check(t, err)
	receiver, err := socket.New(theirs)
	check(t, err)
	defer receiver.Close()

	// Nobody reads yet, so all of these pile up, with more descriptors than one write can carry.
	const count = 600
	dir := t.TempDir()
	for i := range count {
		path := filepath.Join(dir, strconv.Itoa(i))
		check(t, os.WriteFile(path, []byte(strconv.Itoa(i)), 0o600))
		file, err := os.Open(path)
		check(t, err)
		check(t, sender.Send(&wire.Frame{Inline: make([]byte, 1000*i)}))
		check(t, sender.SendFile(&wire.SegmentFile{Id: uint64(i)}, file))
		check(t, file.Close())
	}
	for i := range count {
		var frame wire.Frame
		var segment wire.SegmentFile
		check(t, errors.Join(receiver.Receive(&frame), receiver.Receive(&segment)))
		file, err := receiver.TakeFile()
		check(t, err)
		text, err := io.ReadAll(file)
		if check(t, errors.Join(err, file.Close())); len(frame.Inline) != 1000*i || segment.Id != uint64(i) || string(text) != strconv.Itoa(i) {
			t.Fatalf("message %d came as %d bytes, id %d and the file %q", i, len(frame.Inline), segment.Id, text)
		}
	}
	sender.Close()
	if err := receiver.Receive(&wire.Frame{}); !errors.Is(err, io.EOF) {
		t.Errorf("after the peer has closed: %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte{2, 0, 0, 0, 0x18, 1})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs, err := socket.FilePair()
		check(t, err)
		conn, err := socket.New(ours)
		check(t, err)
		defer conn.Close()
		_, err = theirs.Write(data[:min(len(data), 4096)])
		check(t, errors.Join(err, theirs.Close()))
		for err = nil; err == nil; {
			err = conn.Receive(&wire.FromActor{})
		}
		if len(data) >= 4 && data[3] > 0x10 && !strings.Contains(err.Error(), "over the limit") {
			t.Errorf("a message past the limit gave %v", err)
		}
	})
}
