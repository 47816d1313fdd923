package codegen

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/batching"
	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

type direction int

const (
	input direction = iota
	output
)

// batchType is *batching.Batch or a struct of columns.
type batchType struct {
	typ    types.Type
	form   spec.Form
	fields []columnField
	// parent selects the field that holds each row's parent, if there is one.
	parent string
}

type columnField struct {
	spec.Column
	structField
	// accessor completes the names of batching's As and From functions. A batching.Column has none.
	accessor string
	// element is those functions' type argument, if they have one.
	element types.Type
}

func (b *batchType) columns() []spec.Column {
	var columns []spec.Column
	for _, f := range b.fields {
		columns = append(columns, f.Column)
	}
	return columns
}

// readBatch returns nil if v is a plain value.
func (r *reader) readBatch(v *types.Var, way direction, plain bool) *batchType {
	t := v.Type()
	pointer, isPointer := types.Unalias(t).(*types.Pointer)
	switch {
	case isPointer && isNamed(pointer.Elem(), batchingPath, "Batch"):
		return &batchType{typ: t, form: spec.AnyColumns}
	case isNamed(t, batchingPath, "Batch"):
		r.errorf(v.Pos(), "a batch is passed by pointer; write *batching.Batch")
	case plain:
		r.checkJSON(v, t)
	case isPointer && allColumns(fieldsOf(pointer.Elem())):
		r.errorf(v.Pos(), "a struct of columns is passed by value; write %s, or %s", r.show(pointer.Elem()), valuesHint)
	case structOf(t) != nil && structOf(t).NumFields() == 0 && way == input:
		return &batchType{typ: t, form: spec.Columns}
	case slices.ContainsFunc(fieldsOf(t), isColumn):
		return r.readColumns(t, way)
	default:
		r.checkJSON(v, t)
	}
	return nil
}

func isColumn(f structField) bool {
	_, ok := columnOf(f)
	return ok
}

func allColumns(fields []structField) bool {
	return len(fields) > 0 && !slices.ContainsFunc(fields, func(f structField) bool { return !isColumn(f) })
}

func (r *reader) readColumns(t types.Type, way direction) *batchType {
	b := &batchType{typ: t, form: spec.Columns}
	for _, f := range fieldsOf(t) {
		column, ok := columnOf(f)
		name, options, _ := strings.Cut(reflect.StructTag(f.tag).Get("callboard"), ",")
		column.Name = cmp.Or(name, settings.SnakeCase(f.object.Name()))
		option := column.takeOptions(options)
		at, subject := f.object.Pos(), r.show(t)+"."+f.selector
		switch {
		case isInvalid(f.object.Type()):
			r.reportInvalid(f.object)
		case !ok:
			r.errorf(at, "%s is a single %s among columns; make it a slice with a value for each row, move it to the args, or %s", subject, r.show(f.object.Type()), valuesHint)
		case option == "parent":
			r.readParent(b, f, way)
		case option != "":
			r.errorf(at, "unknown tag option %q; %s", option, suggest.Hint(option, []string{"optional", "parent", "holds=", "needed_by=", "unless="}))
		case name == "optional" && options == "":
			r.errorf(at, "this tag names the column \"optional\"; to make it optional, write `callboard:\",optional\"`")
		case column.Optional && way == output:
			r.errorf(at, "%s is an output, and only inputs can be optional; remove the option, or return another struct", subject)
		case slices.ContainsFunc(b.fields, func(other columnField) bool { return other.Name == column.Name }):
			r.errorf(at, "%s is a second column named %q; rename it with `callboard:\"NAME\"`", subject, column.Name)
		default:
			if column.Kind == batching.JSON {
				r.checkJSON(f.object, column.element)
			}
			b.fields = append(b.fields, column)
		}
	}
	return b
}

// takeOptions applies those of a tag's options that describe a column, and returns any other.
func (c *columnField) takeOptions(options string) (other string) {
	for option := range strings.SplitSeq(options, ",") {
		switch key, value, _ := strings.Cut(option, "="); {
		case option == "optional":
			c.Optional = true
		case key == "needed_by" && value != "":
			c.Optional, c.NeededBy = true, value
		case key == "unless" && value != "":
			c.Optional, c.Unless = true, value
		case key == "holds" && value != "":
			c.Holds = value
		default:
			other = cmp.Or(other, option)
		}
	}
	return other
}

func (r *reader) readParent(b *batchType, f structField, way direction) {
	switch at := f.object.Pos(); {
	case way == input:
		r.errorf(at, "%s is an input, and only results have a parent field; remove it, or take another struct", r.show(b.typ))
	case canonical(f.object.Type()) != "[]int":
		r.errorf(at, "the parent field holds positions in the input; declare %s as []int", f.selector)
	case b.parent != "":
		r.errorf(at, "%s is a second parent field; keep one", f.selector)
	default:
		b.parent = f.selector
	}
}

// columnOf returns the column that a field holds, all but its name.
func columnOf(f structField) (columnField, bool) {
	column := func(kind batching.Kind, accessor string, element types.Type) (columnField, bool) {
		c := columnField{structField: f, accessor: accessor, element: element}
		c.Kind, c.AnyShape = kind, strings.HasPrefix(accessor, "Tensor")
		if kind == batching.Dense || kind == batching.Ragged {
			c.DType = dtypeOf(element)
		}
		return c, true
	}
	t := f.object.Type()
	if isNamed(t, batchingPath, "Column") {
		return column("", "", nil)
	}
	if element := tensorElement(t); element != nil {
		return column(batching.Dense, "Tensor", element)
	}
	slice, ok := t.Underlying().(*types.Slice)
	if !ok || marshalsItself(t) {
		return columnField{}, false
	}
	row := types.Unalias(slice.Elem())
	list, isList := row.(*types.Slice)
	switch {
	case dtypeOf(row) != "":
		return column(batching.Dense, "Scalars", row)
	case canonical(row) == "string":
		return column(batching.String, "Strings", nil)
	case isList && dtypeOf(list.Elem()) == batching.U8:
		return column(batching.Bytes, "Bytes", nil)
	case isList && dtypeOf(list.Elem()) != "":
		return column(batching.Ragged, "Ragged", list.Elem())
	case tensorElement(row) != nil:
		return column(batching.Ragged, "Tensors", tensorElement(row))
	}
	return column(batching.JSON, "JSON", slice.Elem())
}

var dtypes = map[string]batching.DType{
	"bool": batching.Bool, "uint8": batching.U8, "byte": batching.U8, "int8": batching.I8, "int16": batching.I16,
	"int32": batching.I32, "rune": batching.I32, "int64": batching.I64, "int": batching.I64, "uint64": batching.U64,
	"batching.Float16": batching.F16, "batching.BFloat16": batching.BF16, "float32": batching.F32, "float64": batching.F64,
}

func dtypeOf(t types.Type) batching.DType { return dtypes[canonical(types.Unalias(t))] }

func tensorElement(t types.Type) types.Type {
	if !isNamed(t, batchingPath, "Tensor") {
		return nil
	}
	return types.Unalias(t).(*types.Named).TypeArgs().At(0)
}
