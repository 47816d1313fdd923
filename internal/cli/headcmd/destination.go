package headcmd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
)

// destination is the flags that say which run folder to start or continue.
type destination struct {
	out, from       string
	resume, newData bool
}

func destinationFlags(cmd *cobra.Command, outUsage string) *destination {
	var d destination
	cmd.Flags().StringVar(&d.out, "out", "", outUsage)
	cmd.Flags().BoolVar(&d.resume, "resume", false, "continue from the last checkpoint in --out")
	cmd.Flags().BoolVar(&d.newData, "new-data", false, "with --resume or --from, go on although the data has changed")
	cmd.Flags().StringVar(&d.from, "from", "", "fork from another run's checkpoint, with its optimizer and place in the data (`RUN[@STEP]`, or RUN@best)")
	return &d
}

// urlStart takes one slash too, which is what a library for paths leaves of two.
var urlStart = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+.-]*:/`)

func (d *destination) check() error {
	switch {
	case urlStart.MatchString(d.out):
		return cli.Usagef("--out is a URL, and a run needs a folder; give a path on a disk or on mounted storage")
	case d.resume && d.out == "":
		return cli.Usagef("--resume needs --out, to know which run to continue")
	case d.newData && !d.resume && d.from == "":
		return cli.Usagef("--new-data is for a run that is continued; add --resume or --from, or leave it out")
	}
	return nil
}

func (d *destination) fill(request *rpc.SubmitRequest) (err error) {
	request.Resume, request.NewData, request.From = d.resume, d.newData, d.from
	request.Out, err = filepath.Abs(d.out)
	return err
}

// defaultOut makes the folder, so that runs which start in the same second get one each. Release removes it if it has stayed empty.
func defaultOut(name string) (out string, release func()) {
	const parent = "runs"
	base := filepath.Join(parent, regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(name, "-")+time.Now().Format("-20060102-150405"))
	madeParent := os.Mkdir(parent, 0o755) == nil
	out = base
	for n := 2; errors.Is(os.Mkdir(out, 0o755), fs.ErrExist); n++ { // the head reports any other error
		out = fmt.Sprintf("%s-%d", base, n)
	}
	return out, func() {
		if os.Remove(out) == nil && madeParent {
			_ = os.Remove(parent) // only if it is empty
		}
	}
}
