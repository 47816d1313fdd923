// Package model is the maths of the built-in language model: a network with
// one hidden layer that predicts a response character by character. As a
// reward model or a critic it rates each character instead.
//
// Its inputs are the one-hot prompt, the prompt's symbol counts, the position,
// the previous token and the counts of the tokens emitted so far. Being sparse,
// they are applied by summing rows of weights.
//
// Every function takes one row, so no result can depend on the rest of a batch.
// Goroutines may share a [Model] while nothing writes to its parameters.
package model

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
)

const (
	maxDimension  = 1 << 16
	maxParameters = 1 << 26

	// Small initial weights make the first policy close to uniform.
	inputScale  = 0.05
	outputScale = 0.5
)

// Config gives a model's shape. Zero fields take their defaults.
type Config struct {
	Alphabet          string `json:"alphabet"`            // default: the ten digits
	Hidden            int    `json:"hidden"`              // default 128
	MaxPromptTokens   int    `json:"max_prompt_tokens"`   // default 8
	MaxResponseTokens int    `json:"max_response_tokens"` // the end token included; default 8
}

// Model holds a tokenizer and the parameters.
type Model struct {
	Tokenizer
	config  Config
	outputs int
	params  []float32
	weights layers // views of params
}

// Tensor is a named part of the parameters.
type Tensor struct {
	Name  string
	Shape []int
	Data  []float32 // a row-major slice of [Model.Params]; copy into it to import
}

// New returns a model with an output for each token. Its initial weights follow
// from config and seed alone.
func New(config Config, seed uint64) (*Model, error) { return build(config, seed, false) }

// NewCritic returns a model with one output, which serves only [Model.Rate].
func NewCritic(config Config, seed uint64) (*Model, error) { return build(config, seed, true) }

func build(config Config, seed uint64, oneOutput bool) (*Model, error) {
	config = Config{
		Alphabet:          cmp.Or(config.Alphabet, "0123456789"),
		Hidden:            cmp.Or(config.Hidden, 128),
		MaxPromptTokens:   cmp.Or(config.MaxPromptTokens, 8),
		MaxResponseTokens: cmp.Or(config.MaxResponseTokens, 8),
	}
	tokenizer, err := newTokenizer(config.Alphabet)
	if err := cmp.Or(err,
		checkDimension("hidden", config.Hidden),
		checkDimension("max_prompt_tokens", config.MaxPromptTokens),
		checkDimension("max_response_tokens", config.MaxResponseTokens),
	); err != nil {
		return nil, err
	}
	m := &Model{Tokenizer: tokenizer, config: config, outputs: tokenizer.vocabulary()}
	if oneOutput {
		m.outputs = 1
	}
	size := 0
	for _, l := range m.layout(&m.weights) {
		size += l.size()
	}
	if size > maxParameters {
		return nil, fmt.Errorf("%d parameters pass the limit of %d; lower hidden or max_prompt_tokens", size, maxParameters)
	}
	m.params = make([]float32, size)
	m.weights = m.view(m.params)

	random := rand.New(rand.NewPCG(seed, 0))
	for _, l := range m.layout(&m.weights) {
		for i := range l.matrix.data {
			l.matrix.data[i] = float32(l.initScale * random.NormFloat64())
		}
	}
	return m, nil
}

func checkDimension(name string, value int) error {
	if value < 1 || value > maxDimension {
		return fmt.Errorf("%s is %d; it must be from 1 to %d", name, value, maxDimension)
	}
	return nil
}

// Config returns the model's shape, with the defaults filled in.
func (m *Model) Config() Config { return m.config }

// Params returns the live parameters as one vector. A gradient has its layout.
func (m *Model) Params() []float32 { return m.params }

// Tensors returns the parameters by name, in the order in which they tile Params.
func (m *Model) Tensors() []Tensor {
	var tensors []Tensor
	for _, l := range m.layout(&m.weights) {
		tensors = append(tensors, Tensor{l.name, l.shape, l.matrix.data})
	}
	return tensors
}

type matrix struct {
	data  []float32
	width int
}

func (m matrix) row(i int) []float32 { return m.data[i*m.width : (i+1)*m.width] }

// layers views a vector of parameters or of their gradients.
type layers struct {
	prompt, promptCounts, position, previous, emittedCounts, hiddenBias matrix
	output, outputBias                                                  matrix
}

type layer struct {
	name      string
	matrix    *matrix
	shape     []int
	initScale float64
}

func (l layer) size() int {
	size := 1
	for _, n := range l.shape {
		size *= n
	}
	return size
}

func (m *Model) layout(of *layers) []layer {
	vocabulary, hidden := m.vocabulary(), m.config.Hidden
	return []layer{
		{"input.prompt", &of.prompt, []int{m.config.MaxPromptTokens, vocabulary, hidden}, inputScale},
		{"input.prompt_counts", &of.promptCounts, []int{vocabulary, hidden}, inputScale},
		{"input.position", &of.position, []int{m.config.MaxResponseTokens, hidden}, inputScale},
		{"input.previous", &of.previous, []int{vocabulary, hidden}, inputScale},
		{"input.emitted_counts", &of.emittedCounts, []int{vocabulary, hidden}, inputScale},
		{"input.bias", &of.hiddenBias, []int{hidden}, 0},
		{"output.weight", &of.output, []int{m.outputs, hidden}, outputScale / math.Sqrt(float64(hidden))},
		{"output.bias", &of.outputBias, []int{m.outputs}, 0},
	}
}

func (m *Model) view(flat []float32) layers {
	var view layers
	for _, l := range m.layout(&view) {
		size := l.size()
		*l.matrix, flat = matrix{flat[:size:size], l.shape[len(l.shape)-1]}, flat[size:]
	}
	return view
}
