package codegen

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

func capitalize(name string) string {
	first, size := utf8.DecodeRuneInString(name)
	return string(unicode.ToUpper(first)) + name[size:]
}

func (a *actorType) clientName() string { return a.object.Name() + "Client" }

func (a *actorType) spawnName() string {
	if a.object.Exported() {
		return "Spawn" + a.object.Name()
	}
	return "spawn" + capitalize(a.object.Name())
}

func (r *reader) checkClientNames(a *actorType) {
	const fix = "rename it, or run actorgen with -client=false"
	for _, name := range []string{a.clientName(), a.spawnName()} {
		if theirs := r.pkg.Types.Scope().Lookup(name); theirs != nil {
			r.errorf(theirs.Pos(), "the client of %s needs the name %s; %s", a.object.Name(), name, fix)
		}
	}
	needed := []string{"Group", "Replica"}
	for _, m := range a.methods {
		if m.in != nil {
			needed = append(needed, m.fn.Name()+"From")
		}
	}
	for _, m := range a.methods {
		if slices.Contains(needed, m.fn.Name()) {
			r.errorf(m.fn.Pos(), "%s has its own %s; %s", a.clientName(), m.fn.Name(), fix)
		}
	}
}

func (e *emitter) client(a *actorType) {
	actor, client := a.object.Name(), a.clientName()
	e.line("\n// %s calls the replicas of a spawned [%s].", client, actor)
	e.line("type %s struct{ *$cluster.Group }", client)

	e.line("\n// %s starts replicas of [%s] with this config.", a.spawnName(), actor)
	e.line("func %s($ctx $context.Context, $client *$cluster.Client, $config *%s, $options $cluster.SpawnOptions) (%s, error) {", a.spawnName(), actor, client)
	e.line("$group, $err := $client.Spawn($ctx, $config, $options)\nreturn %s{$group}, $err\n}", client)

	e.line("\n// Replica returns a client for the i-th replica alone.")
	e.line("func ($c %s) Replica($i int) %[1]s {\nreturn %[1]s{$c.Group.Replica($i)}\n}", client)

	for _, m := range a.methods {
		name := m.fn.Name()
		e.line("\n// %s calls [%s.%[1]s].", name, actor)
		if m.in == nil {
			params, request := e.valueParams(m)
			e.clientMethod(a, m, name, params, request)
			continue
		}
		var argsParam, argsField string
		if m.args != nil {
			argsParam, argsField = e.sprintf("$args %s, ", e.typeName(m.args)), e.sprintf(", Args: $args")
		}
		e.clientMethod(a, m, name, e.sprintf("$in %s, %s", e.typeName(m.in.typ), argsParam),
			e.sprintf("Input: $cluster.Encoded(%s, $in)%s", e.codecOf(m.in), argsField))
		e.line("\n// %sFrom calls [%s.%[1]s] on the results of earlier calls, without fetching them.", name, actor)
		e.clientMethod(a, m, name+"From", e.sprintf("$in $cluster.Input, %s", argsParam), e.sprintf("Input: $in%s", argsField))
	}
}

// valueParams returns the parameters for a method's plain values, and the request's field that sends them.
func (e *emitter) valueParams(m *method) (params, request string) {
	var names []string
	for i, value := range m.values {
		wish := value.Name()
		if slices.Contains([]string{"", "_", "c", "ctx", "options"}, wish) {
			wish = fmt.Sprint("value", i+1)
		}
		name := e.local(wish)
		if slices.Contains(names, name) {
			name = e.fresh(wish)
		}
		names, params = append(names, name), params+name+" "+e.typeName(value.Type())+", "
	}
	if len(names) > 0 {
		request = "Values: []any{" + strings.Join(names, ", ") + "}"
	}
	return params, request
}

func (e *emitter) clientMethod(a *actorType, m *method, name, params, request string) {
	result := "struct{}"
	if m.result != nil {
		result = e.typeName(m.result)
	}
	e.line("func ($c %s) %s($ctx $context.Context, %s$options ...$cluster.CallOption) *$cluster.Future[%s] {", a.clientName(), name, params, result)
	if m.out != nil {
		e.line("return $cluster.CallBatch($ctx, $c.Group, %q, $cluster.Request{%s}, %s, $options...)\n}", m.Name, request, e.codecOf(m.out))
	} else {
		e.line("return $cluster.CallValue[%s]($ctx, $c.Group, %q, $cluster.Request{%s}, $options...)\n}", result, m.Name, request)
	}
}
