package program

// ballast is never touched, so it takes no memory. But it counts as live, and Go collects when the heap has doubled.
var ballast []byte //nolint:unused // only the collector looks at it

// CollectSeldom is for a server, whose small heap would otherwise be collected each 4 MiB, which for a head can be every step.
func CollectSeldom() { ballast = make([]byte, 30<<20) }
