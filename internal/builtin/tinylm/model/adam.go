package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/callboard/callboard/metricsreduce"
)

const (
	beta1       = 0.9
	beta2       = 0.999
	adamEpsilon = 1e-8
	adamFormat  = "callboard-adam-v1\n"
)

// Adam is the Adam optimiser. With its settings filled in, it is ready for the first step.
type Adam struct {
	LearningRate float64
	MaxGradNorm  float64 // a longer gradient is scaled down to this; 0 for no limit

	steps   uint64
	moments []float32 // all first moments, then all second moments
}

// Step updates params and returns grad's norm before clipping. On an error,
// such as a gradient that is not finite, nothing changes.
func (a *Adam) Step(params, grad []float32) (gradNorm float64, err error) {
	n := len(params)
	gradNorm = metricsreduce.L2Norm(grad)
	switch {
	case len(grad) != n:
		return 0, fmt.Errorf("the gradient has %d elements for %d parameters", len(grad), n)
	case a.steps > 0 && len(a.moments) != 2*n:
		return 0, fmt.Errorf("the optimiser's state is for %d parameters, but the model has %d", len(a.moments)/2, n)
	case math.IsNaN(gradNorm) || math.IsInf(gradNorm, 0):
		return gradNorm, fmt.Errorf("the gradient's norm is %v; check the advantages and log-probs", gradNorm)
	}
	if a.steps == 0 {
		a.moments = make([]float32, 2*n)
	}
	a.steps++

	scale := 1.0
	if a.MaxGradNorm > 0 && gradNorm > a.MaxGradNorm {
		scale = a.MaxGradNorm / gradNorm
	}
	firstBias, secondBias := 1-math.Pow(beta1, float64(a.steps)), 1-math.Pow(beta2, float64(a.steps))
	first, second := a.moments[:n], a.moments[n:]
	for i := range params {
		g := scale * float64(grad[i])
		mean := beta1*float64(first[i]) + (1-beta1)*g
		square := beta2*float64(second[i]) + (1-beta2)*g*g
		first[i], second[i] = float32(mean), float32(square)
		params[i] -= float32(a.LearningRate * (mean / firstBias) / (math.Sqrt(square/secondBias) + adamEpsilon))
	}
	return gradNorm, nil
}

// MarshalBinary saves the state but not the settings: the format's name and
// version, then the step count, the number of moments and the moments, little-endian.
func (a *Adam) MarshalBinary() ([]byte, error) {
	data := binary.LittleEndian.AppendUint64([]byte(adamFormat), a.steps)
	data = binary.LittleEndian.AppendUint64(data, uint64(len(a.moments)))
	return binary.Append(data, binary.LittleEndian, a.moments)
}

// UnmarshalBinary restores a saved state, and keeps the settings.
func (a *Adam) UnmarshalBinary(data []byte) error {
	data, ok := bytes.CutPrefix(data, []byte(adamFormat))
	if !ok {
		return fmt.Errorf("the optimiser's state does not start with %q; it is damaged or from a newer release", adamFormat)
	}
	var head struct{ Steps, Moments uint64 }
	read, err := binary.Decode(data, binary.LittleEndian, &head)
	if data = data[read:]; err != nil || len(data)%8 != 0 || head.Moments != uint64(len(data)/4) {
		return errors.New("the optimiser's state has the wrong length; the file is damaged")
	}
	moments := make([]float32, head.Moments)
	if _, err := binary.Decode(data, binary.LittleEndian, moments); err != nil {
		return err
	}
	a.steps, a.moments = head.Steps, moments
	return nil
}
