package formats

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"github.com/callboard/callboard/internal/builtin/datareader/value"
)

// encoder appends a stored value. It returns nil for text that is not UTF-8.
type encoder func(to []byte, v parquet.Value) []byte

func encoderFor(f *field) encoder {
	switch logical := f.LogicalType.Value.(type) {
	case *format.StringType, *format.EnumType:
		return appendString
	case *format.JsonType:
		return appendJSON
	case *format.IntType:
		if !logical.IsSigned {
			return appendUnsigned
		}
	case *format.DecimalType:
		return decimalEncoder(logical.Scale)
	case *format.Float16Type:
		return appendFloat16
	case *format.UUIDType:
		return appendUUID
	case *format.DateType:
		return appendDate
	case *format.TimeType:
		return timeEncoder(unitOf(logical.Unit), timeOfDay)
	case *format.TimestampType:
		if f.Type.V != format.Int64 { // one of 12 bytes may lie beyond any calendar
			return appendPhysical
		}
		if logical.IsAdjustedToUTC {
			return timeEncoder(unitOf(logical.Unit), time.RFC3339Nano)
		}
		return timeEncoder(unitOf(logical.Unit), localTime)
	}
	// Some writers, DuckDB among them, give only the older annotation.
	annotated := func(as ...deprecated.ConvertedType) bool { return slices.ContainsFunc(as, f.wasAnnotated) }
	switch {
	case annotated(deprecated.UTF8, deprecated.Enum):
		return appendString
	case annotated(deprecated.Json):
		return appendJSON
	case annotated(deprecated.Uint32, deprecated.Uint64):
		return appendUnsigned
	case annotated(deprecated.Decimal):
		return decimalEncoder(f.Scale.V)
	case annotated(deprecated.Date):
		return appendDate
	case annotated(deprecated.TimeMillis):
		return timeEncoder(time.Millisecond, timeOfDay)
	case annotated(deprecated.TimeMicros):
		return timeEncoder(time.Microsecond, timeOfDay)
	case annotated(deprecated.TimestampMillis):
		return timeEncoder(time.Millisecond, time.RFC3339Nano)
	case annotated(deprecated.TimestampMicros):
		return timeEncoder(time.Microsecond, time.RFC3339Nano)
	}
	return appendPhysical
}

const (
	timeOfDay  = "15:04:05.999999999"
	localTime  = "2006-01-02T" + timeOfDay
	daySeconds = 24 * 60 * 60
)

func appendPhysical(to []byte, v parquet.Value) []byte {
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(to, v.Boolean())
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(to, integerOf(v), 10)
	case parquet.Float:
		return appendFloat(to, float64(v.Float()), 32)
	case parquet.Double:
		return appendFloat(to, v.Double(), 64)
	case parquet.Int96: // Spark's timestamps: nanoseconds, then the Julian day
		const unixEpochDay = 2440588
		parts := v.Int96()
		return value.AppendText(to, time.Unix((int64(parts[2])-unixEpochDay)*daySeconds, int64(parts[1])<<32|int64(parts[0])).UTC().Format(localTime))
	}
	return value.AppendBytes(to, v.ByteArray())
}

func integerOf(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

func appendUnsigned(to []byte, v parquet.Value) []byte {
	if v.Kind() == parquet.Int32 {
		return strconv.AppendUint(to, uint64(v.Uint32()), 10)
	}
	return strconv.AppendUint(to, v.Uint64(), 10)
}

// appendFloat writes as Python does, so that a number read as text is the same as from JSON.
func appendFloat(to []byte, x float64, bits int) []byte {
	switch size := math.Abs(x); {
	case math.IsNaN(x):
		return append(to, "NaN"...)
	case math.IsInf(x, 1):
		return append(to, "Infinity"...)
	case math.IsInf(x, -1):
		return append(to, "-Infinity"...)
	case size != 0 && size < 1e-4 || size >= 1e16:
		return strconv.AppendFloat(to, x, 'e', -1, bits)
	case x == math.Trunc(x):
		return strconv.AppendFloat(to, x, 'f', 1, bits)
	}
	return strconv.AppendFloat(to, x, 'f', -1, bits)
}

func appendFloat16(to []byte, v parquet.Value) []byte {
	return appendFloat(to, float64(float16.Frombits(binary.LittleEndian.Uint16(bytesOf(v))).Float32()), 32)
}

// bytesOf is safe on a value that a damaged schema gives the wrong annotation.
func bytesOf(v parquet.Value) []byte {
	if v.Kind() == parquet.ByteArray || v.Kind() == parquet.FixedLenByteArray {
		return v.ByteArray()
	}
	return v.Bytes()
}

func appendString(to []byte, v parquet.Value) []byte {
	if !utf8.Valid(bytesOf(v)) {
		return nil
	}
	return value.AppendText(to, string(bytesOf(v)))
}

func appendJSON(to []byte, v parquet.Value) []byte {
	if text := bytes.TrimSpace(bytesOf(v)); utf8.Valid(text) && value.Valid(text) {
		return append(to, text...)
	}
	return appendString(to, v)
}

func appendUUID(to []byte, v parquet.Value) []byte {
	id := [16]byte(bytesOf(v))
	return fmt.Appendf(to, `"%x-%x-%x-%x-%x"`, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func decimalEncoder(scale int32) encoder {
	const maxScale = 1000 // far past any writer's, and it keeps a damaged one cheap
	digits := min(max(scale, 0), maxScale)
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(digits)), nil)
	return func(to []byte, v parquet.Value) []byte {
		unscaled := new(big.Int)
		if v.Kind() == parquet.Int32 || v.Kind() == parquet.Int64 {
			unscaled.SetInt64(integerOf(v))
		} else if stored := bytesOf(v); unscaled.SetBytes(stored).Bit(max(8*len(stored)-1, 0)) == 1 {
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
		}
		return append(to, new(big.Rat).SetFrac(unscaled, divisor).FloatString(int(digits))...)
	}
}

func appendDate(to []byte, v parquet.Value) []byte {
	return value.AppendText(to, time.Unix(integerOf(v)*daySeconds, 0).UTC().Format(time.DateOnly))
}

func unitOf(unit format.TimeUnit) time.Duration {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return time.Millisecond
	case *format.MicroSeconds:
		return time.Microsecond
	}
	return time.Nanosecond
}

func timeEncoder(unit time.Duration, layout string) encoder {
	perSecond := int64(time.Second / unit)
	return func(to []byte, v parquet.Value) []byte {
		n := integerOf(v)
		return value.AppendText(to, time.Unix(n/perSecond, n%perSecond*int64(unit)).UTC().Format(layout))
	}
}
