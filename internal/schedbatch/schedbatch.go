// Package schedbatch puts a process in Linux's batch scheduling class, which its children inherit.
//
// Otherwise each message wakes its reader at the cost of its writer's core, so on a busy machine a worker
// is interrupted between any two calls that it hands out. The class changes no priority, and nothing where a core is free.
package schedbatch

// Enter leaves a class other than the default alone. It does nothing where it is not allowed, or on another system.
func Enter() { enter() }
