"""The SDK's release, and the protocol that it speaks. internal/base/wire/version.go has the same for Go."""

RELEASE = "0.1.0"
PROTOCOL = 1
