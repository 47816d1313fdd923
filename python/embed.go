// Package python holds the source of the Python SDK. Workers carry it, so that
// a Python actor needs nothing installed but NumPy and protobuf.
//
// It is outside internal/ only because it must lie beside what it embeds. It is no part of the Go API.
package python

import "embed"

// Source is the callboard package, and the script that starts an actor.
//
//go:embed callboard_actor.py callboard/*.py callboard/*/*.py callboard/*/*/*.py
var Source embed.FS
