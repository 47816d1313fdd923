package advantage_test

import (
	"context"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/actor/actortest"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/builtin/advantage"
	"github.com/callboard/callboard/rl"
)

var (
	nan      = float32(math.NaN())
	rollouts = advantage.Rollouts{
		Reward:      []float32{1, 3},
		LogProbs:    [][]float32{{-1, nan, -2, nan}, {-1}},
		RefLogProbs: [][]float32{{-2, nan, -1, nan}, {-5}},
		LossMask:    [][]float32{{1, 0, 1, 0}, {1}},
	}
	penalty  = advantage.Penalty{KLWeight: 0.5, KLEstimator: rl.K1}
	discount = advantage.DiscountArgs{Penalty: penalty, Gamma: 0.5}
	self     = new(advantage.Advantage)
)

func oneGroup(t *testing.T) context.Context {
	rows := batching.Rows{IDs: []batching.RowID{1, 2}, Groups: []batching.GroupID{7, 7}}
	return actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Rows: rows}})
}

func near(t *testing.T, err error, got, want [][]float32) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-4)); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

// The rewards by token are {-0.5, 0, 1.5, 0} and {1}.
func TestThePenaltyAndTheRewardFallOnUnmaskedTokens(t *testing.T) {
	ctx := oneGroup(t)
	targets, err := self.GAE(ctx, advantage.Valued{Rollouts: rollouts, Values: [][]float32{{0, 0, 1, 0}, {0}}}, advantage.GAEArgs{DiscountArgs: discount, Lambda: 0.5})
	near(t, err, targets.Returns, [][]float32{{0.125, 0.5, 1.5, 0}, {1}})
	if kl := actor.Metrics(ctx).Values()["kl"]; math.Abs(kl-4.0/3) > 1e-6 {
		t.Errorf("kl is %v", kl)
	}
	// The returns 0.25, 1.5 and 1, whitened.
	out, err := self.ReinforcePP(ctx, rollouts, discount)
	near(t, err, out.Advantage, [][]float32{{-1.0596, 0, 0.9272, 0}, {0.1325}})
	// The penalty has made the two rows equal.
	out, err = self.ReinforcePPBaseline(ctx, rollouts, penalty)
	near(t, err, out.Advantage, [][]float32{{0, 0, 0, 0}, {0}})
	out, err = self.ReinforcePPBaseline(ctx, rollouts, advantage.Penalty{})
	near(t, err, out.Advantage, [][]float32{{-0.5774, 0, -0.5774, 0}, {1.1547}})
}

func TestAStepOfOneTokenHasNoAdvantage(t *testing.T) {
	one := advantage.Rollouts{Reward: []float32{2}, LogProbs: [][]float32{{-1}}}
	targets, err := self.GAE(oneGroup(t), advantage.Valued{Rollouts: one, Values: [][]float32{{1}}}, advantage.GAEArgs{})
	near(t, err, append(targets.Advantage, targets.Returns...), [][]float32{{0}, {2}})
}

func TestMistakesNameTheColumn(t *testing.T) {
	for want, change := range map[string]func(*advantage.Rollouts){
		"needs the column ref_log_probs": func(in *advantage.Rollouts) { in.RefLogProbs = nil },
		"1 of loss_mask and 4":           func(in *advantage.Rollouts) { in.LossMask = [][]float32{{1}, {1}} },
	} {
		in := rollouts
		change(&in)
		if _, err := self.ReinforcePP(oneGroup(t), in, discount); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAdvantagesSayWhatPenaltyTheyHold(t *testing.T) {
	call := func(rewardsHold string, args map[string]any) (string, error) {
		in, _ := batching.New(map[string]batching.Column{
			"reward": batching.FromScalars(rollouts.Reward).WithOrigin(rewardsHold), "loss_mask": batching.FromRagged(rollouts.LossMask),
			"log_probs": batching.FromRagged(rollouts.LogProbs), "ref_log_probs": batching.FromRagged(rollouts.RefLogProbs),
		})
		out, err := actortest.Call(oneGroup(t), self, "reinforce_pp", in, args)
		if err != nil {
			return "", err
		}
		column, _ := out.Column("advantage")
		return column.Origin(), nil
	}
	const half = `{"kl_weight":0.5}`
	for _, c := range []struct {
		rewardsHold string
		weight      float64
		want        string
	}{{"", 0, ""}, {"", 0.5, half}, {half, 0, half}} {
		if got, err := call(c.rewardsHold, map[string]any{"kl_weight": c.weight}); got != c.want || err != nil {
			t.Errorf("%+v: got %q and %v", c, got, err)
		}
	}
	if _, err := call(half, map[string]any{"kl_weight": 0.1}); err == nil || !strings.Contains(err.Error(), "already") {
		t.Errorf("a second penalty gives %v", err)
	}
}

func TestARowThatIsLeftAloneHasNoAdvantage(t *testing.T) {
	call := func(groups []batching.GroupID, rewards ...float32) ([][]float32, error) {
		rows := batching.Rows{IDs: batching.NumberedRows(len(groups)).IDs, Groups: groups}
		out, err := self.RLOO(actortest.Context(t.Context(), actortest.Options{Call: actor.Call{Step: 1, Rows: rows}}), advantage.In{Reward: rewards})
		return [][]float32{out.Advantage}, err
	}
	got, err := call([]batching.GroupID{1, 2, 2, 3, 4}, 5, 1, 0, 5, 5)
	near(t, err, got, [][]float32{{0, 1, -1, 0, 0}})
	none := float32(batching.None())
	if _, err := call([]batching.GroupID{1, 2, 2, 3, 4}, 5, none, none, 5, 5); err == nil || !strings.Contains(err.Error(), "no group has two rewards") {
		t.Errorf("a first step with nothing to compare gives %v", err)
	}
}
