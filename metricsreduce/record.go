package metricsreduce

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
)

const maxNesting = 32

// Record flattens nested into means of weight 1. Element i of a slice or array
// becomes name_i, and key k of a map becomes name_k, at any depth; nil is
// skipped. The leaves must be numbers or bools, or nothing is recorded.
//
// It is an error if two paths give one name, as {"a": [1]} and {"a_0": 1} do,
// also in separate calls. The set keeps any error as a misuse.
func (s *Set) Record(name string, nested any) error {
	var found leaves
	err := found.collect(name, name, reflect.ValueOf(nested), 0)

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		return s.fail(err)
	}
	for _, l := range found {
		err = cmp.Or(err, s.recordLeaf(l))
	}
	return s.fail(err)
}

func (s *Set) recordLeaf(l leaf) error {
	m, err := s.declare(l.name, reduceMean)
	if err != nil {
		return err
	}
	if m.origin != "" && m.origin != l.path {
		return fmt.Errorf("metrics %s and %s both flatten to %q; rename one", m.origin, l.path, l.name)
	}
	m.origin = l.path
	m.add(l.value, 1)
	return nil
}

type leaf struct {
	name, path string // a_b_0 and a["b"][0]
	value      float64
}

type leaves []leaf

func (found *leaves) collect(name, path string, v reflect.Value, depth int) error {
	if depth > maxNesting {
		return fmt.Errorf("metric %.64q is nested beyond the limit of %d levels; does it contain itself?", path, maxNesting)
	}
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Invalid:
	case kind == reflect.Pointer:
		return found.collect(name, path, v.Elem(), depth+1)
	case kind == reflect.Slice || kind == reflect.Array:
		for i := range v.Len() {
			index := strconv.Itoa(i)
			if err := found.collect(name+"_"+index, path+"["+index+"]", v.Index(i), depth+1); err != nil {
				return err
			}
		}
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(a.String(), b.String()) })
		for _, key := range keys {
			inner := fmt.Sprintf("%s[%q]", path, key.String())
			if err := found.collect(name+"_"+key.String(), inner, v.MapIndex(key), depth+1); err != nil {
				return err
			}
		}
	default:
		value, ok := scalar(v)
		if !ok {
			return fmt.Errorf("metric %s is a %s; want a number, a bool, or a slice or string-keyed map of them", path, v.Type())
		}
		if len(*found) == maxNames {
			return fmt.Errorf("metric %s: %w", path, errTooManyNames)
		}
		*found = append(*found, leaf{name, path, value})
	}
	return nil
}

func scalar(v reflect.Value) (float64, bool) {
	switch {
	case v.CanFloat():
		return v.Float(), true
	case v.CanInt():
		return float64(v.Int()), true
	case v.CanUint():
		return float64(v.Uint()), true
	case v.Kind() == reflect.Bool:
		if v.Bool() {
			return 1, true
		}
		return 0, true
	case v.Type() == reflect.TypeFor[json.Number]():
		value, err := json.Number(v.String()).Float64()
		return value, err == nil
	}
	return 0, false
}
