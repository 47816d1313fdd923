// This program is a GRPO loop written in Go, with no pipeline file. It runs on
// the cluster in CALLBOARD_HEAD, or else on one that it embeds.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/cluster"
	"github.com/callboard/callboard/cluster/local"
)

const steps, samplesPerPrompt = 60, 16

func main() {
	actor.MainIfRequested() // workers start this same program as its actors
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if os.Getenv("CALLBOARD_HEAD") == "" {
		embedded, err := local.Start(ctx, local.Options{Workers: 2})
		if err != nil {
			return err
		}
		defer embedded.Close()
		return train(ctx, embedded.Client)
	}
	client, err := cluster.Connect(ctx, cluster.Options{})
	if err != nil {
		return err
	}
	defer client.Close()
	return train(ctx, client)
}

func train(ctx context.Context, client *cluster.Client) error {
	policy, err := SpawnTable(ctx, client, &Table{}, cluster.SpawnOptions{Replicas: 3, Seed: 7})
	if err != nil {
		return err
	}
	teacher, err := SpawnTeacher(ctx, client, &Teacher{}, cluster.SpawnOptions{Replicas: 2})
	if err != nil {
		return err
	}
	trainer, err := SpawnTable(ctx, client, &Table{LearningRate: 0.05}, cluster.SpawnOptions{Replicas: 2, Collective: true})
	if err != nil {
		return err
	}
	prompts, err := batching.New(map[string]batching.Column{"digit": batching.FromScalars([]int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9})})
	if err != nil {
		return err
	}
	questions := cluster.Repeat(cluster.Data(prompts), samplesPerPrompt)

	for step := 1; step <= steps; step++ {
		// None of these calls waits. Each starts once its inputs exist.
		answers := policy.SampleFrom(ctx, questions)
		grades := teacher.GradeFrom(ctx, cluster.Join(questions, answers))
		update := trainer.TrainFrom(ctx, cluster.Join(questions, answers, grades))
		sync := policy.ImportWeights(ctx, trainer.Group)
		if err := cluster.WaitAll(ctx, update, sync); err != nil {
			return err
		}
		metrics, err := grades.Metrics(ctx)
		if err != nil {
			return err
		}
		if step == 1 || step%20 == 0 {
			fmt.Printf("step %d: reward %.2f\n", step, metrics["teacher/reward"])
		}
	}
	return nil
}
