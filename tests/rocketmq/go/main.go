// Command scenarios runs the scenarios of RocketMQ's Go client. See ../README.md.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const timeLimit = 240 * time.Second

// A scenario passes unless its script panics.
type scenario struct {
	name   string
	script func(*stage)
	// The only server that it runs against, "apogee" or "rocketmq"; empty for both.
	only string
}

func main() {
	rlog.SetLogLevel("warn")
	var running sync.WaitGroup
	for _, list := range [][]scenario{sendScenarios, exchangeScenarios, pushScenarios, retryScenarios, pullScenarios, adminScenarios, apogeeScenarios, failoverScenarios} {
		for _, each := range list {
			each.name = "go/" + each.name
			suits := each.only == "" || each.only == os.Getenv("SCENARIOS_SERVER") && os.Getenv("SCENARIOS_COMMON") == ""
			if suits && strings.Contains(each.name, os.Getenv("SCENARIOS_FILTER")) {
				running.Add(1)
				go func() {
					defer running.Done()
					report(each)
				}()
			}
		}
	}
	running.Wait()
}

func report(each scenario) {
	start := time.Now()
	outcome := make(chan string, 1)
	go func() {
		defer func() { outcome <- describe(recover()) }()
		s := newStage(each.name)
		defer s.close()
		each.script(s)
	}()
	var failure string
	select {
	case failure = <-outcome:
	case <-time.After(timeLimit):
		failure = fmt.Sprint(": still running after ", timeLimit)
	}
	verdict := "ok"
	if failure != "" {
		verdict = "FAIL"
	}
	fmt.Printf("%-4s %s (%.1f s)%s\n", verdict, each.name, time.Since(start).Seconds(), failure)
}

// describe puts a panic on one line, with the line of the scenario that it came from.
func describe(problem any) string {
	if problem == nil {
		return ""
	}
	text := ": " + strings.ReplaceAll(fmt.Sprint(problem), "\n", " | ")
	for depth := 0; ; depth++ {
		_, file, line, found := runtime.Caller(depth)
		if !found {
			return text
		}
		if strings.HasSuffix(file, "_scenarios.go") {
			return fmt.Sprintf("%s [%s:%d]", text, file[strings.LastIndex(file, "/")+1:], line)
		}
	}
}
