// Package role lets a program start itself again as a worker, a supervisor or
// a built-in actor. So any program that embeds a cluster needs no other binary.
package role

import (
	"os"
	"runtime"
)

const (
	env      = "CALLBOARD_ROLE"
	childEnv = "CALLBOARD_CHILD_ROLE"
)

// Become runs main and exits with its code if this process was started in the
// named role. A package calls it from init.
func Become(name string, main func() int) {
	if os.Getenv(env) != name {
		return
	}
	_ = os.Unsetenv(env)
	if child, ok := os.LookupEnv(childEnv); ok {
		_, _ = os.Unsetenv(childEnv), os.Setenv(env, child)
	}
	// Initialisation is locked to its thread, which would slow every hand-over to it.
	go func() { os.Exit(main()) }()
	select {}
}

// Env returns the environment entry that starts [Executable] in the named role.
func Env(name string) string { return env + "=" + name }

// ChildEnv is [Env] for the child of a process that has a role of its own.
func ChildEnv(name string) string { return childEnv + "=" + name }

// Executable returns this program's file.
func Executable() string {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe" // still right after the file is replaced by an upgrade
	}
	path, err := os.Executable()
	if err != nil {
		return os.Args[0]
	}
	return path
}
