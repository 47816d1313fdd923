package tinylm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/builtin/tinylm/model"
)

// kind is an actor's name. It keeps one kind from loading another's weights.
type kind string

const (
	languageKind kind = "tiny-lm"
	rewardKind   kind = "tiny-reward"
	criticKind   kind = "tiny-critic"
)

// network is the config, state and hooks that the three actors share.
type network struct {
	model.Config
	// Weights is the folder of a saved model to start from.
	Weights string
	rateSchedule
	// MaxGradNorm is 0 for no clipping.
	MaxGradNorm float64

	kind  kind
	model *model.Model
	adam  model.Adam
	residence
}

func (n *network) setDefaults(k kind) {
	n.kind, n.LearningRate, n.Schedule, n.MaxGradNorm = k, 0.01, constant, 1
}

// Validate refuses a config that Setup would. It leaves the weights alone, which a run may yet write.
func (n *network) Validate() error {
	if err := errors.Join(n.checkRate(), atLeastZero(setting{"max_grad_norm", n.MaxGradNorm})); err != nil {
		return err
	}
	_, err := model.New(n.Config, 0)
	return err
}

type setting struct {
	key   string
	value float64
}

func atLeastZero(settings ...setting) error {
	for _, s := range settings {
		if s.value < 0 {
			return fmt.Errorf("%s is %v; it must be at least 0", s.key, s.value)
		}
	}
	return nil
}

// Setup reads the first weights, or draws them. Those drawn are the same in all of a run's models.
func (n *network) Setup(ctx context.Context) (err error) {
	build := model.New
	if n.kind == criticKind {
		build = model.NewCritic
	}
	n.adam = model.Adam{MaxGradNorm: n.MaxGradNorm}
	if n.model, err = build(n.Config, actor.SharedRNG(ctx).Uint64()); err != nil || n.Weights == "" {
		return err
	}
	if err := n.startFrom(actor.Locate(ctx, n.Weights)); err != nil {
		if !filepath.IsAbs(n.Weights) && !strings.HasPrefix(n.Weights, "..") {
			err = fmt.Errorf("%w. The path is relative to the pipeline file; in --set, one that starts with ./ is relative to your folder", err)
		}
		return actor.Invalid(fmt.Errorf("config.weights: %w", err))
	}
	return nil
}

// rate runs the model over a response.
func (n *network) rate(prompt string, response []int32) (*model.Rating, error) {
	encoded, err := n.model.Encode(prompt)
	if err != nil {
		return nil, invalidRow(prompt, err)
	}
	rating, err := n.model.Rate(encoded, response)
	if err != nil {
		return nil, invalidRow(prompt, err)
	}
	return rating, nil
}
