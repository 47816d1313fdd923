package tinylm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/rl"
)

const (
	defaultKLWeight      = 0.001
	defaultImportanceCap = 2
)

var lossDefaults = map[rl.Surrogate]rl.PolicyLoss{
	rl.PPO:   {Clip: rl.Clip{Low: 0.2, High: 0.2}, DualClip: 3, Aggregation: rl.TokenMean},
	rl.GSPO:  {Clip: rl.Clip{Low: 3e-4, High: 4e-4}, Aggregation: rl.SeqMeanTokenMean},
	rl.CISPO: {Clip: rl.Clip{Low: 1, High: 4}, Aggregation: rl.TokenMean},
}

// TrainArgs are the args of train.
type TrainArgs struct {
	Sampling
	actor.Schedule
	rl.PolicyLoss
	// Clip and DualClip, like the aggregation, are by default those of the loss.
	Clip     *rl.Clip
	DualClip *float64
	// KLWeight is by default defaultKLWeight where there is a reference, unless the advantages hold a penalty.
	KLWeight *float64
	// ImportanceCap is by default defaultImportanceCap where the sampler can differ from the trainer, and else 0.
	ImportanceCap *float64
	// MaskTruncated leaves the tokens of truncated rows out of the loss.
	MaskTruncated bool
}

// SetDefaults chooses what learns the quickstart's task.
func (a *TrainArgs) SetDefaults() { a.Loss, a.EntropyBonus = rl.PPO, 0.1 }

// Validate refuses args that Train would.
func (a *TrainArgs) Validate() error {
	loss := a.policyLoss()
	err := loss.Validate()
	if strings.HasPrefix(string(a.Loss), "python:") {
		err = errors.New("tiny-lm runs no Python; a loss of your own needs the actor python:callboard.hf:Trainer")
	} else if err == nil && a.DualClip != nil && loss.Loss != rl.PPO {
		err = fmt.Errorf("dual_clip has no effect on the loss %s; remove it", loss.Loss)
	}
	return errors.Join(a.Sampling.Validate(), err, validateSchedule(a.Schedule))
}

// policyLoss applies the defaults that do not depend on the rows.
func (a *TrainArgs) policyLoss() rl.PolicyLoss {
	loss := a.PolicyLoss
	loss.Loss = cmp.Or(loss.Loss, rl.PPO)
	usual := lossDefaults[loss.Loss]
	loss.Clip, loss.DualClip = *cmp.Or(a.Clip, &usual.Clip), *cmp.Or(a.DualClip, &usual.DualClip)
	loss.Aggregation = cmp.Or(loss.Aggregation, usual.Aggregation)
	loss.KLWeight, loss.ImportanceCap = *cmp.Or(a.KLWeight, new(0.0)), *cmp.Or(a.ImportanceCap, new(0.0))
	return loss
}

// klWeight makes a penalty count once.
func (a *TrainArgs) klWeight(hasReference bool, inAdvantages float64) (float64, error) {
	switch {
	case a.KLWeight == nil && hasReference && inAdvantages == 0:
		return defaultKLWeight, nil
	case a.KLWeight == nil || *a.KLWeight == 0:
		return 0, nil
	case inAdvantages != 0:
		return 0, actor.Invalid(fmt.Errorf("kl_weight is %v, but the advantages hold a KL penalty of weight %v already; give kl_weight to one of the two stages", *a.KLWeight, inAdvantages))
	case !hasReference:
		return 0, actor.Invalid(errors.New("kl_weight needs the column ref_log_probs"))
	}
	return *a.KLWeight, nil
}

// importanceCap takes the versions of the weights that sampled. All ranks decide together, so that the split has no say.
func (a *TrainArgs) importanceCap(ctx context.Context, versions []int64) (float64, error) {
	switch {
	case a.ImportanceCap != nil:
		return *a.ImportanceCap, nil
	case actor.OriginOf(ctx, "log_probs").Sampler != "" || actor.OriginOf(ctx, "response_tokens").Sampler != "":
		return defaultImportanceCap, nil
	case versions == nil && actor.OriginOf(ctx, "response_tokens").Temperature != nil:
		return defaultImportanceCap, nil // the sampler follows no trainer, or a driver decides when it does
	case versions == nil:
		return 0, nil
	}
	own, staleRanks := int64(actor.Current(ctx).WeightVersion), []int64{0}
	if slices.ContainsFunc(versions, func(version int64) bool { return version != own }) {
		staleRanks[0] = 1
	}
	if err := actor.AllReduce(ctx, staleRanks); err != nil || staleRanks[0] == 0 {
		return 0, err
	}
	return defaultImportanceCap, nil
}
