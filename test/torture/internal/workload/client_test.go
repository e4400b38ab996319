package workload

import (
	"testing"
	"time"
)

// Both run in this process, and so have one process id.
func TestAClientThatIsStartedAgainHasNewNames(t *testing.T) {
	first, second := &client{began: time.Second}, &client{began: time.Minute}
	if name := first.newWorker(0).name; name == second.newWorker(0).name {
		t.Errorf("both have the worker %s", name)
	}
}
