package actor

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/callboard/callboard/batching"
)

// checkFinite refuses a weight with a NaN or an infinity, before that can be sampled from or saved.
func checkFinite(w Weight) error {
	var finite bool
	switch w.DType {
	case batching.F64:
		finite = allFinite[uint64](w.Data, 0x7FF<<52)
	case batching.F32:
		finite = allFinite[uint32](w.Data, 0xFF<<23)
	case batching.BF16:
		finite = allFinite[uint16](w.Data, 0xFF<<7)
	case batching.F16:
		finite = allFinite[uint16](w.Data, 0x1F<<10)
	default:
		return nil
	}
	if !finite {
		return fmt.Errorf("the update has left the weight %q not finite; look for a NaN among the rewards, or lower the learning rate", w.Name)
	}
	return nil
}

// allFinite goes by the bits of the exponent. An attention mask, of zeros and minus infinity alone, passes too.
func allFinite[Bits uint16 | uint32 | uint64](data []byte, exponent Bits) bool {
	size := int(unsafe.Sizeof(exponent))
	values := unsafe.Slice((*Bits)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/size)
	minusInfinity := exponent | 1<<(8*size-1)
	for _, bits := range values {
		if bits&exponent == exponent {
			return slices.Contains(values, 0) && !slices.ContainsFunc(values, func(bits Bits) bool { return bits != 0 && bits != minusInfinity })
		}
	}
	return true
}
