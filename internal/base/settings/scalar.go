package settings

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"reflect"
	"strconv"
	"time"
)

var durationType = reflect.TypeFor[time.Duration]()

func decodeScalar(value any, into reflect.Value, key string) error {
	switch {
	case into.Type() == durationType:
		text, _ := value.(string)
		if value == json.Number("0") {
			text = "0"
		}
		d, err := time.ParseDuration(text)
		if err != nil {
			return mismatch(value, key, "a duration", "give a unit, as in 30s, 5m or 1h30m")
		}
		into.SetInt(int64(d))
	case into.Kind() == reflect.Bool:
		b, err := ParseBool(fmt.Sprint(value))
		if err != nil {
			return mismatch(value, key, "true or false", "")
		}
		into.SetBool(b)
	case into.Kind() == reflect.String:
		text, ok := value.(string)
		if !ok {
			return notText(value, key)
		}
		into.SetString(text)
	case into.CanInt() || into.CanUint():
		return decodeInteger(value, into, key)
	case into.CanFloat():
		number, ok := value.(json.Number)
		if !ok {
			return notNumber(value, key, "a number")
		}
		f, err := strconv.ParseFloat(number.String(), into.Type().Bits())
		if err != nil {
			return errorAt(key, "is too large for a %s: %s", into.Kind(), describe(value))
		}
		into.SetFloat(f)
	default:
		return errorAt(key, "cannot be set: its Go type is %s", into.Type())
	}
	return nil
}

func decodeInteger(value any, into reflect.Value, key string) error {
	number, _ := value.(json.Number)
	n, ok := WholeNumber(number.String())
	switch {
	case !ok:
		return notNumber(value, key, "a whole number")
	case into.CanInt() && n.IsInt64() && !into.OverflowInt(n.Int64()):
		into.SetInt(n.Int64())
	case into.CanUint() && n.IsUint64() && !into.OverflowUint(n.Uint64()):
		into.SetUint(n.Uint64())
	case into.CanUint():
		return errorAt(key, "must be from 0 to %d, not %s", uint64(math.MaxUint64)>>(64-into.Type().Bits()), describe(value))
	default:
		most := int64(math.MaxInt64) >> (64 - into.Type().Bits())
		return errorAt(key, "must be from %d to %d, not %s", -most-1, most, describe(value))
	}
	return nil
}

// WholeNumber reads an integer exactly, also one written as 1e6 or 64.0.
func WholeNumber(text string) (*big.Int, bool) {
	// The float's range keeps a huge exponent away from the exact arithmetic.
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || f != math.Trunc(f) {
		return nil, false
	}
	exact, ok := new(big.Rat).SetString(text)
	if !ok || !exact.IsInt() {
		return nil, false
	}
	return exact.Num(), true
}

func notText(value any, key string) error {
	switch value.(type) {
	case json.Number, bool:
		return mismatch(value, key, "text", fmt.Sprintf(`quote it: "%v"`, value))
	}
	return mismatch(value, key, "text", "")
}

func notNumber(value any, key, want string) error {
	if text, ok := value.(string); ok && json.Unmarshal([]byte(text), new(float64)) == nil {
		return mismatch(value, key, want, "remove the quotes")
	}
	return mismatch(value, key, want, "")
}

func mismatch(value any, key, want, fix string) error {
	if value == nil {
		return errorAt(key, "has no value; give %s or remove the key", want)
	}
	if fix != "" {
		fix = "; " + fix
	}
	return errorAt(key, "must be %s, not %s%s", want, describe(value), fix)
}

func describe(value any) string {
	switch v := value.(type) {
	case map[string]any:
		return "a mapping"
	case []any:
		return "a list"
	case string:
		return fmt.Sprintf("%.60q", v)
	default:
		return fmt.Sprintf("%.60s", fmt.Sprint(v))
	}
}
