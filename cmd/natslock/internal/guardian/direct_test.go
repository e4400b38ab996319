package guardian

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func TestEachDirectSignalWaitsItsOwnTimeForTheLauncher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d directSignals
		d.hold(syscall.SIGHUP)
		time.Sleep(maxLauncherDelay - time.Millisecond)
		d.hold(syscall.SIGTERM)
		<-d.due
		expectRelease(t, &d, syscall.SIGHUP, true)

		time.Sleep(maxLauncherDelay / 2)
		select {
		case <-d.due:
			t.Fatal("the second signal came due with the first")
		default:
		}
		d.noteForwarded(syscall.SIGTERM)
		<-d.due
		expectRelease(t, &d, syscall.SIGTERM, false)
		if d.due != nil {
			t.Error("something is due though nothing is held")
		}
	})
}

func TestADirectSignalIsComparedWithTheLaunchersByWhenBothCame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d directSignals
		d.noteForwarded(syscall.SIGTERM)
		d.hold(syscall.SIGTERM)
		time.Sleep(10 * maxLauncherDelay) // the guardian stalls
		expectRelease(t, &d, syscall.SIGTERM, false)

		d.hold(syscall.SIGTERM)
		<-d.due
		expectRelease(t, &d, syscall.SIGTERM, true)
	})
}

func expectRelease(t *testing.T, d *directSignals, want syscall.Signal, wantAlone bool) {
	t.Helper()
	if s, alone := d.release(); s != want || alone != wantAlone {
		t.Errorf("released %v, alone %t; want %v, alone %t", s, alone, want, wantAlone)
	}
}
