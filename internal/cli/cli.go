// Package cli holds what the head and worker commands share: exit codes, and the flags for credentials.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/transport/headclient"
)

// The exit codes.
const (
	// Failed is for a run or command that failed, and for a degraded cluster.
	Failed = 1
	// BadUsage is also for bad config or data, and for what can never be placed.
	BadUsage = 2
	// Unreachable is also for a cluster that refuses the token.
	Unreachable = 3
)

// ExitError ends a command with a given code. Without Err, the command has said why already.
type ExitError struct {
	Code int
	Err  error
}

func (e ExitError) Error() string { return fmt.Sprint(e.Err) }
func (e ExitError) Unwrap() error { return e.Err }

// Usage marks an error, if there is one, as the user's to mend.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return ExitError{Code: BadUsage, Err: err}
}

// Usagef is [Usage] for a new error.
func Usagef(format string, args ...any) error { return Usage(fmt.Errorf(format, args...)) }

// Execute runs a command line and returns its exit code.
func Execute(root *cobra.Command) int {
	program.CollectSeldom()
	root.Use = strings.TrimSpace(Name() + " " + root.Use)
	root.Version = Version()
	root.SetVersionTemplate("{{.Version}}\n")
	root.Flags().Bool("version", false, "print the release, and the protocol that it speaks")
	root.AddCommand(completionCommand())
	addCompletion(root)
	root.SilenceErrors, root.SilenceUsage = true, true
	// Whatever fails before a command's own code begins is a mistake on the command line.
	began := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateRequiredFlags()
		began = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if err == nil {
		return 0
	}
	if !began {
		err = Usagef("%w\nSee '%s%s --help'", err, Hint(), strings.TrimPrefix(cmd.CommandPath(), root.Name()))
	}
	if feed := FeedOf(cmd); feed != nil {
		feed.sendError(err)
	} else if exit, ok := errors.AsType[ExitError](err); !ok || exit.Err != nil {
		fmt.Fprintln(os.Stderr, "error:", headclient.Plain(err))
	}
	return exitCode(err)
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[ExitError](err); ok {
		return exit.Code
	}
	switch code := status.Code(err); {
	case errors.Is(err, headclient.ErrUnreachable), errors.Is(err, transport.ErrRefused):
		return Unreachable
	case code == codes.InvalidArgument, code == codes.NotFound, code == codes.AlreadyExists:
		return BadUsage
	}
	return Failed
}

// AccessFlags adds the flags that say where the credentials are.
func AccessFlags(flags *pflag.FlagSet, access *transport.Access) {
	flags.StringVar(&access.TokenFile, "token-file", "", "`FILE` with the cluster token, in place of "+transport.TokenEnv)
	flags.StringVar(&access.CAFile, "tls-ca", "", "`FILE` with your own certificate authority, in place of a token")
	flags.StringVar(&access.CertFile, "tls-cert", "", "`FILE` with this process's certificate, for --tls-ca")
	flags.StringVar(&access.KeyFile, "tls-key", "", "`FILE` with this process's private key, for --tls-ca")
}

// HeadsFlag adds --head, and returns a function that gives its addresses or those in the environment.
func HeadsFlag(flags *pflag.FlagSet) func() ([]string, error) {
	given := flags.StringSlice("head", nil, "`ADDRS` of any of the heads, separated by commas, in place of "+headclient.HeadsEnv)
	return func() ([]string, error) {
		heads, err := headclient.Addresses(*given)
		return heads, Usage(err)
	}
}

// LoggerFlag adds --log-level, and returns a function that makes the logger.
func LoggerFlag(flags *pflag.FlagSet) func() *zap.Logger {
	level := zapcore.InfoLevel
	flags.TextVar(&level, "log-level", level, "`LEVEL` of logging: debug, info, warn or error")
	return func() *zap.Logger { return program.NewLogger(os.Stderr, level) }
}

// Size is a flag's number of bytes, such as 16GiB.
type Size int64

// Set implements [pflag.Value].
func (s *Size) Set(text string) error {
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes > 1<<60 {
		return errors.New("write a size such as 512MiB or 16GiB")
	}
	*s = Size(bytes)
	return nil
}

func (s *Size) String() string { return fmt.Sprint(int64(*s)) }

// Type implements [pflag.Value].
func (*Size) Type() string { return "SIZE" }

// Labels is a repeatable KEY=VALUE flag.
type Labels map[string]string

// Set implements [pflag.Value].
func (l *Labels) Set(text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("write KEY=VALUE")
	}
	if *l == nil {
		*l = Labels{}
	}
	(*l)[key] = value
	return nil
}

func (*Labels) String() string { return "" }

// Type implements [pflag.Value].
func (*Labels) Type() string { return "KEY=VALUE" }
