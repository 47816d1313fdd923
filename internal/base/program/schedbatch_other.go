//go:build !linux

package program

func enter() {}
