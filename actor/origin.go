package actor

import (
	"context"
	"encoding/json"

	"github.com/callboard/callboard/internal/base/callctx"
)

// Origin is what the readers of a column must agree on with its maker. It is zero for a column from the data.
type Origin struct {
	// Temperature is the one that tokens were sampled at.
	Temperature *float64 `json:"temperature,omitempty"`
	// Vocabulary is a digest of the VocabularySize tokens that they were sampled from.
	Vocabulary     string `json:"vocabulary,omitempty"`
	VocabularySize int    `json:"vocabulary_size,omitempty"`
	// Sampler names a sampler whose numbers differ from a float32 trainer's, such as "vllm" or "bfloat16".
	Sampler string `json:"sampler,omitempty"`
	// KLWeight is that of a KL penalty which rewards or advantages hold already.
	KLWeight float64 `json:"kl_weight,omitempty"`
}

// OriginOf returns the origin of one of the call's input columns.
func OriginOf(ctx context.Context, column string) (origin Origin) {
	if text := callctx.From(ctx).Notes.InputOrigin(column); text != "" {
		_ = json.Unmarshal([]byte(text), &origin) // one in another form says nothing
	}
	return origin
}

// SetOrigin gives one of the call's output columns its origin. By default a column of numbers has that of the
// input of the same name, or else the one that its inputs of whole numbers, or of floats, agree on.
func SetOrigin(ctx context.Context, column string, origin Origin) {
	var text []byte
	if origin != (Origin{}) {
		text, _ = json.Marshal(origin) // fails only for a NaN, which says nothing
	}
	callctx.From(ctx).Notes.SetOrigin(column, string(text))
}
