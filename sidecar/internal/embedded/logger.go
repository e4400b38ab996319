package embedded

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"syscall"
)

// logger puts the server's log into the sidecar's. Its notices are detail there.
type logger struct {
	log   *slog.Logger
	fatal chan error
}

func newLogger(log *slog.Logger) *logger {
	return &logger{log: log.With("source", "nats-server"), fatal: make(chan error, 1)}
}

func (l *logger) Tracef(string, ...any)           {}
func (l *logger) Debugf(string, ...any)           {}
func (l *logger) Noticef(format string, v ...any) { l.print(slog.LevelDebug, format, v) }

func (l *logger) Errorf(format string, v ...any) {
	if isOutOfRoom(fmt.Sprintf(format, v...)) {
		format += "; free some space, then restart the sidecar: the store takes no write until then"
	}
	l.print(slog.LevelError, format, v)
}

// isOutOfRoom also finds the limit that a server sets itself when it starts on a disk that is nearly full.
func isOutOfRoom(message string) bool {
	return strings.Contains(message, syscall.ENOSPC.Error()) || strings.Contains(message, "file resource limits exceeded")
}

func (l *logger) Warnf(format string, v ...any) {
	level := slog.LevelWarn
	if strings.HasPrefix(format, "Plaintext passwords") { // the sidecar itself needs them so, to log in
		level = slog.LevelDebug
	}
	l.print(level, format, v)
}

func (l *logger) Fatalf(format string, v ...any) {
	message := redact(fmt.Sprintf(format, v...))
	if strings.Contains(message, syscall.EADDRINUSE.Error()) {
		message += "; if that is a NATS server to keep the locks in, set NATSLOCK_NATS_URL to it; " +
			"else choose another port, or NATSLOCK_EMBEDDED_LISTEN=off"
	}
	select {
	case l.fatal <- fmt.Errorf("the embedded server failed: %s", message):
	default:
	}
}

func (l *logger) print(level slog.Level, format string, v []any) {
	if ctx := context.Background(); l.log.Enabled(ctx, level) {
		l.log.Log(ctx, level, redact(fmt.Sprintf(format, v...)))
	}
}

var (
	urlLogin = regexp.MustCompile(`://\S*@`)

	// The parser takes a password that starts with $ for a variable, and quotes a variable's value that it cannot read.
	parsedValue = regexp.MustCompile(`(could not be parsed).*|(variable reference for) '[^']*[^A-Z0-9_'][^']*'`)
)

func redact(text string) string {
	return parsedValue.ReplaceAllString(urlLogin.ReplaceAllString(text, "://[redacted]@"), "$1$2 [redacted]")
}
