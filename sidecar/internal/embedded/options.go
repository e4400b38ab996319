package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/natslock/natslock/sidecar/connect"
)

// Off, as the address to listen on, opens no client port.
const Off = "off"

const (
	loopback      = "127.0.0.1"
	defaultListen = loopback + ":4222"
)

func (o Options) forServer() (*server.Options, error) {
	options := new(server.Options)
	if o.ConfigFile != "" {
		var err error
		if options, err = server.ProcessConfigFile(o.ConfigFile); err != nil {
			return nil, badFile(o.ConfigFile, err)
		}
	}
	options.ServerName = cmp.Or(options.ServerName, strings.Join(strings.Fields(o.Name), "-"))
	options.JetStream, options.SyncAlways = true, true
	options.NoSigs, options.DisableJetStreamBanner = true, true
	o.demandLogin(options)
	shareRouteLogin(options)
	return options, errors.Join(o.setStoreDir(options), o.setListen(options))
}

func badFile(path string, err error) error {
	return fmt.Errorf("cannot use NATSLOCK_EMBEDDED_CONFIG=%s: %s", path, redact(strings.TrimSpace(err.Error())))
}

func (o Options) setStoreDir(options *server.Options) (err error) {
	if options.StoreDir != "" && o.DataDir != "" && filepath.Clean(options.StoreDir) != filepath.Clean(o.DataDir) {
		return fmt.Errorf("NATSLOCK_DATA_DIR is %s, but store_dir in %s is %s; keep one of them", o.DataDir, o.ConfigFile, options.StoreDir)
	}
	if options.StoreDir = cmp.Or(options.StoreDir, o.DataDir); options.StoreDir == "" {
		if options.StoreDir, err = connect.StateDir(); err != nil {
			return fmt.Errorf("%w; set NATSLOCK_DATA_DIR", err)
		}
	}
	return nil
}

// setListen prefers the setting to the file, and the file to the default.
func (o Options) setListen(options *server.Options) error {
	if strings.EqualFold(o.Listen, Off) {
		options.DontListen, options.Host = true, loopback
		return nil
	}
	if o.Listen == "" && (options.Port != 0 || options.Host != "") {
		return nil
	}
	host, portText, err := net.SplitHostPort(cmp.Or(o.Listen, defaultListen))
	port, badPort := strconv.ParseUint(portText, 10, 16)
	if err != nil || badPort != nil {
		return fmt.Errorf("NATSLOCK_EMBEDDED_LISTEN must be a host and port such as %s, or %s", defaultListen, Off)
	}
	options.Host, options.Port = host, cmp.Or(int(port), server.RANDOM_PORT)
	return nil
}

func (o Options) demandLogin(options *server.Options) {
	switch {
	case namesUsers(options):
	case o.Login.Password != "":
		options.Username, options.Password = o.Login.User, string(o.Login.Password)
	default:
		options.Authorization = string(o.Login.Token)
	}
}

func namesUsers(o *server.Options) bool {
	return len(o.Users)+len(o.Nkeys)+len(o.TrustedOperators)+len(o.TrustedKeys) > 0 || o.Username+o.Authorization != ""
}

// shareRouteLogin gives the cluster's own user and password to routes that have none, so a file states them once.
func shareRouteLogin(o *server.Options) {
	for _, route := range o.Routes {
		if route.User == nil && o.Cluster.Username != "" {
			route.User = url.UserPassword(o.Cluster.Username, o.Cluster.Password)
		}
	}
}
