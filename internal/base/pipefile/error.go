package pipefile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Error is one mistake in a pipeline, with the place where it was made.
type Error struct {
	// File is the pipeline's path as the user typed it. Line and Column count
	// from 1, and are 0 where the file as a whole is at fault.
	File         string
	Line, Column int
	// Set is the override that gave the value. File is then empty.
	Set string
	// Message says what is wrong and, after a semicolon, the likely fix.
	Message string
}

// Error returns "file:line:column: message" or "--set a.b=value: message".
func (e *Error) Error() string {
	switch {
	case e.Set != "":
		return fmt.Sprintf("--set %s: %s", e.Set, e.Message)
	case e.File == "":
		return e.Message
	case e.Line == 0:
		return fmt.Sprintf("%s: %s", e.File, e.Message)
	}
	return fmt.Sprintf("%s:%d:%d: %s", e.File, e.Line, e.Column, e.Message)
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
	set          string
}

func (p place) errorf(format string, args ...any) *Error {
	return &Error{File: p.file, Line: p.line, Column: p.column, Set: p.set, Message: fmt.Sprintf(format, args...)}
}

// source remembers where each dotted key was given.
type source struct {
	start  place
	places map[string]place
}

func (s source) placeOf(key string) place {
	for key != "" {
		if at, ok := s.places[key]; ok {
			return at
		}
		key = key[:max(strings.LastIndexByte(key, '.'), 0)]
	}
	return s.start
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
