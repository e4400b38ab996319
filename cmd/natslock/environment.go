package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/natslock/natslock/cmd/natslock/internal/display"
	"github.com/natslock/natslock/cmd/natslock/internal/nested"
)

// These are set only where they apply, since a sidecar of the first release refuses to start beside them.
const memberVariable, failedVariable = "NATSLOCK_MEMBER", "NATSLOCK_PREVIOUS_FAILED"

// environment returns the variables of the command.
func (r *guardedRun) environment() []string {
	runs, runOf := r.around, map[string]nested.Run{}
	for _, loan := range r.loans {
		runOf[loan.Grant.Key] = loan.Run
	}
	if r.lock != nil {
		own := nested.RunOf(r.lock, r.opts)
		runs = slices.Concat(nested.Runs{own}, runs)
		for key := range own.Keys {
			runOf[key] = own
		}
	}
	tokens := map[string]uint64{}
	for key, run := range runOf {
		tokens[key] = run.Keys[key].Token
	}
	allTokens, _ := json.Marshal(tokens) // strings and numbers only

	key := r.keys[0]
	run, grant := runOf[key], runOf[key].Keys[key]
	if !run.Shared && len(r.opts.Pool) > 0 { // an exclusive run around this one has the whole pool
		grant.Member = r.opts.Pool[0]
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, memberVariable+"=") || strings.HasPrefix(v, failedVariable+"=")
	})
	if grant.Failed != "" { // escaped, as a NUL would keep the command from starting, and scripts print it
		env = append(env, failedVariable+"="+display.Text(grant.Failed))
	}
	if grant.Member != "" {
		env = append(env, memberVariable+"="+grant.Member)
	}
	// Environ keeps only the last of each name, so a nested run replaces the outer one's.
	return (&exec.Cmd{Env: append(env,
		"NATSLOCK_KEY="+key,
		"NATSLOCK_LEASE="+run.Lease,
		"NATSLOCK_TOKEN="+strconv.FormatUint(grant.Token, 10),
		"NATSLOCK_PREVIOUS="+string(grant.Previous),
		"NATSLOCK_TOKENS="+string(allTokens),
		runs.Variable(),
	)}).Environ()
}
