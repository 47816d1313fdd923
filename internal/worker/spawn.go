package worker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/callboard/callboard/actor"
	"github.com/callboard/callboard/internal/base/files"
	"github.com/callboard/callboard/internal/base/program"
	"github.com/callboard/callboard/internal/base/transport"
	"github.com/callboard/callboard/internal/base/wire"
	"github.com/callboard/callboard/internal/base/wire/rpc"
	"github.com/callboard/callboard/internal/base/wire/socket"
	_ "github.com/callboard/callboard/internal/builtin" // served by this program in builtinRole
	"github.com/callboard/callboard/internal/run/logfile"
	"github.com/callboard/callboard/internal/worker/supervise"
)

const builtinRole = "builtin-actor"

func init() {
	program.Become(builtinRole, func() int {
		actor.Main()
		return 0
	})
}

// spawn starts an actor's process, after preparing its workspace.
func (l *life) spawn(ctx context.Context, run string, start *rpc.Start) (_ *process, err error) {
	space, err := l.workspaces.prepare(ctx, start.Program.GetWorkspace(), run)
	if err != nil {
		return nil, err
	}
	start.Identity.ShippedRoot, start.Identity.Protocol, start.Identity.Release = space.root, wire.Protocol, wire.ThisBuild().Release
	p := newProcess(l, run, start)
	defer func() {
		if err != nil {
			p.closeFiles()
			space.release()
		}
	}()
	if err := space.checkBaseModel(start, l.address, l.actorEnv(start, 0)); err != nil {
		return nil, err
	}
	port := int(start.MasterPort)
	if port == 0 {
		if port, err = p.leasePort(); err != nil {
			return nil, err
		}
	}
	spec := supervise.Spec{Dir: space.dir, Env: l.actorEnv(start, port)}
	if err := l.setCommand(&spec, start, space); err != nil {
		return nil, wire.AsFailure(err, wire.Invalid)
	}
	if err := p.prepareLog(); err != nil {
		return nil, diskFailure(err)
	}
	if spec.Log = p.logPath; l.config.Foreground {
		spec.Log, spec.Stdout, spec.Stderr = "", printer{}, printer{}
	}

	ours, theirs, err := socket.FilePair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if p.conn, err = socket.New(ours); err != nil {
		return nil, err
	}
	var stacksWriter *os.File
	if p.stackPipe, stacksWriter, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stacksWriter.Close()
	spec.Files = []*os.File{theirs, stacksWriter}
	if p.child, err = supervise.Start(spec); err != nil {
		return nil, wire.AsFailure(err, wire.Invalid)
	}
	l.gpus.track(p.child)
	go func() {
		defer space.release()
		p.receive()
	}()
	return p, nil
}

// printer hides that standard error is a file. An actor is not in the terminal's foreground, and so must not be given it.
type printer struct{}

func (printer) Write(text []byte) (int, error) { return os.Stderr.Write(text) }

// setCommand fills in what to run for the actor's kind of program.
func (l *life) setCommand(spec *supervise.Spec, start *rpc.Start, space workspace) error {
	wanted := start.Program
	// The label is for people who read ps.
	label := fmt.Sprintf("%s/%d/%d", start.Actor.Model, start.Actor.Replica, start.Actor.Rank)
	switch wanted.Kind {
	case "builtin":
		spec.Path, spec.Args = program.Executable(), []string{"callboard-actor", label}
		name, interpreter, _ := findPython(wanted, spec.Env) // for the few that run Python, and then report its absence
		sdk, err := l.pythonSDK()                            // which they unpack themselves
		if err != nil {
			return err
		}
		spec.Env = append(spec.Env, program.ChildRoleEnv(builtinRole), pythonEnv+"="+cmp.Or(interpreter, name), "CALLBOARD_SDK="+sdk, snapshotEnv+"="+string(l.config.Snapshot))
	case "exec":
		spec.Args = []string{space.locate(wanted.Path)}
		spec.Path = l.config.Snapshot.Locate(spec.Args[0])
	case "python":
		return l.setPythonCommand(spec, wanted, space, label)
	default:
		return fmt.Errorf("the worker at %s cannot run %s actors", l.address, wanted.Kind)
	}
	return nil
}

// prepareLog makes sure that the log can be written, and notes where this process's part will begin.
func (p *process) prepareLog() error {
	dir := cmp.Or(p.start.LogDir, p.life.dataPath(driverLogsDir, filepath.Base(p.run)))
	p.logPath = filepath.Join(dir, p.start.Actor.Slot().LogName())
	follows := files.Exists(p.logPath)
	writer, err := logfile.Append(p.logPath)
	if err != nil {
		return err
	}
	defer writer.Close()
	if follows {
		_ = writer.MarkRestart(time.Now()) // a full disk shows where it matters
	}
	log, err := logfile.Open(p.logPath)
	if err != nil {
		return err
	}
	p.logStart = log.End()
	return log.Close()
}

// inheritedEnv is the worker's environment without what only it may know, or what belongs to another launcher.
func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, transport.TokenEnv+"=") || strings.HasPrefix(entry, "TORCHELASTIC_")
	})
}

// heapForTensors has malloc keep what any thread frees, in huge pages. It would map and unmap each
// large tensor, and faulting those pages in again takes a quarter of the CPU time.
const heapForTensors = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x10000000000:glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1"

const glooInterfaceEnv = "GLOO_SOCKET_IFNAME"

// interfaceTowards returns the name of the network interface that leads to an address, or "".
func interfaceTowards(address string) string {
	route, err := net.Dial("udp", address) // sends nothing
	if err != nil {
		return ""
	}
	defer route.Close()
	own := route.LocalAddr().(*net.UDPAddr).IP
	interfaces, _ := net.Interfaces()
	for _, candidate := range interfaces {
		addresses, _ := candidate.Addrs()
		if slices.ContainsFunc(addresses, func(a net.Addr) bool { network, ok := a.(*net.IPNet); return ok && network.IP.Equal(own) }) {
			return candidate.Name
		}
	}
	return ""
}

// actorEnv returns an actor's environment. Of two entries with one name, the later counts.
func (l *life) actorEnv(start *rpc.Start, masterPort int) []string {
	id := start.Identity
	threads := strconv.Itoa(int(id.Threads))
	env := append(inheritedEnv(), "OMP_NUM_THREADS="+threads, "MKL_NUM_THREADS="+threads, "OPENBLAS_NUM_THREADS="+threads, "GOMAXPROCS="+threads)
	if id.Threaded && (len(id.Gpus) == 0 || id.SimulatedGpus) {
		env = append(env, "GLIBC_TUNABLES="+cmp.Or(os.Getenv("GLIBC_TUNABLES"), heapForTensors))
	}

	master := "127.0.0.1"
	if other := slices.IndexFunc(start.Peers, func(peer string) bool { return peer != l.address }); other >= 0 {
		master, _, _ = net.SplitHostPort(start.Peers[0])
		// Left to itself, gloo listens where the host's name leads, which is often 127.0.1.1.
		if name := cmp.Or(os.Getenv(glooInterfaceEnv), interfaceTowards(start.Peers[other])); name != "" {
			env = append(env, glooInterfaceEnv+"="+name)
		}
	}
	visible, localRank := id.Gpus, 0
	if len(start.Peers) == 0 { // a probe is only told of GPUs
		visible = nil
	} else if len(start.VisibleGpus) > 0 {
		visible, localRank = start.VisibleGpus, slices.Index(start.VisibleGpus, id.Gpus[0])
	}
	env = append(env,
		fmt.Sprint("RANK=", id.Rank), fmt.Sprint("WORLD_SIZE=", id.WorldSize), fmt.Sprint("LOCAL_RANK=", localRank),
		"MASTER_ADDR="+master, fmt.Sprint("MASTER_PORT=", masterPort), wire.ActorEnv+"=1")
	env = append(env, l.gpus.env(visible)...)
	for _, name := range slices.Sorted(maps.Keys(start.Program.Env)) {
		env = append(env, name+"="+start.Program.Env[name])
	}
	return env
}
