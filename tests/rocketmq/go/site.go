package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
)

var sites atomic.Int32

// A site is an ApogeeMQ cluster of one set that a scenario has to itself, to configure and to break.
type site struct {
	// Its topics and clients are on the site.
	*stage
	// A loopback address that no other site has, even in another process.
	host    string
	brokers []*exec.Cmd
}

// program is one of ApogeeMQ's, which does not outlive this process.
func program(name string, arguments ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(os.Getenv("SCENARIOS_BINARIES"), name), arguments...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

// apogee runs a command that should succeed and print one object.
func (s *stage) apogee(arguments ...string) (printed map[string]any) {
	command := program("apogee", append(arguments, "--json", "--timeout", "30s", "-n", s.nameservers[0])...)
	var errors strings.Builder
	command.Stderr = &errors
	output, err := command.Output()
	that(err == nil, "apogee %s succeeds, but it said: %s%s", arguments[0], output, &errors)
	check(json.Unmarshal(output, &printed))
	return printed
}

func (s *stage) folder() string {
	folder := filepath.Join(os.Getenv("HOME"), s.name("site"))
	check(os.MkdirAll(folder, 0o700))
	return folder
}

// site starts a nameserver and so many brokers, of which every one waits for the others. The flags are for all.
func (s *stage) site(replicas int, flags ...string) *site {
	made := &site{stage: s, host: fmt.Sprintf("127.%d.%d.%d", 1+os.Getpid()/256%250, os.Getpid()%256, sites.Add(1))}
	s.nameservers = []string{made.host + ":19876"}
	made.start("apogee-nameserver", "nameserver", s.nameservers[0], flags)
	for id := range replicas {
		name := fmt.Sprint("broker-", id)
		own := []string{"--id", strconv.Itoa(id), "-n", s.nameservers[0], "--segment-size", "8MiB", "--delay-levels", "1s"}
		if id == 0 && replicas > 1 {
			own = append(own, "--role", "SYNC_MASTER")
		}
		address := fmt.Sprint(made.host, ":", 20911+10*id)
		made.brokers = append(made.brokers, made.start("apogee-broker", name, address, slices.Concat(own, flags)))
		eventually(func() {
			log := string(must(os.ReadFile(filepath.Join(s.folder(), name, "output.log"))))
			that(strings.Contains(log, "ready to serve"), "%s starts, but it said: %s", name, log)
		})
	}
	return made
}

func (s *site) start(name, role, address string, flags []string) *exec.Cmd {
	server := program(name, append(flags, "--listen", address, "--data-dir", "data", "--log-level", os.Getenv("SCENARIOS_LOG_LEVEL"))...)
	server.Dir = filepath.Join(s.folder(), role)
	check(os.MkdirAll(server.Dir, 0o700))
	log := must(os.Create(filepath.Join(server.Dir, "output.log")))
	defer log.Close()
	server.Stderr = log
	check(server.Start())
	s.endings = append(s.endings, server.Process.Kill)
	return server
}
