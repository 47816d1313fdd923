//go:build !linux

package schedbatch

func enter() {}
