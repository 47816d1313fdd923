package codegen

import (
	"cmp"
	"go/types"
	"reflect"
	"slices"
	"strings"

	"github.com/callboard/callboard/actor/spec"
	"github.com/callboard/callboard/internal/base/settings"
	"github.com/callboard/callboard/internal/base/suggest"
)

const valuesHint = "mark the method " + directivePrefix + "method values to pass plain values"

type method struct {
	spec.Method
	fn *types.Func

	// A method takes either in, perhaps with args, or values.
	in     *batchType
	args   types.Type
	values []*types.Var

	// result is nil if only an error is returned, and out is set if result is a batch.
	result types.Type
	out    *batchType
}

func (r *reader) readMethod(fn *types.Func, d *directive) *method {
	m := &method{fn: fn, Method: spec.Method{Name: settings.SnakeCase(fn.Name()), Scope: spec.Scope(d.options["scope"]), Mutates: d.has("mutates")}}
	m.InputsFrom, m.Compares, m.Drops = d.options["inputs_from"], d.has("compares"), d.has("drops")
	m.Agent, m.Overlaps = d.has("agent"), d.has("agent") || d.has("overlaps")
	before := len(r.mistakes)
	r.readParams(m, d.has("values"))
	r.readResults(m, d.has("values"))
	if len(r.mistakes) > before {
		return m
	}
	scopes := []string{string(spec.RowScope), string(spec.GroupScope), string(spec.BatchScope)}
	switch {
	case m.Scope != "" && !slices.Contains(scopes, string(m.Scope)):
		r.errorf(d.pos, "unknown scope %q; %s", m.Scope, suggest.Hint(string(m.Scope), scopes))
	case m.Scope != "" && m.in == nil:
		r.errorf(d.pos, "%s takes no batch, so it has no scope; remove scope=", fn.Name())
	case m.Expands && m.in == nil:
		r.errorf(fn.Pos(), "%s takes no batch, so its rows have no parents; take one, or remove the parent field", fn.Name())
	case m.Drops && (m.in == nil || m.Mutates || m.Expands):
		r.errorf(d.pos, "%s cannot drop rows, which only a method does that takes a batch, and neither mutates nor expands; remove drops", fn.Name())
	case m.Overlaps && m.Mutates:
		r.errorf(d.pos, "%s mutates, so it runs alone; remove mutates, or else agent and overlaps", fn.Name())
	case m.InputsFrom != "" && m.Takes != spec.AnyColumns:
		r.errorf(d.pos, "%s declares its columns, so no arg can name them; take a *batching.Batch, or remove inputs_from=", fn.Name())
	case m.InputsFrom != "" && m.args == nil:
		r.errorf(d.pos, "%s takes no args; add a struct of them with the key %s", fn.Name(), m.InputsFrom)
	case m.InputsFrom != "" && !slices.Contains(keysOf(m.args), m.InputsFrom):
		r.errorf(d.pos, "%s has no arg %q; %s", fn.Name(), m.InputsFrom, suggest.Hint(m.InputsFrom, keysOf(m.args)))
	}
	return m
}

// keysOf returns the keys of a struct of settings.
func keysOf(t types.Type) (keys []string) {
	for _, f := range fieldsOf(t) {
		key, _, _ := strings.Cut(reflect.StructTag(f.tag).Get("json"), ",")
		keys = append(keys, cmp.Or(key, settings.SnakeCase(f.object.Name())))
	}
	return keys
}

func (r *reader) readParams(m *method, plain bool) {
	name := m.fn.Name()
	if m.fn.Signature().Variadic() {
		r.errorf(m.fn.Pos(), "%s is variadic; take a slice instead", name)
		return
	}
	for i, param := range slices.Collect(m.fn.Signature().Params().Variables())[1:] {
		if m.in != nil {
			r.readArgs(m, param)
			continue
		}
		switch batch := r.readBatch(param, input, plain); {
		case batch == nil:
			m.values = append(m.values, param)
		case i > 0:
			r.errorf(param.Pos(), "%s is a batch, which must come straight after the context; move it, or %s", r.show(param.Type()), valuesHint)
		default:
			m.in, m.Takes, m.Inputs = batch, batch.form, batch.columns()
		}
	}
}

func (r *reader) readArgs(m *method, param *types.Var) {
	switch {
	case isInvalid(param.Type()):
		r.reportInvalid(param)
	case m.args != nil || structOf(param.Type()) == nil:
		r.errorf(param.Pos(), "only one struct of the stage's args may follow the batch; make this %s a field of it", r.show(param.Type()))
	default:
		m.args = param.Type()
		r.checkSettingHooks(m.args)
	}
}

func (r *reader) readResults(m *method, plain bool) {
	results := m.fn.Signature().Results()
	n := results.Len()
	if n < 1 || n > 2 || canonical(results.At(n-1).Type()) != "error" {
		r.errorf(m.fn.Pos(), "%s must return error or (RESULT, error); change that, or mark it %signore", m.fn.Name(), directivePrefix)
		return
	}
	if n == 1 {
		return
	}
	m.result = results.At(0).Type()
	if m.out = r.readBatch(results.At(0), output, plain); m.out != nil {
		m.Returns, m.Outputs, m.Expands = m.out.form, m.out.columns(), m.out.parent != ""
	}
}
