package conformance

import (
	"math"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

const partRewards = `
import callboard

def task(completions, task, **kwargs):  # it has the name of the column that it reads
    return [{"score": 2.0, "acc": id % 2} if kind == "sum" else None for kind, id in zip(task, kwargs["id"])]

def words(response, kind, id):
    if id == 5:
        raise KeyError("no such word")
    return 1 if kind == "word" else None

class Judge(callboard.Actor):
    @callboard.method(outputs=["reward", "why"])
    def judge(self, task: list[str], *, bonus: float = 0.0):
        return {"reward": [bonus] * len(task), "why": task}
`

const partPipeline = `version: 1
data: {path: d.jsonl, prompts_per_step: 6, shuffle: false}
models:
  reward:
    rewards:
      task: {actor: "python:parts.py:task", replicas: 2}
      words: {actor: "python:parts.py:words", weight: -0.5}
flow: &flow
  - {call: reward.score, inputs: {kind: task}, on_error: default, defaults: {reward: 4}}
evaluation: {data: {path: d.jsonl}, flow: *flow}
retries: {user: 0}
save_rows: true
`

func near(t *testing.T, metrics map[string]float64, want map[string]float64) {
	t.Helper()
	for name, want := range want {
		if got, ok := metrics[name]; !ok || math.Abs(got-want) > 1e-6 {
			t.Errorf("%s is %v (%t), not %v", name, got, ok, want)
		}
	}
}

func partsIn(t *testing.T) (*harness.Env, string) {
	e := harness.NewFast(t)
	e.Write("parts.py", partRewards)
	e.Write("d.jsonl", taskData)
	return e, e.Write("p.yaml", partPipeline)
}

func TestSeveralRewardsAreOneModelAndOneStage(t *testing.T) {
	e, file := partsIn(t)
	run := e.Run("out", file, "--set", "steps=1")
	rows := strings.Split(run.Read("rows.jsonl"), "\n")
	for i, want := range []string{"2.0", "2.0", "-0.5", "null", "2.0", "-2.0"} {
		mentions(t, rows[i], `"reward":`+want)
	}
	near(t, run.Metrics()[0], map[string]float64{
		"task/mean": 2, "words/mean": 2.5, "reward/mean": 0.7, "acc/mean": 1.0 / 3, "reward.score/words/failed_rows": 1,
		"eval/task/mean": 2, "eval/words/mean": 2.5, "eval/reward/mean": 0.7, "eval/a/reward/mean": 2,
		"train/a/reward/mean": 2, "train/b/reward/mean": 0.375, "train/b/words/mean": 2.5, "train/b/acc/mean": 0.5,
	})

	run = e.Run("out", file, "--resume", "--set", "steps=2", "--set", "models.reward.rewards.task.weight=2")
	near(t, run.Metrics()[1], map[string]float64{"reward/mean": 1.9})
	mentions(t, run.Read("events.jsonl"), "models.reward.rewards.task.weight: 1 ")
}

func TestAStagesKeysReachTheRewardsThatTheyName(t *testing.T) {
	e, file := partsIn(t)
	run := e.Run("out", file, harness.Sets(
		`models.reward.rewards={task: {actor: "python:parts.py:task"}, one: {actor: "python:parts.py:Judge", method: judge}, two: {actor: "python:parts.py:Judge", method: judge}}`,
		"flow.0={call: reward.score, args: {two: {bonus: 10}}, outputs: {reward: total, one: first, acc: odd, two/why: reason}}", "evaluation.flow=[{call: task.score}]",
	)...)
	mentions(t, strings.Split(run.Read("rows.jsonl"), "\n")[1], `"total":12.0`, `"first":0.0`, `"two":10.0`, `"odd":1`, `"one/why":"sum"`, `"reason":"sum"`)
	near(t, run.Metrics()[0], map[string]float64{"eval/reward/mean": 2})
}

func TestMistakesInRewardsNameTheirPlace(t *testing.T) {
	e, file := partsIn(t)
	for set, want := range map[string]string{
		"flow.0.inputs.knid=task":                                  `--set flow.0.inputs.knid=task: the rewards of reward.score have no "knid" among their inputs; did you mean "kind"?`,
		"flow.0.outputs.word=w":                                    `have no "word" among their outputs; did you mean "words"?`,
		"flow.0.args.words.x=1":                                    "--set flow.0.args.words.x=1: words: the method score takes no args",
		"flow.0.inputs.kind=words":                                 "one model's rewards do not see each other's",
		"flow.1={call: reward.score, outputs: {reward: again}}":    "rename one, as in `outputs: {task: task_reward}`",
		"models.reward.rewards.words.config.lr=1":                  `config.lr=1: words: unknown key "lr"; Callboard calls it learning_rate, in the trainer's config`,
		"models.reward.rewards.words.actor=python:parts.py:Judge":  `p.yaml:7:7: words (the actor Judge) has no method "score"; give it the ` + "`method`",
		"models.reward.rewards.words.actor=builtin:brevity-reward": `p.yaml:7:7: words: max_characters is required`,
	} {
		mentions(t, e.Head(2, "check", file, "--set", set).Stderr, want)
	}
}
