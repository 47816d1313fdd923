//go:build sdk

package main

// This file is never compiled. "go get -tool" reads it all the same, and so adds
// what the SDK needs to the user's module, where a new actor then builds at once.
import (
	_ "github.com/callboard/callboard/actor"
	_ "github.com/callboard/callboard/actor/actortest"
	_ "github.com/callboard/callboard/cluster"
)
