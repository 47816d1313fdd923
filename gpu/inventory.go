//go:build linux && cgo

package gpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// wholeBoard is NVML's instance id for what concerns no single MIG device.
const wholeBoard = math.MaxUint32

// board is a physical GPU.
type board struct {
	handle  nvml.Device
	uuid    string
	address pciAddress
	ordinal int
}

// unit is what a process can be given: a board, or one of its MIG devices.
type unit struct {
	Device
	handle   nvml.Device
	board    *board
	instance uint32
}

type pciAddress uint64

func addressOf(info nvml.PciInfo) pciAddress {
	return pciAddress(info.Domain)<<32 | pciAddress(info.Bus)<<16 | pciAddress(info.Device)
}

func (d *driver) findUnits() (units []unit, _ error) {
	boards, err := d.findBoards()
	if err != nil {
		return nil, err
	}
	hasMIG := d.has("MIG devices", "nvmlDeviceGetMigMode", "nvmlDeviceGetMaxMigDeviceCount", "nvmlDeviceGetMigDeviceHandleByIndex", "nvmlDeviceGetGpuInstanceId")
	for _, b := range boards {
		found := []unit{{handle: b.handle, board: b, instance: wholeBoard}}
		if hasMIG && inMIGMode(b) {
			if d.byUUID, found = true, migUnits(b); len(found) == 0 {
				d.note("%s is in MIG mode, but has no MIG devices", b.uuid)
			}
		}
		for _, u := range found {
			if status := u.describe(); status == nvml.SUCCESS {
				units = append(units, u)
			} else {
				d.note("%s is left out: %v", cmp.Or(u.UUID, b.uuid), status)
			}
		}
	}
	return units, nil
}

// findBoards numbers them as CUDA does under CUDA_DEVICE_ORDER=PCI_BUS_ID. NVML's own order may differ.
func (d *driver) findBoards() (boards []*board, _ error) {
	count, status := nvml.DeviceGetCount()
	if status != nvml.SUCCESS {
		return nil, fmt.Errorf("the NVIDIA driver cannot count its GPUs: %s", status.Error())
	}
	for index := range count {
		switch b, status := readBoard(index); status {
		case nvml.SUCCESS:
			boards = append(boards, b)
		case nvml.ERROR_NO_PERMISSION: // hidden from CUDA too
		default:
			d.note("NVML's GPU %d is left out: %v", index, status)
			d.byUUID = true
		}
	}
	slices.SortStableFunc(boards, func(a, b *board) int { return cmp.Compare(a.address, b.address) })
	for ordinal, b := range boards {
		b.ordinal = ordinal
	}
	return boards, nil
}

func readBoard(index int) (*board, nvml.Return) {
	handle, status := nvml.DeviceGetHandleByIndex(index)
	if status != nvml.SUCCESS {
		return nil, status
	}
	info, status := handle.GetPciInfo()
	if status != nvml.SUCCESS && status != nvml.ERROR_NOT_SUPPORTED {
		return nil, status
	}
	uuid, status := handle.GetUUID()
	return &board{handle: handle, uuid: uuid, address: addressOf(info)}, status
}

func inMIGMode(b *board) bool {
	mode, _, status := b.handle.GetMigMode()
	return status == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE
}

func migUnits(b *board) (units []unit) {
	slots, _ := b.handle.GetMaxMigDeviceCount()
	for slot := range slots {
		if handle, status := b.handle.GetMigDeviceHandleByIndex(slot); status == nvml.SUCCESS {
			instance, _ := handle.GetGpuInstanceId()
			units = append(units, unit{handle: handle, board: b, instance: uint32(instance)})
		}
	}
	return units
}

func (u *unit) describe() (status nvml.Return) {
	if u.UUID, status = u.handle.GetUUID(); status != nvml.SUCCESS {
		return status
	}
	if u.Model, status = u.handle.GetName(); status != nvml.SUCCESS {
		return status
	}
	memory, status := u.handle.GetMemoryInfo()
	if u.Memory = int64(memory.Total); status == nvml.ERROR_NOT_SUPPORTED {
		return nvml.SUCCESS // it shares the host's memory
	}
	return status
}

// keepVisible applies CUDA_VISIBLE_DEVICES, which NVML ignores. As in CUDA, the list ends at its first bad entry.
func (d *driver) keepVisible(selection string) {
	visible := make(map[string]bool)
	for entry := range strings.SplitSeq(selection, ",") {
		entry = strings.TrimSpace(entry)
		named := unitsNamed(d.units, entry)
		if len(named) == 0 {
			if entry != "" && entry != "-1" {
				d.note("%s is read only up to %q, which names no single GPU", visibleEnv, entry)
			}
			break
		}
		for _, u := range named {
			visible[u.UUID] = true
		}
	}
	d.units = slices.DeleteFunc(d.units, func(u unit) bool { return !visible[u.UUID] })
}

// unitsNamed takes a board's number, or the start of just one board's or MIG device's UUID.
func unitsNamed(units []unit, entry string) (named []unit) {
	ordinal, err := strconv.Atoi(entry)
	uuids := make(map[string]bool)
	for _, u := range units {
		switch {
		case err == nil && u.board.ordinal == ordinal, strings.HasPrefix(entry, "GPU-") && strings.HasPrefix(u.board.uuid, entry):
			named, uuids[u.board.uuid] = append(named, u), true
		case strings.HasPrefix(entry, "MIG-") && strings.HasPrefix(u.UUID, entry):
			named, uuids[u.UUID] = append(named, u), true
		}
	}
	if len(uuids) > 1 {
		return nil
	}
	return named
}
