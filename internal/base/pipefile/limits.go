package pipefile

// Limits on the text of a pipeline. The size and the count of values hold also
// once aliases and overrides are applied, so that the resolved file loads again.
const (
	maxFileBytes = 256 << 10
	maxValues    = 10_000
	// maxTokens allows a key, a colon, a comma and two brackets for each value.
	maxTokens      = 5 * maxValues
	maxDepth       = 32
	maxKeyBytes    = 256
	maxNumberBytes = 400
	// maxTabsPerLine exists because the parser scans the rest of a line for each tab in quotes.
	maxTabsPerLine = 1000
	maxReported    = 20
)

// MaxRows is the most rows in a step, or in an evaluation.
const MaxRows = 1 << 22

// Limits on what a pipeline asks for.
const (
	maxNameBytes   = 128
	maxModels      = 256
	maxStages      = 256
	maxTotalRanks  = 100_000
	maxSteps       = 1_000_000_000
	maxEpochs      = 1_000_000
	maxSampleRows  = 256
	maxTurns       = 1000
	maxRefills     = 100
	maxTokenBudget = 1 << 40
	maxStaleness   = 64
	maxRetries     = 1_000_000
	maxGPUsPerRank = 1024
	maxCPUsPerRank = 65_536
	minShare       = 0.001
	maxMemoryBytes = 1 << 50
)
