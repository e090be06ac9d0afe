// The benchmarks' load: an idempotent producer and a consumer that speak Kafka's protocol directly.
// Batches are built once, so every relay gets the same requests, and the load takes little of the
// cores that it shares with them.
//
// Usage: loadgen COMMAND JOB, where JOB is JSON. A command prints one line of JSON. Those that
// go on afterwards end with their standard input.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// A route is the address of the one broker, or of a relay to it, and a topic there.
type route struct {
	Address, Topic string
	Authority      string // With this certificate file, the connection uses TLS.
}

type job struct {
	route
	Routes      []route
	Records     string // The file that readPool reads.
	Batch       int    // Records in a batch.
	Codec       string
	Requests    int // On each connection.
	Connections int
	Listen      string
	RoundTripMs int `json:"round_trip_ms"`
}

var commands = map[string]func(job){
	"produce": produce,
	"flood":   flood,
	"idle":    idle,
	"latency": latency,
	"fetch":   fetch,
	"delay":   delay,
}

func main() {
	if len(os.Args) != 3 || commands[os.Args[1]] == nil {
		fail("usage: loadgen produce|flood|idle|latency|fetch|delay JOB")
	}
	var given job
	check(json.Unmarshal([]byte(os.Args[2]), &given))
	commands[os.Args[1]](given)
}

func report(result any) {
	check(json.NewEncoder(os.Stdout).Encode(result))
}

// goOn says that the command is under way, and returns when its caller has had enough.
func goOn() {
	report(struct{}{})
	must(io.Copy(io.Discard, os.Stdin))
}

func fail(format string, values ...any) {
	fmt.Fprintf(os.Stderr, "loadgen: "+format+"\n", values...)
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
