// Command testactors holds the actors that the end-to-end tests use to provoke and observe the system.
package main

//go:generate go run github.com/callboard/callboard/cmd/actorgen -client=false

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
)

func main() { actor.Main() }

// Gate holds a step open until a file exists.
//
//callboard:actor
type Gate struct {
	Step int
	// Reached is created on arrival.
	Reached, Until string
}

// Pass waits at the gate's step.
func (g *Gate) Pass(ctx context.Context, _ struct{}) error {
	if actor.Current(ctx).Step != g.Step {
		return nil
	}
	if err := os.WriteFile(g.Reached, nil, 0o644); g.Reached != "" && err != nil {
		return err
	}
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if _, err := os.Stat(g.Until); err == nil {
			break
		}
	}
	return ctx.Err()
}

// Prompts is the data's column.
type Prompts struct{ Prompt []string }

// Misfit misbehaves on one prompt.
//
//callboard:actor
type Misfit struct {
	// Act is panic, error, die or hang. With an empty Prompt it comes during set-up.
	Act, Prompt string
	// Once, if set, is a file that stops it from happening again.
	Once string
}

// Setup misbehaves if no prompt is chosen.
func (m *Misfit) Setup(context.Context) error {
	if m.Prompt == "" {
		return m.misbehave()
	}
	return nil
}

// Look misbehaves if it is given the prompt.
func (m *Misfit) Look(_ context.Context, in Prompts) error {
	if slices.Contains(in.Prompt, m.Prompt) {
		return m.misbehave()
	}
	return nil
}

// Grades is one reward for each row.
type Grades struct{ Reward []float32 }

// Grade is Look, with a reward of 1 for each row.
func (m *Misfit) Grade(ctx context.Context, in Prompts) (Grades, error) {
	return Grades{slices.Repeat([]float32{1}, len(in.Prompt))}, m.Look(ctx, in)
}

// Graded is prompts that have a grade already.
type Graded struct {
	Prompts
	Earlier []float32
}

// Regrade is Grade, after another stage.
func (m *Misfit) Regrade(ctx context.Context, in Graded) (Grades, error) {
	return m.Grade(ctx, in.Prompts)
}

func (m *Misfit) misbehave() error {
	if m.Once != "" && errors.Is(os.Mkdir(m.Once, 0o755), os.ErrExist) {
		return nil
	}
	switch m.Act {
	case "panic":
		panic("the misfit has panicked")
	case "die":
		fmt.Fprintln(os.Stderr, "the misfit's last words")
		os.Exit(7)
	case "hang":
		time.Sleep(time.Hour)
	}
	return errors.New("the misfit has failed")
}

// Speller makes a row of each character, and counts them.
//
//callboard:actor
type Speller struct{}

// Letters is the rows that Spell makes.
type Letters struct {
	Letter []string
	Parent []int `callboard:",parent"`
}

// Spell leaves out each 0, so some prompts leave no row.
func (*Speller) Spell(_ context.Context, in Prompts) (out Letters, _ error) {
	for row, prompt := range in.Prompt {
		for _, letter := range strings.ReplaceAll(prompt, "0", "") {
			out.Letter, out.Parent = append(out.Letter, string(letter)), append(out.Parent, row)
		}
	}
	return out, nil
}

// Tally is each row's share of its group.
type Tally struct{ Siblings []int }

// Count is wrong unless it sees whole groups.
//
//callboard:method scope=group
func (*Speller) Count(ctx context.Context, in struct{ Letter, Prompt []string }) (Tally, error) {
	out := Tally{Siblings: make([]int, len(in.Letter))}
	for _, members := range actor.Current(ctx).Rows.ByGroup() {
		for _, row := range members {
			out.Siblings[row] = len(members)
		}
	}
	return out, nil
}

// Team reports what its ranks were told.
//
//callboard:actor
type Team struct{}

// Roll is the same for all rows of a call.
type Roll struct {
	// RankSum adds up RANK+1, and RowSum the rows that are no filler, over the group.
	RankSum, RowSum, WorldSize []int64
	Master                     []string
}

// Call fails if the ranks disagree on the rendezvous, or if any can see the token.
func (*Team) Call(ctx context.Context, in Prompts) (Roll, error) {
	number := func(name string) int64 {
		value, _ := strconv.ParseInt(os.Getenv(name), 10, 64)
		return value
	}
	sums := []int64{number("RANK") + 1, int64(len(in.Prompt)), number("MASTER_PORT")}
	if actor.Current(ctx).Filler {
		sums[1] = 0
	}
	actor.Metrics(ctx).Sum("rows", float64(len(in.Prompt)))
	if err := actor.AllReduce(ctx, sums); err != nil {
		return Roll{}, err
	}
	if sums[2] != number("MASTER_PORT")*number("WORLD_SIZE") || os.Getenv("LOCAL_RANK") != "0" || os.Getenv("CALLBOARD_TOKEN") != "" {
		return Roll{}, errors.New("the environment is wrong")
	}
	n := len(in.Prompt)
	return Roll{
		RankSum: slices.Repeat(sums[:1], n), RowSum: slices.Repeat(sums[1:2], n), WorldSize: slices.Repeat([]int64{number("WORLD_SIZE")}, n),
		Master: slices.Repeat([]string{os.Getenv("MASTER_ADDR") + ":" + os.Getenv("MASTER_PORT")}, n),
	}, nil
}

// Bulk makes and checks payload of any size.
//
//callboard:actor
type Bulk struct {
	// Width is the numbers in a row.
	Width int
	// Retain keeps every input, and Peek does without saying so: timing decides which are reused. Scribble writes to one.
	Retain, Peek, Scribble bool

	kept, copied [][]int64
}

// Payload differs by step, row and position.
type Payload struct{ Payload batching.Tensor[int64] }

func expected(call actor.Call, row, i int) int64 {
	return int64(call.Rows.IDs[row]) + int64(call.Step*1000003+i)
}

// Make returns payload for each row.
func (b *Bulk) Make(ctx context.Context, _ struct{}) (Payload, error) {
	call := actor.Current(ctx)
	data := make([]int64, call.Rows.Len()*b.Width)
	for i := range data {
		data[i] = expected(call, i/b.Width, i%b.Width)
	}
	return Payload{batching.Tensor[int64]{Shape: []int{call.Rows.Len(), b.Width}, Data: data}}, nil
}

// Check reads all of its input, and of those that it has kept.
func (b *Bulk) Check(ctx context.Context, in Payload) error {
	call, data, width := actor.Current(ctx), in.Payload.Data, in.Payload.Shape[1]
	for i, value := range data {
		if value != expected(call, i/width, i%width) {
			return fmt.Errorf("number %d is wrong", i)
		}
	}
	actor.Metrics(ctx).Sum("bytes", float64(8*len(data)))
	if b.Scribble {
		data[0]++
	}
	if b.Retain || b.Peek {
		if b.kept, b.copied = append(b.kept, data), append(b.copied, slices.Clone(data)); b.Retain {
			actor.Retain(ctx)
		}
	}
	if !slices.EqualFunc(b.kept, b.copied, slices.Equal) {
		return errors.New("the input that was kept has been overwritten")
	}
	return nil
}

// Parent starts descendants that do their best to get away.
//
//callboard:actor
type Parent struct{}

// Setup starts a child in a session of its own, and an orphan.
func (*Parent) Setup(context.Context) error {
	child := exec.Command("sh", "-c", "trap '' TERM HUP; (sleep 1001 &); exec sleep 1002")
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return child.Start()
}

// Greet prints a file from the working folder.
func (*Parent) Greet(ctx context.Context, _ struct{}) error {
	text, err := os.ReadFile("greeting.txt")
	if err == nil {
		fmt.Printf("step %d: %s\n", actor.Current(ctx).Step, text)
	}
	return err
}
