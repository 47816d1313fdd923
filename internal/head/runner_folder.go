package head

import (
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/callboard/callboard/internal/base/retry"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/head/state"
	"github.com/callboard/callboard/internal/run/history"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// storagePatience is how long a run waits for its folder's storage to come back.
const storagePatience = 5 * time.Minute

// persist holds the run up while storage is away, so that it commits no steps that the folder could not catch up with.
func (r *runner) persist(try func() error) error {
	err := try()
	if !retry.Passing(err) {
		return err
	}
	return retry.Policy{
		Patience: storagePatience, Delay: 50 * time.Millisecond, MaxDelay: 10 * time.Second, Retryable: retry.Passing,
		OnRetry: func(err error, _ time.Duration) {
			r.leader.log.Error("the run waits for its folder's storage", zap.String("run", r.id), zap.Error(err))
		},
	}.Do(r.leader.ctx, try)
}

func (r *runner) inFolder(do func(*runfolder.Folder) error) error {
	if r.folder == nil {
		return errors.New("the run folder could not be opened")
	}
	return r.persist(func() error { return do(r.folder) })
}

func (r *runner) syncFolder(run *state.Run) error {
	if run.Spec.Out == "" {
		return nil
	}
	return r.persist(func() (err error) {
		if r.folder != nil {
			return r.folder.Sync(&run.Record)
		}
		r.folder, err = runfolder.Open(&run.Record, r.leader.term)
		return err
	})
}

func (r *runner) PrepareCheckpoint(saved history.Checkpoint) error {
	return r.inFolder(func(f *runfolder.Folder) error { return f.PrepareCheckpoint(saved) })
}

func (r *runner) SealCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	return r.inFolder(func(f *runfolder.Folder) error { return f.SealCheckpoint(saved, sums) })
}

func (r *runner) VerifyCheckpoint(saved history.Checkpoint, sums []*rpc.FileSum) error {
	return r.inFolder(func(f *runfolder.Folder) error { return f.VerifyCheckpoint(saved, sums) })
}

func (r *runner) HasCheckpoint(name string) bool {
	return r.folder == nil || r.folder.HasCheckpoint(name)
}

func (r *runner) PrepareWeights(name string, models []string) error {
	return r.inFolder(func(f *runfolder.Folder) error { return f.PrepareWeights(name, models) })
}

func (r *runner) closeFolder() {
	if r.folder != nil {
		r.folder.Close()
	}
}

// conclude writes the summary before the run is seen to end, so that whoever waits for it finds the file.
func (r *runner) conclude(run *state.Run) {
	if r.folder != nil {
		if err := r.persist(func() error { return r.folder.Finish(&run.Record) }); err != nil {
			warning := &history.Event{Kind: history.EventWarning, Cause: history.Cause{Message: "cannot finish the run folder: " + err.Error()}}
			_ = r.leader.apply(state.Command{Run: r.id, Note: warning})
		}
		r.folder.Close() // or a resume that follows at once would find the folder in use
	}
	_ = r.leader.apply(state.Command{Run: r.id, End: true}) // or else the next leader concludes again
}
