package headcmd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sourcegraph/conc/iter"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/pipefile"
	"github.com/callboard/callboard/internal/base/transport/headclient"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/cli"
	"github.com/callboard/callboard/internal/cli/headcmd/progress"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

const (
	sweepName      = "sweep"
	parallelChecks = 4
)

func sweepFlag(cmd *cobra.Command) {
	cmd.Flags().StringArray(sweepName, nil, "make a run for each value, in a folder of its own under --out (`KEY=[A,B]`); repeat for all combinations")
	_ = cmd.RegisterFlagCompletionFunc(sweepName, completeKeys) // fails only for an unknown flag
}

// variant is one run of a sweep. All share their submission's code, which is pinned once.
type variant struct {
	pipefile.Variant
	file *pipefile.File
	out  string
	// data is what its check has found, and changes what differs from the run that its folder holds.
	data, changes string
	// sent and run are set once a head has taken it, and last once it has ended.
	sent *submission
	run  string
	last *rpc.RunStatus
}

func (v *variant) blame(err error) error {
	return fmt.Errorf("in the sweep's run %s:\n%w", v.Label, headclient.Plain(err))
}

// only returns the submission of one variant.
func (s *submission) only(v *variant) *submission {
	request := proto.CloneOf(s.request)
	request.Key, request.Sets, request.Out = request.Key+"/"+v.Label, append(request.Sets, v.Sets()...), v.out
	request.Data = v.data
	one := &submission{file: v.file, request: request, archive: s.archive, feed: s.feed, printer: s.printer}
	for _, logs := range s.logs {
		one.logs = append(one.logs, &rpc.LogsRequest{Model: logs.Model, Follow: true, Offsets: map[string]int64{}})
	}
	return one
}

// checkSweep refuses the whole sweep if any of its runs would be refused, and returns the plan of the first.
func (s *submission) checkSweep(ctx context.Context, heads *headclient.Client) (plan string, _ error) {
	if name := runfolder.Occupied(s.request.Out); name != "" && s.request.Out != "" {
		return "", cli.Usagef("%s holds a run's %s, and a sweep makes a folder there for each run; choose another --out", s.request.Out, name)
	}
	for _, v := range s.variants {
		if s.request.Out != "" {
			v.out = filepath.Join(s.request.Out, v.Label)
		}
		if s.request.Resume {
			v.last = finished(v)
		} else if !s.request.CheckOnly && runfolder.Occupied(v.out) != "" {
			return "", cli.Usagef("%s already holds a run; add --resume to continue the sweep, or choose another --out", v.out)
		}
	}
	fmt.Fprintf(os.Stderr, "checking %d runs\n", len(s.variants))
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	plans := iter.Mapper[*variant, string]{MaxGoroutines: parallelChecks}.Map(s.variants, func(v **variant) string {
		// A check runs no set-up command, without which the actors may not start.
		if len((*v).file.Setup) > 0 && !s.request.CheckOnly {
			return ""
		}
		one := s.only(*v)
		one.feed, one.request.CheckOnly = nil, true
		response, err := one.send(ctx, heads)
		if err != nil {
			refuse((*v).blame(err))
		}
		(*v).data, (*v).changes = response.GetData(), response.GetChanges()
		return response.GetPlan()
	})
	return plans[0], context.Cause(ctx)
}

// finished returns the status of a run that has succeeded with these very settings, which a resumed sweep passes over.
func finished(v *variant) *rpc.RunStatus {
	var summary struct {
		Run, State string
		Steps      int64
		Metrics    json.RawMessage
		Best       *rpc.Best
	}
	config, _ := os.ReadFile(runfolder.ConfigFile(v.out))
	if files.ReadJSON(filepath.Join(v.out, runfolder.SummaryName), &summary) != nil || summary.State != history.Succeeded || string(config) != string(v.file.YAML()) {
		return nil
	}
	return &rpc.RunStatus{Id: summary.Run, State: summary.State, Step: summary.Steps, Steps: summary.Steps, Out: v.out, Metrics: summary.Metrics, Best: summary.Best}
}

// announceSweep tells the feed which runs there will be, and how those went that are done.
func (s *submission) announceSweep() {
	var runs []cli.Record
	for _, v := range s.variants {
		values := cli.Record{}
		for _, each := range v.Values {
			values[each.Key] = each.Value
		}
		runs = append(runs, cli.Record{"out": v.out, "values": values})
	}
	s.feed.Send(sweepName, cli.Record{"runs": runs})
	for _, v := range s.variants {
		if relay := (relay{feed: s.feed}); v.last != nil {
			relay.pass(&rpc.RunUpdate{Status: v.last}, "")
			relay.end(v.last, nil)
		}
	}
}

// submitSweep hands all runs to a cluster, which starts each once its GPUs are free.
func (s *submission) submitSweep(ctx context.Context, heads *headclient.Client, detach bool) error {
	if _, err := s.checkSweep(ctx, heads); err != nil {
		return err
	}
	s.announceSweep()
	for _, v := range s.variants {
		if v.last != nil {
			continue
		}
		v.sent = s.only(v)
		response, err := v.sent.send(ctx, heads)
		if err != nil {
			return v.blame(err)
		}
		v.run = response.Run
		if fmt.Fprintf(os.Stderr, "run %s writes to %s\n", v.run, v.out); detach {
			fmt.Println(v.run)
		}
	}
	if detach {
		return nil
	}
	err := s.eachVariant(ctx, func(v *variant) (*rpc.RunStatus, error) { return v.sent.follow(ctx, heads, v.run) })
	if ctx.Err() != nil {
		return cli.ExitError{Code: cli.Failed, Err: fmt.Errorf("no longer following; the runs go on, and '%s' lists them", cli.Hint("runs"))}
	}
	return err
}

// runSweep does one run after another, since each would take all of this machine's cores.
func (s *submission) runSweep(ctx context.Context, heads *headclient.Client, signals <-chan os.Signal) error {
	if _, err := s.checkSweep(ctx, heads); err != nil {
		return err
	}
	s.announceSweep()
	return s.eachVariant(ctx, func(v *variant) (*rpc.RunStatus, error) {
		v.sent = s.only(v)
		response, err := v.sent.send(ctx, heads)
		if err != nil {
			return nil, err
		}
		return v.sent.followHere(ctx, heads, response.Run, signals)
	})
}

// eachVariant goes on past a run that fails, and ends with a table of all.
func (s *submission) eachVariant(ctx context.Context, finish func(*variant) (*rpc.RunStatus, error)) error {
	failed := 0
	for i, v := range s.variants {
		var err error
		fmt.Fprintf(os.Stderr, "\n%d of %d: %s\n", i+1, len(s.variants), v.Label)
		if v.last != nil {
			fmt.Fprintln(os.Stderr, "it has succeeded already")
			continue
		}
		if v.last, err = finish(v); v.last == nil && ctx.Err() == nil { // it was refused, or the cluster has gone
			v.last = &rpc.RunStatus{State: history.Failed, Out: v.out, Reason: headclient.Plain(err).Error()}
			(&relay{feed: s.feed}).end(v.last, err)
		}
		if err != nil && v.last != nil {
			failed++
			fmt.Fprintln(os.Stderr, "error:", headclient.Plain(err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	printSweep(os.Stdout, s.variants)
	for _, v := range s.variants {
		if v.changes != "" && v.last != nil {
			fmt.Printf("since %s last trained: %s\n", v.Label, progress.Printable(v.changes))
		}
	}
	fmt.Printf("compare them with:\n  %s\n", cli.Hint("view", s.request.Out))
	switch {
	case ctx.Err() != nil:
		return cli.ExitError{Code: cli.Failed, Err: errors.New("the sweep was stopped; continue it with --resume")}
	case failed > 0:
		return cli.ExitError{Code: cli.Failed, Err: fmt.Errorf("%d of %d runs have not succeeded; try those again with --resume", failed, len(s.variants))}
	}
	return nil
}
