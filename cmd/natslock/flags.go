package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// nonEmpty is a text flag that refuses "", which is mostly a shell variable that was not set.
// Taken as absent, it would widen a request or send it elsewhere.
type nonEmpty struct{ value *string }

func (f nonEmpty) Set(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("it is empty; is a shell variable not set?")
	}
	*f.value = text
	return nil
}

func (f nonEmpty) String() string { return *f.value }
func (nonEmpty) Type() string     { return "text" }

// wholeNumber is a decimal flag with a range. It also refuses a 0 that the protocol would take as absent.
type wholeNumber[T int | uint64] struct {
	value       *T
	least, most T
}

func (f wholeNumber[T]) Set(text string) error {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < int64(f.least) || n > int64(f.most) {
		return fmt.Errorf("give a whole number from %d to %d", f.least, f.most)
	}
	*f.value = T(n)
	return nil
}

func (f wholeNumber[T]) String() string { return fmt.Sprint(*f.value) }
func (wholeNumber[T]) Type() string     { return "number" }
