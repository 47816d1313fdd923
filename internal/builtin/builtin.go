// Package builtin registers the actors that pipelines name as builtin:NAME.
// They use the public SDK alone, as a user's would.
package builtin

import (
	// Each registers its actors when it is imported.
	_ "github.com/callboard/callboard/internal/builtin/advantage"
	_ "github.com/callboard/callboard/internal/builtin/datareader"
	_ "github.com/callboard/callboard/internal/builtin/filter"
	_ "github.com/callboard/callboard/internal/builtin/guessing"
	_ "github.com/callboard/callboard/internal/builtin/openai"
	_ "github.com/callboard/callboard/internal/builtin/report"
	_ "github.com/callboard/callboard/internal/builtin/rewards"
	_ "github.com/callboard/callboard/internal/builtin/rowwriter"
	_ "github.com/callboard/callboard/internal/builtin/tinylm"
)
