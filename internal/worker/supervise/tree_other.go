//go:build !linux

package supervise

import "syscall"

const maxRSSUnit = 1

// Only Linux lets a process adopt orphans. Elsewhere a descendant that leaves
// the program's process group escapes.

func adoptOrphans() (*syscall.SysProcAttr, error) { return &syscall.SysProcAttr{Setpgid: true}, nil }

func killDescendants(group int) { _ = syscall.Kill(-group, syscall.SIGKILL) }

func outOfMemoryKills() int64 { return 0 }
