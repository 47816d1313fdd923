package main

import (
	"fmt"
	"slices"
)

type product struct{ a, b int }

// products returns different ones, of a number with three digits and one with two or three.
func (s source) products(n int) (products []product) {
	for len(products) < n {
		next := product{101 + s.below(899), 11 + s.below(89)}
		if s.below(3) == 0 {
			next.b = 101 + s.below(899)
		}
		if !slices.Contains(products, next) {
			products = append(products, next)
		}
	}
	return products
}

func (p product) prompt() []record { return say("user", fmt.Sprintf("What is %d times %d?", p.a, p.b)) }

func (p product) record() record {
	return record{"prompt": p.prompt(), "answer": fmt.Sprint(p.a * p.b)}
}

// demonstration is by a teacher who needs the calculator only for two numbers of three digits, unlike a small model.
func (p product) demonstration() record {
	messages, result := p.prompt(), fmt.Sprint(p.a*p.b)
	if p.b > 99 {
		call := record{"type": "function", "function": record{"name": "calculate", "arguments": record{"expression": fmt.Sprintf("%d*%d", p.a, p.b)}}}
		messages = slices.Concat(messages, []record{{"role": "assistant", "content": "", "tool_calls": []record{call}}}, say("tool", result))
	}
	parameters := record{"type": "object", "properties": record{"expression": record{"type": "string"}}}
	tool := record{"name": "calculate", "description": "Does arithmetic.", "parameters": parameters}
	return record{"messages": slices.Concat(messages, say("assistant", "It is "+result+".")), "tools": []record{{"type": "function", "function": tool}}}
}
