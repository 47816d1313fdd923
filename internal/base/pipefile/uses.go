package pipefile

import (
	"maps"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/suggest"
)

// The args of a stage with `uses` that bound an episode. All others are for the model that it uses.
const (
	MaxRequestsArg      = "max_requests"
	MaxEpisodeTokensArg = "max_episode_tokens"
)

// Requests returns the call that each of an episode's requests makes of the model that the stage uses.
func (s Stage) Requests() Stage {
	s.Call, s.Args = s.Uses+"."+spec.Respond, maps.Clone(s.Args)
	delete(s.Args, MaxRequestsArg)
	delete(s.Args, MaxEpisodeTokensArg)
	return s
}

func (d *decoder) validateUses(key string, s Stage) {
	if !d.given[key+".uses"] {
		return
	}
	if d.file.Model(s.Uses) == nil && len(d.file.Models) > 0 {
		d.fail(key+".uses", "unknown model %.60q; %s", s.Uses, suggest.Hint(s.Uses, d.modelNames(func(Model) bool { return true })))
	}
	const alone = "each row of a stage with uses is a call of its own, which any free replica takes; remove %s"
	switch {
	case s.Route != "queue":
		d.fail(key+".route", alone, "route")
	case s.MicroBatchRows > 0:
		d.fail(key+".micro_batch_rows", alone, "micro_batch_rows")
	case s.MicroBatchTokens > 0:
		d.fail(key+".micro_batch_tokens", alone, "micro_batch_tokens")
	}
}
