package model

import "fmt"

// Backward adds to grad, which has the layout of [Model.Params], the gradient of
//
//	Σ dLogProbs[t]·LogProbs[t] − entropyBonus·Entropy[t]
//
// over the tokens that keep marks; nil keeps all. For a bonus on the mean
// entropy, divide its weight by the mini-batch's token total. The parameters
// and the tokens must be as they were in Score.
func (p *Pass) Backward(grad, dLogProbs []float32, entropyBonus float64, keep []bool) error {
	return p.backward(grad, dLogProbs, keep, func(g *layers, dHidden []float32, t int) {
		p.backwardOutput(g, dHidden, t, float64(dLogProbs[t]), entropyBonus)
	})
}

// backward goes through the layers below the output. For each kept position,
// output adds the output layer's gradient to g, and the hidden layer's to dHidden.
func (p *trace) backward(grad, dOutputs []float32, keep []bool, output func(g *layers, dHidden []float32, t int)) error {
	m, n := p.model, len(p.response)
	switch {
	case len(grad) != len(m.params):
		return fmt.Errorf("the gradient has %d elements for %d parameters", len(grad), len(m.params))
	case len(dOutputs) != n:
		return fmt.Errorf("%d output gradients for %d tokens", len(dOutputs), n)
	case keep != nil && len(keep) != n:
		return fmt.Errorf("%d mask entries for %d tokens", len(keep), n)
	}
	g := m.view(grad)
	dHidden := make([]float32, m.config.Hidden)
	dContext := make([]float32, m.config.Hidden) // dHidden summed over the later positions
	for t := n - 1; t >= 0; t-- {
		axpy(1, dContext, g.emittedCounts.row(int(p.response[t])))
		if keep != nil && !keep[t] {
			continue
		}
		clear(dHidden)
		output(&g, dHidden, t)
		for i, h := range p.hidden.row(t) {
			if h == 0 {
				dHidden[i] = 0
			}
		}
		previous := m.End()
		if t > 0 {
			previous = p.response[t-1]
		}
		axpy(1, dHidden, g.previous.row(int(previous)))
		axpy(1, dHidden, g.position.row(t))
		axpy(1, dHidden, dContext)
	}
	axpy(1, dContext, g.hiddenBias.data)
	for i, token := range p.prompt {
		axpy(1, dContext, g.prompt.row(i*m.vocabulary()+int(token)))
		axpy(1, dContext, g.promptCounts.row(int(token)))
	}
	return nil
}

func (p *Pass) backwardOutput(g *layers, dHidden []float32, t int, dLogProb, entropyBonus float64) {
	hidden, next := p.hidden.row(t), p.predictions[t]
	entropy := next.entropy()
	for token, prob := range next.probs {
		slope := prob * (entropyBonus*(next.logProbs[token]+entropy) - dLogProb)
		if token == int(p.response[t]) {
			slope += dLogProb
		}
		dLogit := float32(p.sharpness * slope)
		g.outputBias.data[token] += dLogit
		axpy(dLogit, hidden, g.output.row(token))
		axpy(dLogit, p.model.weights.output.row(token), dHidden)
	}
}
