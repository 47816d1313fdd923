package episode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
)

// exchange is one sample, with the context that it was drawn in.
type exchange struct {
	spec.Reply
	stream uint64
	// The first so many of its tokens are the context.
	context  int
	tokens   []int32
	logProbs []float32
	origin   string
	metrics  []byte
	// extended means that a later exchange's tokens go on in the same memory.
	extended bool
}

func (x *exchange) read(q *question, output *batching.Batch) error {
	column := func(name string) batching.Column {
		c, _ := output.Column(name)
		return c
	}
	replies, replyErr := batching.AsJSON[spec.Reply](column("reply"))
	contexts, contextErr := batching.AsRagged[int32](column("prompt_tokens"))
	samples, sampleErr := batching.AsRagged[int32](column("response_tokens"))
	logProbs, logProbsErr := batching.AsRagged[float32](column("log_probs"))
	if err := cmp.Or(replyErr, contextErr, sampleErr, logProbsErr); err != nil {
		return fmt.Errorf("%s must write reply, prompt_tokens, response_tokens and log_probs: %w", spec.Respond, err)
	}
	x.Reply, x.context, x.tokens, x.logProbs = replies[0], len(contexts[0]), slices.Concat(contexts[0], samples[0]), slices.Clone(logProbs[0])
	if x.origin = column("response_tokens").Origin(); q.NoCalls && len(x.ToolCalls) > 0 {
		x.Content, x.Reasoning, x.ToolCalls = x.Written, "", nil
	}
	if x.Ending != spec.ContextFull && (len(samples[0]) == 0 || len(samples[0]) != len(x.logProbs) || x.PromptLength < 0 || x.PromptLength > x.context) {
		return errors.New("a reply needs at least one token, a log-probability for each, and a prompt_length within its context")
	}
	return nil
}

// record is the exchanges that an agent has been given.
type record struct {
	exchanges []*exchange
	// byConversation finds one by the digest of its messages and reply.
	byConversation map[uint64]*exchange
	// tokens counts those that go on from an earlier exchange only once.
	tokens int
	// last is the conversation of the latest exchange.
	last []message
	// cut means that a limit has kept it from going on.
	cut bool
}

// continued returns how many of a question's messages are an earlier conversation, and that one's tokens. A sample
// is seldom what its text would be tokenized as, so only these tokens let the sequence go on.
func (r *record) continued(q *question) (messages int, tokens []int32) {
	if n := len(q.conversation); n == 0 || q.conversation[n-1].Role == assistant {
		return 0, nil
	}
	for i := len(q.digests) - 2; i > 0; i-- {
		if x := r.byConversation[q.digests[i]]; x != nil {
			return i + 1, x.tokens
		}
	}
	return 0, nil
}

// add reports whether the answers fit the limit, and otherwise keeps none.
func (r *record) add(q *question, answers []*exchange, limit int) bool {
	total, first := r.tokens, answers[0]
	for _, x := range answers {
		total += len(x.tokens)
	}
	var before *exchange
	for _, x := range slices.Backward(r.exchanges) {
		if !x.extended && hasPrefix(first.tokens, x.tokens) {
			before, total = x, total-len(x.tokens)
			break
		}
	}
	if total > limit {
		return false
	}
	if before != nil { // or an episode's memory would grow with the square of its turns
		before.extended, first.tokens = true, append(before.tokens, first.tokens[len(before.tokens):]...)
	}
	if r.byConversation == nil {
		r.byConversation = map[uint64]*exchange{}
	}
	// Clients go on with the first choice.
	for _, x := range slices.Backward(answers) {
		r.exchanges = append(r.exchanges, x)
		// The agent has not seen a stop text, so the model may not see it again.
		if len(q.digests) == 0 || x.Ending == spec.StopText {
			continue
		}
		if digest := x.message().digest(q.digests[len(q.digests)-1]); r.byConversation[digest] == nil || x.stream < r.byConversation[digest].stream {
			r.byConversation[digest] = x
		}
	}
	r.tokens, r.last, r.cut = total, q.answeredBy(first), first.Ending == spec.Length
	return true
}

func hasPrefix(tokens, prefix []int32) bool {
	return len(prefix) <= len(tokens) && slices.Equal(tokens[:len(prefix)], prefix)
}

// sequence is exchanges of which each has all tokens of the one before in its context.
type sequence []*exchange

func (s sequence) tokens() []int32 { return s[len(s)-1].tokens }

func (s sequence) prompt() int { return cmp.Or(s[0].PromptLength, s[0].context) }

func (s sequence) hasMasked() bool {
	masked := len(s.tokens()) - s.prompt()
	for _, x := range s {
		masked -= len(x.logProbs)
	}
	return masked > 0
}

// merge puts each exchange, from the shortest context on, into the longest sequence that it extends, or else into a new one.
func merge(ordered []*exchange) (sequences []sequence) {
	for _, x := range ordered {
		best := -1
		for i, s := range sequences {
			if (best < 0 || len(s.tokens()) > len(sequences[best].tokens())) && x.PromptLength == s[0].PromptLength && hasPrefix(x.tokens[:x.context], s.tokens()) {
				best = i
			}
		}
		if best < 0 {
			sequences = append(sequences, sequence{x})
		} else {
			sequences[best] = append(sequences[best], x)
		}
	}
	return sequences
}

// row lays the sequences end to end. A token is unmasked only in the one that its own exchange is in.
func (r *record) row(rows batching.Rows, own *batching.Batch, sequences []sequence) (*batching.Batch, error) {
	var prompts, responses, lengths []int32
	var logProbs []float32
	var mask []bool
	for _, s := range sequences {
		tokens, prompt := s.tokens(), s.prompt()
		offset, n := len(responses)-prompt, len(tokens)-prompt
		prompts, responses, lengths = append(prompts, tokens[:prompt]...), append(responses, tokens[prompt:]...), append(lengths, int32(prompt), int32(n))
		logProbs, mask = append(logProbs, make([]float32, n)...), append(mask, make([]bool, n)...)
		for _, x := range s {
			for i, logProb := range x.logProbs {
				logProbs[offset+x.context+i], mask[offset+x.context+i] = logProb, true
			}
		}
	}
	var last exchange
	if len(r.exchanges) > 0 {
		last = *r.exchanges[len(r.exchanges)-1]
	}
	messages, err := batching.FromJSON([][]message{append([]message{}, r.last...)})
	if err != nil {
		return nil, err
	}
	columns := map[string]batching.Column{
		"response": batching.FromStrings([]string{last.Written}), "messages": messages, "truncated": batching.FromScalars([]bool{r.cut}),
		"prompt_tokens": batching.FromRagged([][]int32{prompts}), "response_tokens": batching.FromRagged([][]int32{responses}),
		"log_probs": batching.FromRagged([][]float32{logProbs}), "loss_mask": batching.FromRagged([][]bool{mask}),
		spec.SequenceLengths: batching.FromRagged([][]int32{lengths}),
	}
	if own != nil {
		for _, name := range own.Names() {
			columns[name], _ = own.Column(name)
		}
	}
	for _, name := range []string{"response_tokens", "response", "messages"} {
		columns[name] = columns[name].WithOrigin(last.origin)
	}
	return batching.NewWithRows(rows, columns)
}
