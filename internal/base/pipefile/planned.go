package pipefile

import (
	"encoding/json"
	"time"

	"github.com/callboard/callboard/actor/spec"
)

// PlannedModel is a [Model] and the description of its actor. Plans hold its JSON form, and so does a driver's request to spawn one.
type PlannedModel struct {
	Name            string            `json:"name"`
	Kind            string            `json:"kind"`
	Path            string            `json:"path,omitempty"`
	Actor           spec.Actor        `json:"actor"`
	Config          json.RawMessage   `json:"config,omitempty"`
	Env             map[string]string `json:"env,omitempty"`
	Python          string            `json:"python,omitempty"`
	Replicas        int               `json:"replicas"`
	Ranks           int               `json:"ranks"`
	Collective      bool              `json:"collective,omitempty"`
	Trains          bool              `json:"trains,omitempty"`
	WeightsFrom     string            `json:"weights_from,omitempty"`
	OwnChannel      bool              `json:"own_channel,omitempty"`
	Resources       Resources         `json:"resources"`
	On              map[string]string `json:"on,omitempty"`
	Colocate        string            `json:"colocate,omitempty"`
	Spread          bool              `json:"spread,omitempty"`
	SeeGroupDevices bool              `json:"see_group_devices,omitempty"`
	StartTimeout    time.Duration     `json:"start_timeout"`
	// BaseModel is the digest of the model folder that its config names, when the run was planned.
	BaseModel string `json:"base_model,omitempty"`
}
