//go:build linux && cgo

package gpu

import (
	"context"
	"fmt"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	faultEvents = nvml.EventTypeXidCriticalError | nvml.EventTypeDoubleBitEccError
	// eventWaitMs bounds how long Close waits for the watcher of events.
	eventWaitMs  = 100
	fallenOffBus = 79
)

// programXIDs come from a program's own faults, and leave the GPU fit for use.
var programXIDs = []uint64{13, 31, 43, 45, 68, 109}

// subscribe returns nil if the driver has no events.
func (d *driver) subscribe() nvml.EventSet {
	if !d.has("XID or ECC events", "nvmlEventSetCreate", "nvmlEventSetWait_v2", "nvmlEventSetFree", "nvmlDeviceGetSupportedEventTypes", "nvmlDeviceRegisterEvents") {
		return nil
	}
	events, status := nvml.EventSetCreate()
	if status != nvml.SUCCESS {
		d.note("the driver gives no XID or ECC events: %v", status)
		return nil
	}
	for i, u := range d.units {
		if i > 0 && d.units[i-1].board == u.board {
			continue
		}
		supported, status := u.board.handle.GetSupportedEventTypes()
		if status == nvml.SUCCESS {
			status = u.board.handle.RegisterEvents(supported&faultEvents, events)
		}
		if status != nvml.SUCCESS || supported&nvml.EventTypeXidCriticalError == 0 {
			d.note("the driver gives no XID events for %s", u.board.uuid)
		}
	}
	return events
}

func (d *driver) followEvents(ctx context.Context, events nvml.EventSet) {
	defer func() { _ = events.Free() }()
	for ctx.Err() == nil {
		switch event, status := events.Wait(eventWaitMs); {
		case status == nvml.ERROR_TIMEOUT:
		case status != nvml.SUCCESS:
			pause(ctx) // a lost GPU shows in its readings
		case event.EventType == nvml.EventTypeDoubleBitEccError:
			d.condemn(event.Device, wholeBoard, "an uncorrectable ECC error", false)
		case event.EventType == nvml.EventTypeXidCriticalError && !slices.Contains(programXIDs, event.EventData):
			d.condemn(event.Device, event.GpuInstanceId, fmt.Sprint("XID ", event.EventData), event.EventData == fallenOffBus)
		}
	}
}

// checkMemoryErrors finds the faults from before the subscription. A reset of the GPU clears their count.
func (d *driver) checkMemoryErrors() {
	if !d.has("ECC counts", "nvmlDeviceGetTotalEccErrors") {
		return
	}
	for _, u := range d.units {
		count, status := u.board.handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
		if status == nvml.SUCCESS && count > 0 {
			d.condemn(u.board.handle, wholeBoard, fmt.Sprintf("uncorrectable ECC errors since its last reset: %d", count), false)
		}
	}
}

// condemn marks a board's devices, or those of one MIG instance, and keeps the first reason.
func (d *driver) condemn(board nvml.Device, instance uint32, reason string, gone bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.byUUID = d.byUUID || gone
	for i, u := range d.units {
		affected := instance == wholeBoard || u.instance == wholeBoard || u.instance == instance
		if u.board.handle == board && affected && d.devices[i].Unhealthy == "" {
			d.devices[i].Unhealthy = reason
		}
	}
}
