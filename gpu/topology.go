//go:build linux && cgo

package gpu

import "github.com/NVIDIA/go-nvml/pkg/nvml"

const nvlinkScore = 100

var pcieScores = map[nvml.GpuTopologyLevel]int{
	nvml.TOPOLOGY_INTERNAL: 60, nvml.TOPOLOGY_SINGLE: 50, nvml.TOPOLOGY_MULTIPLE: 40,
	nvml.TOPOLOGY_HOSTBRIDGE: 30, nvml.TOPOLOGY_NODE: 20, nvml.TOPOLOGY_SYSTEM: 10,
}

func (d *driver) scoreLinks() [][]int {
	hasPCIe := d.has("PCIe topology", "nvmlDeviceGetTopologyCommonAncestor")
	hasNVLink := d.has("NVLink topology", "nvmlDeviceGetNvLinkState", "nvmlDeviceGetNvLinkRemotePciInfo_v2", "nvmlDeviceGetP2PStatus")
	scores, ends := make([][]int, len(d.units)), make([]nvlinks, len(d.units))
	for i, a := range d.units {
		scores[i] = make([]int, len(d.units))
		// MIG devices cannot reach each other's memory.
		if a.instance != wholeBoard {
			continue
		}
		if hasNVLink {
			ends[i] = readNVLinks(a.board)
		}
		for j, b := range d.units[:i] {
			if count := ends[i].towards(ends[j]); count > 0 {
				scores[i][j] = nvlinkScore + count
			} else if hasPCIe && b.instance == wholeBoard {
				if level, status := a.handle.GetTopologyCommonAncestor(b.handle); status == nvml.SUCCESS {
					scores[i][j] = pcieScores[level]
				}
			}
			scores[j][i] = scores[i][j]
		}
	}
	return scores
}

// nvlinks is a board's active links, in all and by their far end.
type nvlinks struct {
	board *board
	all   int
	to    map[pciAddress]int
}

func readNVLinks(b *board) nvlinks {
	links := nvlinks{board: b, to: make(map[pciAddress]int)}
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, status := b.handle.GetNvLinkState(link); status != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		links.all++
		if remote, status := b.handle.GetNvLinkRemotePciInfo(link); status == nvml.SUCCESS {
			links.to[addressOf(remote)]++
		}
	}
	return links
}

func (a nvlinks) towards(b nvlinks) int {
	if a.all == 0 || b.all == 0 {
		return 0
	}
	if direct := a.to[b.board.address]; direct > 0 {
		return direct
	}
	// Links that end at a switch name no GPU, so the driver is asked whether they lead to this one.
	if peer, status := a.board.handle.GetP2PStatus(b.board.handle, nvml.P2P_CAPS_INDEX_NVLINK); status == nvml.SUCCESS && peer == nvml.P2P_STATUS_OK {
		return min(a.all, b.all)
	}
	return 0
}
