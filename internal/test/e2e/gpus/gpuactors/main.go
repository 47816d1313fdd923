// Command gpuactors holds the actors with which tests observe the use of GPUs.
package main

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/callboard/callboard/actor"
)

func main() { actor.Main() }

// Tenant takes its GPUs for itself, as an engine's child process would.
//
//callboard:actor
type Tenant struct {
	// Dir gets a lock for each GPU, and a file for each rank with what it sees and its child's pid.
	Dir string
	// Linger delays an orderly stop.
	Linger time.Duration
}

// Setup fails if any process of an earlier tenant is left.
func (t *Tenant) Setup(ctx context.Context) error {
	self := actor.CurrentProcess(ctx)
	child := exec.Command("sleep", "1003")
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	for _, gpu := range self.GPUs {
		lock, err := os.Create(filepath.Join(t.Dir, fmt.Sprint("gpu-", gpu)))
		if err != nil {
			return err
		}
		defer lock.Close()
		if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
			return actor.Invalid(fmt.Errorf("GPU %d is still in use: %w", gpu, err))
		}
		child.ExtraFiles = append(child.ExtraFiles, lock)
	}
	if err := child.Start(); err != nil {
		return err
	}
	visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if !set {
		visible = "all"
	}
	sees := fmt.Sprintf("[%s] %s %s", visible, os.Getenv("LOCAL_RANK"), os.Getenv("CUDA_DEVICE_ORDER"))
	name := fmt.Sprintf("%s-%d-%d", self.Model, self.Replica, self.RankInReplica)
	return os.WriteFile(filepath.Join(t.Dir, name), []byte(strings.Join([]string{sees, fmt.Sprint(child.Process.Pid)}, "\n")), 0o644)
}

// Stay does nothing.
func (*Tenant) Stay(context.Context, struct{}) error { return nil }

// Close lingers.
func (t *Tenant) Close(ctx context.Context) error {
	time.Sleep(t.Linger)
	return ctx.Err()
}
