package local_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/callboard/callboard/internal/base/pipefile"
	. "github.com/callboard/callboard/internal/test/harness"
)

// checkout copies configs/ into the environment, so that the recipes' relative paths lead to its own runs/.
func checkout(t *testing.T) *Env {
	e := NewFast(t)
	Must(t, os.CopyFS(e.Path("configs"), os.DirFS(Config(""))))
	return e
}

func recipe(e *Env, name string, sets ...string) Folder {
	return e.Run("runs/"+name, "configs/"+name+".yaml", Sets(sets...)...)
}

func TestEveryRecipePassesTheCheckWhereInitHasWrittenIt(t *testing.T) {
	e := NewFast(t)
	// The check only looks for these.
	e.Write("modules/torch.py", "")
	e.Write("modules/transformers.py", "")
	e.Write("modules/peft.py", "")
	e.Write("modules/peft-0.22.0.dist-info/METADATA", "Name: peft\nVersion: 0.22.0\n")
	e.Vars = append(e.Vars, "PYTHONPATH="+e.Path("modules"))
	plain, _ := filepath.Glob(Config("*.yaml"))
	others, _ := filepath.Glob(Config("*/*.yaml"))
	if len(plain) == 0 || len(others) == 0 {
		t.Fatal("there are no configs")
	}
	for _, file := range slices.Concat(plain, others) {
		name := strings.TrimSuffix(strings.TrimPrefix(file, Config("")+"/"), ".yaml")
		dir := e.Path("my recipes", name)
		e.Head(0, "init", dir, "--recipe", name)
		written, err := pipefile.Load(filepath.Join(dir, filepath.Base(file)))
		Must(t, err)
		for _, path := range regexp.MustCompile(`[\w./ -]+\.(py|jinja|jsonl)\b`).FindAllString(string(written.YAML()), -1) {
			if _, err := os.Stat(filepath.Join(dir, strings.TrimPrefix(strings.TrimSpace(path), dir))); err != nil {
				t.Error(err)
			}
		}
		if !strings.HasPrefix(name, "gpu/") { // whose check needs their models' configs
			e.Head(0, "check", filepath.Join(dir, filepath.Base(file)), "--simulate-gpus", "4")
		}
	}
}

func TestInitWritesTheRecipesThatComeFirstAndLeavesAUsersFileAlone(t *testing.T) {
	e := NewFast(t)
	for range 2 {
		_, commands, _ := strings.Cut(e.Head(0, "init", "demo", "--recipe", "ppo").Stdout, "\n")
		Contains(t, commands, "run demo/reward-model.yaml --out demo/runs/reward-model\n", "run demo/ppo.yaml\n")
	}
	e.Run("demo/runs/reward-model", "demo/reward-model.yaml", Sets("steps=1")...)
	e.Run("ppo", "demo/ppo.yaml", Sets("steps=1")...)

	Contains(t, e.Head(2, "init", "demo", "--recipe", "hf/ppo").Stderr, "exists with other content")
	if _, err := os.Stat(e.Path("demo/data/sums.jsonl")); err == nil {
		t.Error("a refused recipe has written its data")
	}
	Contains(t, e.Head(2, "init", "demo", "--recipe", "lookup").Stderr, `did you mean "hf/lookup"`)
}

func TestRecipesStartFromEachOthersWeights(t *testing.T) {
	e := checkout(t)
	Contains(t, e.Head(2, "run", "configs/ppo.yaml", "--out", "early").Stderr, "first run", "--out "+e.Path("runs/reward-model"))
	recipe(e, "reward-model", "steps=2")
	ppo := recipe(e, "ppo", "steps=2")
	if last := ppo.Metrics()[1]; last["advantage/kl"] == 0 || last["critic/grad_norm"] == 0 || len(ppo.Summary().WeightsSHA256) != 2 {
		t.Errorf("PPO ended with %v", last)
	}

	// On a cluster the actors work in a copy of configs/, which has no runs/ beside it.
	client, submitted := e.Cluster(1, 2).Submit("submitted", "configs/ppo.yaml", Sets("steps=2", "models.policy.replicas=3", "models.reward.replicas=2")...)
	client.Expect(0)
	submitted.RequireWeights(ppo.Weights())

	best := recipe(e, "best-of-n", "steps=2", "models.policy.config.weights=./runs/ppo/final/trainer")
	type row struct {
		Prompt string
		Reward float64
	}
	highest := map[string]float64{}
	for _, r := range Lines[row](e.Run("all", best.Dir+"/config.yaml", Sets("flow.2.args.keep_rows=16")...), "rows.jsonl") {
		if reward, seen := highest[r.Prompt]; !seen || r.Reward > reward {
			highest[r.Prompt] = r.Reward
		}
	}
	kept := Lines[row](best, "rows.jsonl")
	if len(kept) != 128 || len(highest) != 128 || slices.ContainsFunc(kept, func(r row) bool { return r.Reward != highest[r.Prompt] }) {
		t.Errorf("the rows kept are %v, and the best rewards %v", kept, highest)
	}
}

func TestOneLineChoosesTheAdvantage(t *testing.T) {
	e, seen := NewFast(t), map[string]bool{}
	for _, method := range []string{"grpo", "rloo", "reinforce_pp", "reinforce_pp_baseline"} {
		run := e.Run(method, Config("grpo.yaml"), Sets("steps=2", "flow.4.call=advantage."+method)...)
		line := run.Metrics()[1]
		if sum := line["match/mean"] + 0.1*line["brevity/mean"]; sum == 0 || math.Abs(line["reward/mean"]-sum) > 1e-6 {
			t.Errorf("with %s, the rewards do not add up: %v", method, line)
		}
		seen[run.Weights()] = true
	}
	if len(seen) != 4 {
		t.Errorf("four methods gave %d sets of weights", len(seen))
	}
	Contains(t, e.Head(2, "check", Config("grpo.yaml"), "--set", "models.reward.rewards.mtach.weight=1").Stderr, `did you mean "match"`)
}

func TestTheGamesRepliesAreMasked(t *testing.T) {
	type row struct {
		Guesses  int
		Done     bool
		LossMask []bool `json:"loss_mask"`
	}
	rows := Lines[row](recipe(checkout(t), "multi-turn", "steps=2", "save_rows=true"), "rows.jsonl")
	for _, r := range rows {
		if !slices.Equal(r.LossMask, slices.Repeat([]bool{false, true}, r.Guesses)[1:]) || !r.Done && r.Guesses != 4 {
			t.Fatalf("a game ended as %+v", r)
		}
	}
	if len(rows) != 640 {
		t.Errorf("%d rows were saved", len(rows))
	}
}
