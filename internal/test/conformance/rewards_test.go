package conformance

import (
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/test/harness"
)

const taskRewards = `
def sums(completions, task, log_extra, **kwargs):
    log_extra("task", [kind.upper() for kind in task])
    return [{"score": 2.0, "acc": id % 2 == 0} if kind == "sum" else None for kind, id in zip(task, kwargs["id"])]

def words(response, task, id):
    if id == 5:
        raise KeyError("no such word")
    return {"score": 1, "acc": 0.5, "pred": response, "computed" + "": id} if task == "word" else None
`

const taskData = `{"id": 0, "task": "sum", "data_source": "a", "response": "r"}
{"id": 1, "task": "sum", "data_source": "b", "response": "r"}
{"id": 2, "task": "word", "data_source": "b", "response": "elm"}
{"id": 3, "task": "other", "data_source": "b", "response": "r"}
{"id": 4, "task": "sum", "data_source": "b", "response": "r"}
{"id": 5, "task": "word", "data_source": "b", "response": "r"}
`

const taskPipeline = `version: 1
data: {path: d.jsonl, prompts_per_step: 6, shuffle: false}
models:
  sums: {actor: "python:tasks.py:sums", replicas: 2}
  words: {actor: "python:tasks.py:words"}
  total: {actor: "builtin:combined-reward"}
flow: &flow
  - {call: sums.score, outputs: {reward: sum}}
  - {call: words.score, outputs: {reward: word}, on_error: default, defaults: {word: 0}}
  - {call: total.weighted_sum, args: {weights: {sum: 1, word: 1, sum/acc: 10}}}
evaluation: {data: {path: d.jsonl}, flow: *flow}
retries: {user: 0}
report: {sample_every_steps: 1}
save_rows: true
`

func TestRewardsThatDoNotApplyAndTheirOtherValues(t *testing.T) {
	e := harness.NewFast(t)
	e.Write("tasks.py", taskRewards)
	e.Write("d.jsonl", taskData)
	run := e.Run("out", e.Write("p.yaml", taskPipeline))
	rows := strings.Split(run.Read("rows.jsonl"), "\n")
	mentions(t, rows[0], `"reward":12.0`, `"sum":2.0`, `"sum/acc":1.0`, `"word":null`, `"task":"sum"`, `"sum/task":"SUM"`)
	mentions(t, rows[2], `"reward":1.0`, `"sum/acc":null`, `"word/acc":0.5`, `"pred":"elm"`, `"word/computed":2`)
	mentions(t, rows[3], `"reward":null`)
	mentions(t, rows[5], `"reward":0.0`)
	mentions(t, run.Read("samples.jsonl"), `"pred":"elm"`, `"reward":null`)
	metrics := run.Metrics()[0]
	for name, want := range map[string]float64{
		"sum/mean": 2, "sum/none": 3, "word/mean": 0.5, "reward/mean": 5.4, "reward/none": 1, "sum/acc/mean": 2.0 / 3, "word/acc/mean": 0.5, "words/acc": 0.5,
		"eval/a/sum/acc/mean": 1, "eval/b/sum/acc/mean": 0.5, "eval/b/word/computed/mean": 2, "eval/b/reward/none": 1,
	} {
		if got, ok := metrics[name]; !ok || got != want {
			t.Errorf("%s is %v, not %v", name, got, want)
		}
	}
	if all := run.Read("rows.jsonl") + run.Read("samples.jsonl") + run.Read("metrics.jsonl"); strings.Contains(all, "__") {
		t.Errorf("a name of the plan's own shows in\n%s", all)
	}
}

const filteredPipeline = `version: 1
data: {path: d.jsonl, prompts_per_step: 6, samples_per_prompt: 3, shuffle: false}
models:
  reward: {actor: "python:dapo.py:score"}
  filter: {actor: "builtin:filter"}
  advantage: {actor: "builtin:advantage"}
flow:
  - {call: reward.score}
  - {call: filter.varied, inputs: {reward: acc}}
  - {call: advantage.grpo, args: {normalize: false}}
save_rows: true
`

func TestAStageReadsADictsValueAndNoneHasNoAdvantage(t *testing.T) {
	e := harness.NewFast(t)
	e.Write("d.jsonl", taskData)
	e.Write("dapo.py", `
def score(id: list[int], *, unscored=None):
    return [unscored if row % 3 == 2 else {"score": row % 3, "acc": each == 1 and row % 3 == 0} for row, each in enumerate(id)]
`)
	file := e.Write("p.yaml", filteredPipeline)
	run := e.Run("out", file)
	equal(t, "ids", series(run, "rows.jsonl", "id"), []float64{1, 1, 1})
	equal(t, "advantages", series(run, "rows.jsonl", "advantage"), []float64{-0.5, 0.5, 0})

	e.Write("nan.py", "def score(id): return {'score': float('nan'), 'acc': __import__('random').random()}\n")
	mentions(t, e.Head(1, "run", file, "--out", "nan", "--set", "models.reward.actor=python:nan.py:score", "--set", "retries.user=0").Stderr, "has the score NaN")
}
