package controller

import (
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/run/runfolder"
)

// profileFor returns what a rank is to profile in a step, or nil.
func (c *Controller) profileFor(g *group, rank int, step int64) *wire.Profile {
	p := c.plan.Profile
	if p == nil || strings.HasPrefix(g.model.Name, "_") || len(p.Models) > 0 && !slices.Contains(p.Models, g.model.Name) {
		return nil
	}
	skip, warmUp, length := int64(p.SkipSteps), int64(p.WarmUpSteps), int64(p.SkipSteps+p.WarmUpSteps+p.ActiveSteps)
	cycle, at := (step-1)/length, (step-1)%length
	switch before := cycle * length; {
	case cycle >= int64(p.Repeat) || at < skip:
		return nil
	case at < skip+warmUp:
		return &wire.Profile{LastStep: before + skip + warmUp}
	default:
		return &wire.Profile{LastStep: before + length, Path: runfolder.ProfileStem(c.run.Spec.Out, g.actor(rank).Slot().FileStem(), before+skip+warmUp+1)}
	}
}
