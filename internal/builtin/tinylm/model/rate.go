package model

import "cmp"

// Rating is a number for each token of a response, kept for [Rating.Backward].
type Rating struct {
	Values []float32

	trace
}

// Rate returns the raw output at each position: a critic's only one, which has
// not seen that position's token, or else the token's own.
func (m *Model) Rate(prompt, response []int32) (*Rating, error) {
	d, err := m.newDecoder(prompt, 1)
	if err := cmp.Or(err, m.checkTokens("response", response, m.config.MaxResponseTokens)); err != nil {
		return nil, err
	}
	r := &Rating{Values: make([]float32, len(response)), trace: m.newTrace(prompt, response)}
	for t, token := range response {
		d.activate(r.hidden.row(t))
		r.Values[t] = dot(r.hidden.row(t), m.weights.output.row(r.output(t))) + m.weights.outputBias.data[r.output(t)]
		d.advance(token)
	}
	return r, nil
}

func (r *Rating) output(t int) int { return min(int(r.response[t]), r.model.outputs-1) }

// Backward adds the gradient of Σ dValues[t]·Values[t] to grad, as [Pass.Backward] does.
func (r *Rating) Backward(grad, dValues []float32) error {
	return r.backward(grad, dValues, nil, func(g *layers, dHidden []float32, t int) {
		output := r.output(t)
		g.outputBias.data[output] += dValues[t]
		axpy(dValues[t], r.hidden.row(t), g.output.row(output))
		axpy(dValues[t], r.model.weights.output.row(output), dHidden)
	})
}
