package worker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/callboard/callboard/internal/wire/rpc"
)

// gpus is the node's GPUs, as the cluster and the actors see them.
type gpus struct{ simulated int }

func openGPUs(config Config) *gpus { return &gpus{simulated: config.SimulateGPUs} }

// report returns the GPUs and the scores of their links, row by row.
func (g *gpus) report() (devices []*rpc.GPU, links []int32) {
	for i := range g.simulated {
		devices = append(devices, &rpc.GPU{Uuid: fmt.Sprintf("SIMULATED-%d", i), Model: "simulated GPU", Memory: 80 << 30, Simulated: true})
	}
	return devices, nil
}

// env returns the variables that show a process just these GPUs.
func (g *gpus) env(indices []int32) []string {
	var visible []string
	for _, index := range indices {
		visible = append(visible, strconv.Itoa(int(index)))
	}
	return []string{"CUDA_VISIBLE_DEVICES=" + strings.Join(visible, ",")}
}

func (g *gpus) close() {}
