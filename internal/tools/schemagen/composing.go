package main

import (
	"maps"
	"slices"
	"strings"
)

const varUse = `\$\{[\w.]+\}`

// allowComposing lets a var stand for any value, and asks for the required keys only in a file that extends none.
func (g generator) allowComposing(root schema) {
	for name, definition := range maps.Clone(g.definitions) {
		g.definitions["Whole"+name] = loosen(definition.(schema))
	}
	whole := loosen(root)
	root["type"] = "object"
	delete(root, "pattern")
	root["if"], root["else"] = schema{"required": []string{"extends"}}, whole
	maps.Copy(root["properties"].(schema), schema{
		"extends": schema{"description": "A pipeline file to start from. This file's keys are laid over it.", "type": []string{"string", "null"}},
		"vars":    schema{"description": "Values that the file uses as ${NAME}.", "type": []string{"object", "null"}, "propertyNames": schema{"pattern": `^[A-Za-z_]\w*$`}},
	})
}

// loosen changes a schema in place, and returns the rules that it has taken out, which hold for a whole pipeline.
func loosen(s schema) schema {
	whole := schema{}
	for _, rule := range []string{"required", "if", "then", "else"} {
		if value, ok := s[rule]; ok {
			whole[rule] = value
			delete(s, rule)
		}
	}
	if ref, ok := s["$ref"].(string); ok {
		whole["$ref"] = strings.Replace(ref, "definitions/", "definitions/Whole", 1)
	}
	for _, rule := range []string{"items", "additionalProperties"} {
		if inner, ok := s[rule].(schema); ok {
			if rules := loosen(inner); len(rules) > 0 {
				whole[rule] = rules
			}
		}
	}
	properties, _ := s["properties"].(schema)
	kept := schema{}
	for key, inner := range properties {
		if rules := loosen(inner.(schema)); len(rules) > 0 {
			kept[key] = rules
		}
	}
	if len(kept) > 0 {
		whole["properties"] = kept
	}
	if items, _ := s["items"].(schema); items["$ref"] == "#/definitions/Stage" { // stages are changed by name
		whole["not"] = ofType("object")
		s["type"], s["additionalProperties"] = append(s["type"].([]string), "object"), schema{"anyOf": []any{items, ofType("null")}}
	}
	allowVar(s)
	return whole
}

func allowVar(s schema) {
	types, _ := s["type"].([]string)
	switch pattern, hasPattern := s["pattern"].(string); {
	case s["enum"] != nil:
		s["anyOf"] = []any{schema{"enum": s["enum"]}, schema{"type": "string", "pattern": varUse}}
		delete(s, "enum")
	case hasPattern:
		s["pattern"] = pattern + "|" + varUse
	case types != nil && !slices.Contains(types, "string"):
		s["type"], s["pattern"] = append(types, "string"), varUse
	}
}
