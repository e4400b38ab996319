package testkit

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/natslock/natslock/kvlock/natstest"
)

var web = http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Get returns the status and the body of a page, or 0 and the error.
func Get(address, path string) (int, string) {
	response, err := web.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

// AwaitReadyz returns the body of /readyz once it has that status.
func AwaitReadyz(t testing.TB, address string, want int) (body string) {
	t.Helper()
	natstest.WaitFor(t, "/readyz to be "+strconv.Itoa(want), func() bool {
		var status int
		status, body = Get(address, "/readyz")
		return status == want
	})
	return body
}

// Metric returns the value of one series, such as natslock_errors_total{code="internal"}.
func Metric(t testing.TB, address, series string) float64 {
	t.Helper()
	_, page := Get(address, "/metrics")
	for line := range strings.Lines(page) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return Must(strconv.ParseFloat(strings.TrimSpace(value), 64))
		}
	}
	t.Fatalf("no series %s in:\n%s", series, page)
	return 0
}

// AwaitMetric returns once a series has that value.
func AwaitMetric(t testing.TB, address, series string, want int) {
	t.Helper()
	natstest.WaitFor(t, series+" to be "+strconv.Itoa(want), func() bool { return Metric(t, address, series) == float64(want) })
}
