// Package program sets up one of Callboard's own processes: its role, its log and its heap.
package program

import (
	"os"
	"runtime"
)

const (
	env      = "CALLBOARD_ROLE"
	childEnv = "CALLBOARD_CHILD_ROLE"
)

// A program starts itself again in the role of a worker, a supervisor or a built-in
// actor. So any program that embeds a cluster needs no other binary.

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

// RoleEnv returns the environment entry that starts [Executable] in the named role.
func RoleEnv(name string) string { return env + "=" + name }

// ChildRoleEnv is [RoleEnv] for the child of a process that has a role of its own.
func ChildRoleEnv(name string) string { return childEnv + "=" + name }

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
