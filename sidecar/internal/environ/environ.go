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

// Read fills the struct that spec points to, as envconfig does. A field with an envconfig tag has two names:
// the tag after [Prefix], and the tag alone. The second is read if the first is unset or blank.
func Read[T any](spec *T) error {
	err := envconfig.Process(Prefix, spec)
	if bad, ok := errors.AsType[*envconfig.ParseError](err); ok {
		return badValue(nameInUse(bad.KeyName), bad.Err)
	} else if err != nil {
		return err
	}
	return finishFields(reflect.ValueOf(spec).Elem())
}

// Value returns a variable without the white space that an editor or a secret's file leaves around it.
func Value(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func nameInUse(long string) string {
	if Value(long) == "" {
		return strings.TrimPrefix(long, Prefix+"_")
	}
	return long
}

func badValue(name string, err error) error {
	return fmt.Errorf("%s=%q %w", name, os.Getenv(name), err)
}

// finishFields trims text, and reads the fields with two names again, since envconfig lets an empty variable hide the second.
func finishFields(spec reflect.Value) error {
	for field, value := range spec.Fields() {
		var err error
		switch tag := field.Tag.Get("envconfig"); {
		case tag != "":
			err = set(value, nameInUse(Prefix+"_"+tag))
		case value.Kind() == reflect.String:
			value.SetString(strings.TrimSpace(value.String()))
		case value.Kind() == reflect.Struct:
			err = finishFields(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// set reads a variable into a field that is text or has a Decode method.
func set(field reflect.Value, name string) error {
	decoder, ok := reflect.TypeAssert[envconfig.Decoder](field.Addr())
	if !ok {
		field.SetString(Value(name))
	} else if err := decoder.Decode(Value(name)); err != nil {
		return badValue(name, err)
	}
	return nil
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

// Names returns the variables that Read takes for the struct that spec points to.
func Names[T any](spec *T) []string {
	var names strings.Builder
	_ = envconfig.Usagef(Prefix, spec, &names, "{{range .}}{{.Key}} {{end}}") // fails only for a spec that Read refuses
	return strings.Fields(names.String())
}

// Unknown returns the variables that look like settings, in any case or behind a byte order mark, but are not known.
func Unknown(known []string) (names []string) {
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
