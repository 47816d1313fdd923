// Peer is the least that a Go actor could be, for the benchmark's raw limits: it echoes its standard input.
package main

import "syscall"

func main() {
	buffer := make([]byte, 64<<10)
	for {
		n, err := syscall.Read(0, buffer)
		if err != nil || n == 0 {
			return
		}
		if _, err := syscall.Write(0, buffer[:n]); err != nil {
			return
		}
	}
}
