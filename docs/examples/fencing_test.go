//go:build ci

package examples_test

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/natslock/natslock/sidecar/client"
)

// lateWriter has a first holder wake after a second has read, and prints what each of their steps matched.
const lateWriter = `
import sqlite3, sys
create, read, write, first, second = sys.argv[1:]
db = sqlite3.connect(":memory:")
db.execute(create)
db.execute("INSERT INTO accounts (id, balance) VALUES (1, 100)")
run = lambda statement, token, balance=0: db.execute(statement, {"id": 1, "token": int(token), "balance": balance})
print(run(read, first).fetchall(), run(read, second).fetchall(), run(write, first, 1).rowcount,
      run(read, first).fetchall(), run(write, second, 2).rowcount, run(read, second).fetchall())
`

func TestTheFenceInGuaranteesStopsALateWriter(t *testing.T) {
	r := newRig(t)
	page, err := os.ReadFile("../guarantees.md")
	r.must(err)
	args := []string{"python3", "-c", lateWriter}
	for _, statement := range regexp.MustCompile("(?s)```sql\n(.*?)\n```").FindAllSubmatch(page, -1) {
		args = append(args, string(statement[1]))
	}
	for range 2 {
		grant, err := r.client.Acquire(r.ctx, "accounts/1", client.Options{})
		r.must(err)
		r.force("accounts/1")
		args = append(args, fmt.Sprint(grant.Token))
	}
	r.start(r.near, args...).exits(0, "[(100,)] [(100,)] 0 [] 1 [(2,)]")
}
