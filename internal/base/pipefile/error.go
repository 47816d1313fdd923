package pipefile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/callboard/callboard/internal/base/settings"
)

// Error is one mistake in a pipeline, with the place where it was made.
type Error struct {
	// File is the pipeline's path as the user typed it. Line and Column count
	// from 1, and are 0 where the file as a whole is at fault.
	File         string
	Line, Column int
	// Set is the override that gave the value. File is then empty.
	Set string
	// Key is the dotted key at fault, if it is one key.
	Key string
	// Message says what is wrong and, after a semicolon, the likely fix.
	Message string
}

// Error returns "file:line:column: message" or "--set a.b=value: message".
func (e *Error) Error() string {
	if place := e.Place(); place != "" && (place != e.Key || !strings.HasPrefix(e.Message, place+" ")) {
		return place + ": " + e.Message
	}
	return e.Message
}

// Place returns where the user should look. In a pipeline that a program has piped in, that is the key.
func (e *Error) Place() string {
	switch {
	case e.Set != "":
		return "--set " + e.Set
	case e.File == piped && (e.Key != "" || e.Line == 0):
		return e.Key
	case e.File == "" || e.Line == 0:
		return e.File
	}
	return fmt.Sprintf("%s:%d:%d", e.File, e.Line, e.Column)
}

// Mistakes returns each [*Error] that err wraps or joins.
func Mistakes(err error) (found []*Error) {
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case *Error:
		return []*Error{err}
	case interface{ Unwrap() error }:
		return Mistakes(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, each := range err.Unwrap() {
			found = append(found, Mistakes(each)...)
		}
	}
	return found
}

// Errorf returns an [*Error] at a dotted key such as "flow.2.call", or at its
// nearest ancestor that the file or an override gives.
func (f *File) Errorf(key, format string, args ...any) error {
	return f.placeOf(f.asWritten(key)).errorf(format, args...)
}

// place is a position in the file, or an override.
type place struct {
	file         string
	line, column int
	set, key     string
	// dir is the folder of a file that is extended.
	dir string
}

func (p place) errorf(format string, args ...any) *Error {
	return &Error{File: p.file, Line: p.line, Column: p.column, Set: p.set, Key: p.key, Message: fmt.Sprintf(format, args...)}
}

// source remembers where each dotted key was given.
type source struct {
	start  place
	places map[string]place
	// varNames are those of the vars that have been written out.
	varNames []string
}

func (s source) placeOf(key string) place {
	at := s.start
	for above := key; above != ""; above = above[:max(strings.LastIndexByte(above, '.'), 0)] {
		if given, ok := s.places[above]; ok {
			at = given
			break
		}
	}
	at.key = key
	return at
}

// label tells the places at and below a node their keys.
func (n *node) label(key string) {
	n.at.key = key
	for i, child := range n.children {
		if n.kind == listNode {
			child.label(settings.JoinKey(key, i))
		} else {
			child.label(settings.JoinKey(key, child.key))
		}
	}
}

// within reports whether key is parent or lies below it.
func within(key, parent string) bool {
	rest, ok := strings.CutPrefix(key, parent)
	return ok && (rest == "" || rest[0] == '.')
}

// joinErrors lists the file's mistakes by position, and then those of overrides.
func joinErrors(found []*Error) error {
	slices.SortStableFunc(found, func(a, b *Error) int {
		return cmp.Or(cmp.Compare(a.Set, b.Set), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	})
	var errs []error
	for i, err := range found {
		if i == maxReported {
			errs = append(errs, fmt.Errorf("and %d more", len(found)-i))
			break
		}
		errs = append(errs, err)
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}
