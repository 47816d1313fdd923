package actor

import (
	"context"

	"github.com/callboard/callboard/internal/base/callctx"
)

// defaultEpisodes is how many an agent runs at once if it declares no concurrency.
const defaultEpisodes = 1024

// Endpoint returns where a method marked `agent` reaches the model that its stage uses, in OpenAI's API.
// What it samples there is recorded for training. The key is the episode's own, and ends with the call.
func Endpoint(ctx context.Context) (baseURL, apiKey string) {
	endpoint := callctx.From(ctx).Invocation.Endpoint
	return endpoint.GetBaseUrl(), endpoint.GetApiKey()
}
