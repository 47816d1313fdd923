package codegen

import (
	"go/types"
	"reflect"
	"strings"
)

func isNamed(t types.Type, path, name string) bool {
	named, ok := types.Unalias(t).(*types.Named)
	return ok && named.Obj().Name() == name && named.Obj().Pkg() != nil && named.Obj().Pkg().Path() == path
}

func isInvalid(t types.Type) bool {
	return t.Underlying() == types.Typ[types.Invalid] || strings.Contains(t.String(), types.Typ[types.Invalid].Name())
}

func structOf(t types.Type) *types.Struct {
	s, _ := t.Underlying().(*types.Struct)
	return s
}

func marshalsItself(t types.Type) bool {
	methods := types.NewMethodSet(types.NewPointer(t))
	return methods.Lookup(nil, "MarshalJSON") != nil || methods.Lookup(nil, "MarshalText") != nil
}

type structField struct {
	object *types.Var
	tag    string
	// selector leads from the outermost struct to the field.
	selector string
}

// fieldsOf lists the fields that could be columns, those of embedded structs included.
func fieldsOf(t types.Type) []structField {
	s := structOf(t)
	if s == nil || tensorElement(t) != nil || marshalsItself(t) {
		return nil
	}
	var fields []structField
	for i := range s.NumFields() {
		switch f := s.Field(i); {
		case reflect.StructTag(s.Tag(i)).Get("callboard") == "-":
		case f.Embedded() && structOf(f.Type()) != nil && tensorElement(f.Type()) == nil:
			for _, inner := range fieldsOf(f.Type()) {
				inner.selector = f.Name() + "." + inner.selector
				fields = append(fields, inner)
			}
		case f.Exported():
			fields = append(fields, structField{object: f, tag: s.Tag(i), selector: f.Name()})
		}
	}
	return fields
}

// checkJSON reports at v if values of type t would not survive a trip as JSON.
func (r *reader) checkJSON(v *types.Var, t types.Type) {
	switch part := unfitForJSON(t, make(map[types.Type]bool)); {
	case part == nil:
	case isInvalid(part):
		r.reportInvalid(v)
	case structOf(part) != nil:
		r.errorf(v.Pos(), "%s has no exported fields, so nothing of it would arrive; export them", r.show(part))
	default:
		r.errorf(v.Pos(), "%s cannot travel as JSON; use numbers, strings, slices, maps and structs, or mark the method %signore", r.show(part), directivePrefix)
	}
}

// unfitForJSON returns the first part of t that JSON cannot carry, or nil.
func unfitForJSON(t types.Type, seen map[types.Type]bool) types.Type {
	if seen[t] || marshalsItself(t) {
		return nil
	}
	seen[t] = true
	switch u := t.Underlying().(type) {
	case *types.Basic:
		if u.Info()&(types.IsBoolean|types.IsOrdered) != 0 {
			return nil
		}
	case *types.Interface:
		if u.Empty() {
			return nil
		}
	case *types.Map:
		if key, ok := u.Key().Underlying().(*types.Basic); ok && key.Info()&(types.IsString|types.IsInteger) != 0 || marshalsItself(u.Key()) {
			return unfitForJSON(u.Elem(), seen)
		}
	case *types.Pointer, *types.Slice, *types.Array:
		return unfitForJSON(u.(interface{ Elem() types.Type }).Elem(), seen)
	case *types.Struct:
		carried := u.NumFields() == 0
		for i := range u.NumFields() {
			if f := u.Field(i); (f.Exported() || f.Embedded()) && reflect.StructTag(u.Tag(i)).Get("json") != "-" {
				if part := unfitForJSON(f.Type(), seen); part != nil && (!f.Embedded() || structOf(part) == nil) {
					return part
				}
				carried = true
			}
		}
		if carried {
			return nil
		}
	}
	return t
}
