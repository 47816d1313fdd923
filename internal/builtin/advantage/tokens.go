package advantage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/rl"
)

// Rollouts is the rewards of a whole step, with what the KL penalty needs.
type Rollouts struct {
	Reward      []float32
	LogProbs    [][]float32
	RefLogProbs [][]float32 `callboard:",needed_by=kl_weight"`
	LossMask    [][]float32 `callboard:",optional"`
}

// TokenOut is one advantage for each token.
type TokenOut struct{ Advantage [][]float32 }

// Penalty is the args that take the KL divergence from a reference off each token's reward.
type Penalty struct {
	KLWeight    float64
	KLEstimator rl.KLEstimator
}

// SetDefaults chooses no penalty.
func (p *Penalty) SetDefaults() { p.KLEstimator = rl.K1 }

// Validate refuses a negative weight or an unknown estimator.
func (p *Penalty) Validate() error {
	return rl.PolicyLoss{KLWeight: p.KLWeight, KLEstimator: p.KLEstimator}.Validate()
}

// DiscountArgs are the args of reinforce_pp.
type DiscountArgs struct {
	Penalty
	Gamma float64
}

// SetDefaults chooses no discount.
func (a *DiscountArgs) SetDefaults() {
	a.Penalty.SetDefaults()
	a.Gamma = 1
}

// Validate refuses a discount outside 0 to 1.
func (a *DiscountArgs) Validate() error {
	return errors.Join(a.Penalty.Validate(), checkShare("gamma", a.Gamma))
}

// GAEArgs are the args of gae.
type GAEArgs struct {
	DiscountArgs
	Lambda float64
}

// SetDefaults makes the usual choice.
func (a *GAEArgs) SetDefaults() {
	a.DiscountArgs.SetDefaults()
	a.Lambda = 0.95
}

// Validate refuses a lambda outside 0 to 1.
func (a *GAEArgs) Validate() error {
	return errors.Join(a.DiscountArgs.Validate(), checkShare("lambda", a.Lambda))
}

func checkShare(key string, value float64) error {
	if value < 0 || value > 1 {
		return fmt.Errorf("%s is %v; it must be from 0 to 1", key, value)
	}
	return nil
}

// ReinforcePP gives each token its discounted return, whitened over the step.
//
//callboard:method scope=batch
func (*Advantage) ReinforcePP(ctx context.Context, in Rollouts, args DiscountArgs) (TokenOut, error) {
	t, err := in.spread(ctx, args.Penalty)
	if err != nil || t.kept < 2 {
		return TokenOut{t.zeros}, err
	}
	advantages, _, err := rl.ReinforcePP(t.rewards, t.mask, args.Gamma)
	return TokenOut{advantages}, err
}

// ReinforcePPBaseline gives each token its row's penalised reward less its group's mean, whitened over the step.
//
//callboard:method scope=batch compares
func (*Advantage) ReinforcePPBaseline(ctx context.Context, in Rollouts, args Penalty) (_ TokenOut, err error) {
	if in.Reward, err = toCompare(ctx, in.Reward); err != nil {
		return TokenOut{}, err
	}
	t, err := in.spread(ctx, args)
	if err != nil || t.kept < 2 {
		return TokenOut{t.zeros}, err
	}
	scores, lengths := make([]float32, len(t.rewards)), make([]int, len(t.rewards))
	for i, row := range t.rewards {
		lengths[i] = len(row)
		for _, reward := range row {
			scores[i] += reward
		}
		if batching.IsNone(in.Reward[i]) {
			scores[i] = in.Reward[i]
		}
	}
	advantages, err := rl.ReinforcePPBaseline(scores, actor.Current(ctx).Rows.Groups, lengths, t.mask)
	return TokenOut{advantages}, err
}

// Valued is what GAE reads.
type Valued struct {
	Rollouts
	Values [][]float32
}

// Targets is what GAE writes, for the policy's trainer and for the critic.
type Targets struct{ Advantage, Returns [][]float32 }

// GAE estimates each token's advantage with a critic's values, whitened over the step.
//
//callboard:method scope=batch
func (*Advantage) GAE(ctx context.Context, in Valued, args GAEArgs) (Targets, error) {
	if err := in.checkLengths("values", in.Values); err != nil {
		return Targets{}, err
	}
	t, err := in.spread(ctx, args.Penalty)
	if err != nil || t.kept < 2 {
		return Targets{t.zeros, t.rewards}, err
	}
	advantages, returns, err := rl.GAE(t.rewards, in.Values, t.mask, args.Gamma, args.Lambda)
	for i := range advantages {
		if batching.IsNone(in.Reward[i]) { // whitening has shifted its masked tokens too
			clear(advantages[i])
		}
	}
	return Targets{advantages, returns}, err
}

// tokens is a step's rewards by token.
type tokens struct {
	rewards [][]float32
	mask    [][]bool
	// kept counts the unmasked tokens. Fewer than two cannot be whitened, and get the advantages in zeros.
	kept  int
	zeros [][]float32
}

// spread puts each row's reward on its last unmasked token, and the penalty on all of those.
func (in Rollouts) spread(ctx context.Context, penalty Penalty) (tokens, error) {
	if err := cmp.Or(in.checkLengths("ref_log_probs", in.RefLogProbs), in.checkLengths("loss_mask", in.LossMask)); err != nil {
		return tokens{}, err
	}
	held := actor.OriginOf(ctx, "reward").KLWeight
	if held != 0 && penalty.KLWeight != 0 {
		return tokens{}, actor.Invalid(fmt.Errorf("the rewards hold a KL penalty of weight %v already; remove this stage's kl_weight", held))
	}
	actor.SetOrigin(ctx, "advantage", actor.Origin{KLWeight: cmp.Or(held, penalty.KLWeight)})
	var kl [][]float32
	if in.RefLogProbs != nil {
		var err error
		if kl, err = rl.KL(penalty.KLEstimator, in.LogProbs, in.RefLogProbs); err != nil {
			return tokens{}, err
		}
	} else if penalty.KLWeight != 0 {
		return tokens{}, actor.Invalid(errors.New("kl_weight needs the column ref_log_probs; add a reference's log_probs stage, with outputs: {log_probs: ref_log_probs}"))
	}
	t, divergence := tokens{mask: in.mask()}, 0.0
	for i, row := range in.LogProbs {
		rewards, last := make([]float32, len(row)), -1
		for j := range row {
			if t.mask != nil && !t.mask[i][j] {
				continue
			}
			t.kept, last = t.kept+1, j
			if kl != nil {
				divergence += float64(kl[i][j])
			}
			if penalty.KLWeight != 0 {
				rewards[j] = -float32(penalty.KLWeight) * kl[i][j]
			}
		}
		if last >= 0 {
			rewards[last] += in.Reward[i]
		}
		t.rewards, t.zeros = append(t.rewards, rewards), append(t.zeros, make([]float32, len(row)))
	}
	if kl != nil && t.kept > 0 {
		actor.Metrics(ctx).Mean("kl", divergence/float64(t.kept), float64(t.kept))
	}
	return t, nil
}

// mask leaves out the tokens under the loss mask, and all those of a row that has no reward.
func (in Rollouts) mask() [][]bool {
	mask := rl.Mask(in.LossMask)
	if !slices.ContainsFunc(in.Reward, batching.IsNone) {
		return mask
	}
	if mask == nil {
		for _, row := range in.LogProbs {
			mask = append(mask, slices.Repeat([]bool{true}, len(row)))
		}
	}
	for i, reward := range in.Reward {
		if batching.IsNone(reward) {
			clear(mask[i])
		}
	}
	return mask
}

func (in Rollouts) checkLengths(name string, column [][]float32) error {
	for i, row := range column {
		if len(row) != len(in.LogProbs[i]) {
			return actor.Invalid(fmt.Errorf("a row has %d of %s and %d log_probs; both need one for each response token", len(row), name, len(in.LogProbs[i])))
		}
	}
	return nil
}
