package local_test

import (
	"testing"

	. "github.com/callboard/callboard/internal/test/harness"
)

const verlReward = `
def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert (data_source, extra_info["split"], type(extra_info["index"])) == ("sort", "train", int)
    assert list(ground_truth) == sorted(ground_truth) and ground_truth.isdigit()
    return 0.25
`

func TestParquetAsPyarrowWritesIt(t *testing.T) {
	e := NewFast(t)
	e.Start(Python(), Root()+"/internal/test/e2e/local/testdata/write_parquet.py", Config("data/sort.jsonl")).Expect(0)
	const mapping = "data.columns={answer: reward_model.ground_truth}"
	quickstart := func(out string, sets ...string) Folder {
		return e.Run(out, Config("quickstart.yaml"), Sets(append(sets, "steps=3")...)...)
	}

	want := quickstart("jsonl").Weights()
	quickstart("verl", "data.path=verl.parquet", mapping).RequireWeights(want)
	quickstart("shards", "data.path=shard-*.parquet", mapping).RequireWeights(want)
	Contains(t, e.Head(2, "check", Config("quickstart.yaml"), "--set", "data.path=verl.parquet").Stderr,
		"verl.parquet, row 1", "`columns: {answer: reward_model.ground_truth}` under `data`")

	e.Write("reward.py", verlReward)
	run := quickstart("python", "data.path=verl.parquet", mapping, "models.reward={actor: 'python:reward.py:compute_score'}")
	if got := run.Metrics()[2]["reward/mean"]; got != 0.25 {
		t.Errorf("verl's reward function gave %v", got)
	}

	const rows = `{"answer":"7","bytes":"/wA=","date":"2020-01-02","decimal":-1.5,"float":0.1,"lists":[[1,null],[],null],"map":{"1":"a"},"null":null,` +
		`"response":"#### 7","reward":1.0,"structs":[{"a":["x"],"b":null},null],"time":"1969-12-31T23:59:59.999Z","unsigned":4294967295}
{"answer":"8","bytes":"","date":null,"decimal":20.25,"float":"-Inf","lists":null,"map":{},"null":null,` +
		`"response":"é","reward":0.0,"structs":[],"time":"1970-01-01T00:00:01.5Z","unsigned":0}
`
	if got := e.Run("types", Config("score.yaml"), Sets("data.path=types.parquet")...).Read("rows.jsonl"); got != rows {
		t.Errorf("got\n%swant\n%s", got, rows)
	}
	e.RequireClean()
}
