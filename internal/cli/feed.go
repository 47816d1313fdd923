package cli

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/callboard/callboard/internal/base/transport/headclient"
)

const feedFlag = "json"

// Feed is a command's results for a program to read: JSON lines on standard output. A nil one sends nothing.
type Feed struct{ out *os.File }

// openFeed takes standard output for the feed alone. What the command prints for people goes to standard error.
var openFeed = sync.OnceValue(func() *Feed {
	feed := &Feed{out: os.Stdout}
	os.Stdout = os.Stderr
	return feed
})

// Record is a line of a feed, less its type.
type Record map[string]any

// FeedFlag adds --json to a command.
func FeedFlag(cmd *cobra.Command) {
	cmd.Flags().Bool(feedFlag, false, "print the plan, progress, outcome and errors as JSON lines, and stop if their reader goes away")
	cmd.Annotations = map[string]string{feedFlag: "lines"}
}

// FeedOf returns the feed of a command that was asked for one.
func FeedOf(cmd *cobra.Command) *Feed {
	if asked, _ := cmd.Flags().GetBool(feedFlag); asked && cmd.Annotations[feedFlag] != "" {
		return openFeed()
	}
	return nil
}

// Send writes a line.
func (f *Feed) Send(kind string, record Record) {
	if f != nil {
		record["type"] = kind
		_ = json.NewEncoder(f.out).Encode(record) // EndWithReader notices that nobody reads
	}
}

// EndWithReader sends this process SIGTERM once standard output has lost its reader, however that has ended.
func (f *Feed) EndWithReader() {
	if f == nil {
		return
	}
	go func() {
		for {
			// Asked for no event, it reports only the loss.
			lost, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdout)}}, -1)
			if lost > 0 {
				_ = syscall.Kill(os.Getpid(), syscall.SIGTERM) // a process may signal itself
			}
			if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
}

func (f *Feed) sendError(err error) {
	mistakes := []Record{}
	for _, mistake := range headclient.Mistakes(err) {
		problem, fix, _ := strings.Cut(mistake.Message, "; ")
		mistakes = append(mistakes, Record{"key": mistake.Key, "place": mistake.Place(), "problem": problem, "fix": fix})
	}
	f.Send("error", Record{"code": exitCode(err), "message": headclient.Plain(err).Error(), "mistakes": mistakes})
}
