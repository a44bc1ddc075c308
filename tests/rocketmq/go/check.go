package main

import (
	"fmt"
	"os"
	"reflect"
	"time"
)

// The client polls routes and sends heartbeats only every 30 s, so a wait must outlast that.
func patience() time.Duration {
	if chosen, err := time.ParseDuration(os.Getenv("SCENARIOS_PATIENCE") + "s"); err == nil {
		return chosen
	}
	return 60 * time.Second
}

func that(holds bool, expectation string, values ...any) {
	if !holds {
		panic("expected that " + fmt.Sprintf(expectation, values...))
	}
}

func equal[T any](what string, actual, expected T) {
	if !reflect.DeepEqual(actual, expected) {
		panic(fmt.Sprintf("%s: expected %v, got %v", what, expected, actual))
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// eventually repeats the step until it no longer panics. When patience runs out, the panic stands.
func eventually(step func()) {
	holds := func() (held bool) {
		defer func() { held = recover() == nil }()
		step()
		return
	}
	for deadline := time.Now().Add(patience()); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		if holds() {
			return
		}
	}
	step()
}
