// Package environ reads NATSLOCK_ settings from the environment, with errors that a person can act on.
package environ

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/kelseyhightower/envconfig"
)

// Prefix begins the name of every setting.
const Prefix = "NATSLOCK"

// Read fills the struct that spec points to, as envconfig does.
func Read[T any](spec *T) error {
	err := envconfig.Process(Prefix, spec)
	if bad, ok := errors.AsType[*envconfig.ParseError](err); ok {
		return fmt.Errorf("%s=%q %s", bad.KeyName, bad.Value, advice(bad))
	}
	trimText(reflect.ValueOf(spec).Elem())
	return err
}

func advice(bad *envconfig.ParseError) string {
	if bad.TypeName == "bool" {
		return "must be true or false"
	}
	return bad.Err.Error()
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
