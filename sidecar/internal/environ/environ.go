// Package environ reads NATSLOCK_ settings from the environment, with errors that a person can act on.
package environ

import (
	"errors"
	"fmt"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/kelseyhightower/envconfig"
)

// Prefix begins the name of every setting.
const Prefix = "NATSLOCK"

// Read fills the struct that spec points to, as envconfig does.
func Read[T any](spec *T) error {
	err := envconfig.Process(Prefix, spec)
	if bad, ok := errors.AsType[*envconfig.ParseError](err); ok {
		return fmt.Errorf("%s=%q %w", bad.KeyName, bad.Value, bad.Err)
	}
	trimText(reflect.ValueOf(spec).Elem())
	return err
}

// Toggle is a yes or no that may be unset.
type Toggle int

// The values of a Toggle.
const (
	Unset Toggle = iota
	On
	Off
)

// Decode reads a variable's value.
func (t *Toggle) Decode(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "":
	case "true", "1", "yes", "on":
		*t = On
	case "false", "0", "no", "off":
		*t = Off
	default:
		return errors.New("must be true or false")
	}
	return nil
}

// SplitAddress reads a host and port to listen on.
func SplitAddress(address string) (host string, port int, ok bool) {
	host, digits, _ := net.SplitHostPort(address)
	number, err := strconv.ParseUint(digits, 10, 16)
	return host, int(number), err == nil
}

// trimText drops what an editor or a secret's file leaves around a value: a carriage return, a newline, a space.
func trimText(v reflect.Value) {
	switch {
	case v.Kind() == reflect.String && v.CanSet():
		v.SetString(strings.TrimSpace(v.String()))
	case v.Kind() == reflect.Struct:
		for _, field := range v.Fields() {
			trimText(field)
		}
	}
}

// Names returns the variables that Read takes for the struct that spec points to.
func Names[T any](spec *T) []string {
	var names strings.Builder
	_ = envconfig.Usagef(Prefix, spec, &names, "{{range .}}{{.Key}} {{end}}") // fails only for a spec that Read refuses
	return strings.Fields(names.String())
}

// Strangers returns the variables that look like settings, in any case or behind a byte order mark, but are not known.
func Strangers(known []string) (names []string) {
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		bare := strings.TrimPrefix(strings.ToUpper(strings.TrimLeft(name, "\ufeff \t")), "EXPORT ")
		if strings.HasPrefix(bare, Prefix+"_") && !slices.Contains(known, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
