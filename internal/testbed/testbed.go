// Package testbed starts throw-away servers on loopback, for tests and benchmarks.
package testbed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"
)

// T is the part of [testing.TB] that the servers need, so that a benchmark
// program can supply it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Cleanup(func())
}

// Must fails t if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Program returns the path of a tool that scripts/tools.sh has set up. Without
// it, the test is skipped, or fails in CI.
func Program(t T, name string) string {
	t.Helper()
	home, err := os.UserHomeDir()
	Must(t, err)
	path, err := filepath.EvalSymlinks(filepath.Join(cmp.Or(os.Getenv("ONCEGUARD_TOOLS"), filepath.Join(home, ".cache", "onceguard")), "bin", name))
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("%s is missing: run scripts/tools.sh install %[1]s", name)
	} else if err != nil {
		t.Skipf("%s is missing: run scripts/tools.sh install %[1]s", name)
	}
	return path
}

// Eventually waits up to a minute for check to return nil.
func Eventually(t T, what string, check func(ctx context.Context) error) {
	t.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := check(ctx)
		if cancel(); err == nil {
			return
		}
		if time.Since(start) > time.Minute {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

// FreeAddr returns a loopback address that nothing listens on. Its port is below
// the range that outgoing connections use, so none takes it during a restart.
func FreeAddr(t T) string {
	t.Helper()
	var addr string
	Eventually(t, "a free port", func(ctx context.Context) error {
		addr = "127.0.0.1:" + strconv.Itoa(10000+(os.Getpid()*211+int(nextPort.Add(1)))%22000)
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return l.Close()
	})
	return addr
}

var nextPort atomic.Int32

// Server is a process that is killed when the test ends.
type Server struct {
	Addr string
	Dir  string
	// Env is added to the process's environment.
	Env []string

	t     T
	argv  []string
	user  *syscall.Credential
	ready func(context.Context) error
	stop  syscall.Signal
	cmd   *exec.Cmd
}

// NewServer reserves an address and a folder for a server.
func NewServer(t T) *Server {
	t.Helper()
	dir, err := os.MkdirTemp("", "onceguard-")
	Must(t, err)
	s := &Server{Addr: FreeAddr(t), Dir: dir, t: t, stop: syscall.SIGKILL}
	s.ready = func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	t.Cleanup(func() {
		s.Kill()
		_ = os.RemoveAll(dir)
	})
	return s
}

// Port returns the port of the server's address.
func (s *Server) Port() string { return s.Addr[len("127.0.0.1:"):] }

func (s *Server) command(argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = s.Dir, append(os.Environ(), s.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.user}
	dieWithParent(cmd.SysProcAttr)
	return cmd
}

// Start runs argv, or with none the last argv again, and waits until the server is ready.
func (s *Server) Start(argv ...string) *Server {
	s.t.Helper()
	if len(argv) > 0 {
		s.argv = argv
	}
	log, err := os.OpenFile(filepath.Join(s.Dir, "output"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(s.t, err)
	s.cmd = s.command(s.argv...)
	s.cmd.Stdout, s.cmd.Stderr = log, log
	Must(s.t, errors.Join(s.cmd.Start(), log.Close()))
	Eventually(s.t, filepath.Base(s.argv[0]), func(ctx context.Context) error {
		if err := s.ready(ctx); err != nil {
			output := s.Output()
			return fmt.Errorf("%w\n%s", err, output[max(0, len(output)-2000):])
		}
		return nil
	})
	return s
}

// Output returns what the server has printed.
func (s *Server) Output() string {
	output, _ := os.ReadFile(filepath.Join(s.Dir, "output")) // none is none
	return string(output)
}

// Kill ends the server with no chance to save anything.
func (s *Server) Kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		s.Resume()
		_ = s.cmd.Process.Signal(s.stop)
		_ = s.cmd.Wait() // it reports the signal
		s.cmd = nil
	}
}

// Pause freezes the server's process.
func (s *Server) Pause() { _ = s.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (s *Server) Resume() { _ = s.cmd.Process.Signal(syscall.SIGCONT) }
