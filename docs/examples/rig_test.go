//go:build ci

// Package examples_test runs the examples, and the shell recipes, against two real sidecars.
// It needs natslock, nats, curl, jq, python3, node and actionlint on PATH.
package examples_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
	"github.com/natslock/natslock/test/natstest"
	"github.com/natslock/natslock/test/sidecartest"
)

const patience = 5 * time.Minute

type rig struct {
	*testing.T
	ctx       context.Context
	dir       string
	store     *natstest.Server
	near, far *sidecartest.Sidecar
	client    *client.Client
}

func newRig(t *testing.T, options ...sidecartest.Option) *rig {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	store := natstest.Start(t)
	options = append(options, sidecartest.OnURL(store.URL()))
	r := &rig{T: t, ctx: ctx, dir: t.TempDir(), store: store, far: sidecartest.Start(t, options...)}
	r.near = sidecartest.Start(t, append(options, sidecartest.WithAPI(t))...)
	var err error
	r.client, err = client.Dial(ctx, r.far.Socket)
	r.must(err)
	t.Cleanup(func() { r.client.Close() })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) write(name, text string) string {
	path := filepath.Join(r.dir, name)
	r.must(os.WriteFile(path, []byte(text), 0o700))
	return path
}

func (r *rig) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(text)
}

type process struct {
	*exec.Cmd
	r   *rig
	log string // the file that has its output
}

func (p *process) output() string {
	text, err := os.ReadFile(p.log)
	p.r.must(err)
	return string(text)
}

func (p *process) says(text string) {
	p.r.Helper()
	natstest.WaitFor(p.r, "a process to say "+text, func() bool { return strings.Contains(p.output(), text) })
}

// script runs shell commands in the rig's directory.
func (r *rig) script(via *sidecartest.Sidecar, commands string) *process {
	return r.start(via, "sh", "-c", `cd "$0" || exit; `+commands, r.dir)
}

// start gives a program only this test's sidecar and server, and none of the user's own settings for them.
func (r *rig) start(via *sidecartest.Sidecar, args ...string) *process {
	r.Helper()
	p := &process{Cmd: exec.CommandContext(r.ctx, args[0], args[1:]...), r: r}
	p.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME"), "XDG_CONFIG_HOME=" + r.dir,
		"NATSLOCK_SOCKET=" + via.Socket, "NATS_URL=" + via.URL,
	}
	p.Env = append(p.Env, slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "GO") })...) // for the action's build
	if strings.HasSuffix(args[0], "http.sh") {
		p.Env = append(p.Env, "NATSLOCK_URL="+via.APIURL(), "NATSLOCK_API_TOKEN="+sidecartest.APIToken)
	}
	log, err := os.CreateTemp(r.dir, "output")
	r.must(err)
	defer log.Close()
	p.log, p.Stdout, p.Stderr = log.Name(), log, log
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }
	r.must(p.Start())
	return p
}

// exits waits for the process, and returns its output, which must contain text.
func (p *process) exits(code int, text string) string {
	p.r.Helper()
	_ = p.Wait()
	if p.ProcessState.ExitCode() != code || !strings.Contains(p.output(), text) {
		p.r.Fatalf("%q: %v, want exit status %d and %q:\n%s", p.Args, p.ProcessState, code, text, p.output())
	}
	return p.output()
}

func (r *rig) await(key string, holders, waiters int) {
	r.Helper()
	natstest.WaitFor(r, "the holders and waiters of "+key, func() bool {
		status, err := r.client.Status(r.ctx, key)
		// Between sidecars, order is promised only for requests that are 50 ms apart.
		mayBePassed := func(w protocol.Waiter) bool { return w.Waited <= 50 }
		return err == nil && len(status.Holders) == holders && status.WaiterCount == waiters && !slices.ContainsFunc(status.Waiters, mayBePassed)
	})
}

func (r *rig) force(key string) {
	r.Helper()
	_, err := r.client.ForceUnlock(r.ctx, client.Force{Key: key, All: true})
	r.must(err)
}
