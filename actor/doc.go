// Package actor is the SDK for writing a Callboard actor in Go.
//
// An actor is a struct marked //callboard:actor. Its exported fields are filled
// from the model's config, and each exported method that takes a context first
// can be called. A method's signature says which columns it reads and writes:
//
//	//go:generate go run github.com/callboard/callboard/cmd/actorgen
//
//	//callboard:actor
//	type Reward struct{ Bonus float32 }
//
//	type ScoreIn struct{ Response, Answer []string }
//	type ScoreOut struct{ Reward []float32 }
//
//	func (r *Reward) Score(ctx context.Context, in ScoreIn) (ScoreOut, error) { ... }
//
//	func main() { actor.Main() }
//
// Numeric and bytes inputs may be read-only shared memory that is reused after
// the call. Copy them, or use [Retain], to keep them.
//
// A config or args struct may have a method SetDefaults(), which runs before it
// is filled, and Validate() error, which runs after. Both run in "callboard-head check".
package actor
