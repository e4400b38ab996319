package main

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/natslock/natslock/internal/httpapi"
	"github.com/natslock/natslock/protocol"
	"github.com/natslock/natslock/sidecar/client"
)

const (
	maxPort          = 65535
	maxUIConnections = 1000
)

func newUICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:        "ui",
		SuggestFor: []string{"web", "dashboard"},
		Short:      "Show the locks and their history in a browser",
		Long: `Serve a page on this host that shows the locks and their history, until Ctrl-C. It prints the page's link,
which holds a token made for this run, and on a terminal opens it.

To serve the page for a team, set the sidecar's NATSLOCK_API_LISTEN.`,
		Example: `  natslock ui
  natslock ui --server nats://a:4222 --port 7480 --no-open`,
		Args: cobra.NoArgs,
	}
	var port int
	cmd.Flags().Var(wholeNumber[int]{&port, 0, maxPort}, "port", "the port on 127.0.0.1, such as for an SSH tunnel (default any that is free)")
	noOpen := cmd.Flags().Bool("no-open", false, "do not open a browser")
	t := addTargetFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer stop()
		return t.use(ctx, func(c *client.Client) error { return serveUI(ctx, c, port, !*noOpen && atTerminal()) })
	}
	return cmd
}

func serveUI(ctx context.Context, c *client.Client, port int, open bool) error {
	token := rand.Text()
	tokens, err := httpapi.ParseTokens(token)
	if err != nil {
		return err
	}
	server, err := httpapi.Listen(net.JoinHostPort("127.0.0.1", strconv.Itoa(port)), httpapi.Options{
		Backend: func(ctx context.Context, call httpapi.Call) { _ = relay(ctx, c, call) },
		Tokens:  tokens, MaxConnections: maxUIConnections, LoopbackOnly: true,
		Log: slog.New(slog.DiscardHandler), Refused: func(*protocol.Error) {},
	})
	if err != nil {
		return &failure{exitUnavailable, err.Error(), "Choose another --port, or leave it out."}
	}
	defer server.Close()
	link := server.URL() + "/#token=" + token // a browser sends no server the fragment
	if err := printLines(link); err != nil {
		return err
	}
	tell("serving the page; Ctrl-C ends it")
	if open {
		defer openInBrowser(link)()
	}
	<-ctx.Done()
	return nil
}

// openInBrowser goes through a private file, since other users could read the token in a browser's command line.
// If it fails, the link is still on the screen.
func openInBrowser(link string) (cleanUp func()) {
	opener := "open"
	if runtime.GOOS != "darwin" {
		if opener = "xdg-open"; setting("DISPLAY")+setting("WAYLAND_DISPLAY") == "" {
			return func() {} // a text browser would take over the terminal
		}
	}
	home, _ := os.UserHomeDir() // a browser in a sandbox often cannot read the temporary directory
	file, err := os.CreateTemp(home, "natslock-ui-*.html")
	if err != nil {
		return func() {}
	}
	_, _ = file.WriteString(`<!doctype html><meta http-equiv="refresh" content="0; url=` + link + `">`)
	_ = file.Close()
	go func() { _ = exec.Command(opener, file.Name()).Run() }()
	return func() { _ = os.Remove(file.Name()) }
}

// relay passes the page's requests to the sidecar. It takes no lock, as it could not tell the sidecar of a caller that hangs up.
func relay(ctx context.Context, c *client.Client, call httpapi.Call) error {
	request, fault := protocol.ParseRequest(call.Body, call.Op)
	switch {
	case fault != nil:
		return call.Send(request.ErrorReply(fault))
	case !call.Op.ReadOnly() && call.Op != protocol.OpForceUnlock && call.Op != protocol.OpCancel:
		return call.Send(request.ErrorReply(&protocol.Error{Code: protocol.CodeForbidden,
			Message: "natslock ui serves only what its page needs; to take locks over HTTP, set the sidecar's NATSLOCK_API_LISTEN"}))
	case call.Op == protocol.OpWatch:
		return relayWatch(ctx, c, request, call)
	}
	answer, err := c.Call(ctx, request, nil)
	if answer.ID = request.ID; err != nil {
		answer.Reply = request.ErrorReply(faultOf(err))
	}
	return call.Send(answer.Reply)
}

func relayWatch(ctx context.Context, c *client.Client, request protocol.Request, call httpapi.Call) error {
	events, err := c.Watch(ctx, request.Prefix)
	if err != nil {
		return call.Send(request.ErrorReply(faultOf(err)))
	}
	err = call.Send(protocol.Reply{ID: request.ID, Result: protocol.ResultSuccess})
	for event := range events {
		if event.ID = request.ID; err != nil {
			break
		}
		err = call.Send(event.Reply)
	}
	return err
}

func faultOf(err error) *protocol.Error {
	if errors.Is(err, client.ErrDenied) {
		return &protocol.Error{Code: protocol.CodeForbidden, Message: err.Error()}
	}
	return &protocol.Error{Code: protocol.CodeUnavailable, Message: plain(err)}
}
