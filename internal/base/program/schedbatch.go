package program

// EnterBatchClass leaves a class other than the default alone. It does nothing where it is not allowed, or on another system.
func EnterBatchClass() { enter() }
