package main

import (
	"encoding/hex"
	"fmt"
	"log"
	"strconv"
	"strings"
	"time"
)

type settings map[string]string

func parseSettings(arguments []string) settings {
	s := settings{}
	for _, argument := range arguments {
		name, value, _ := strings.Cut(argument, "=")
		s[name] = value
	}
	return s
}

func (s settings) brokers() []string   { return strings.Split(s["bootstrap"], ",") }
func (s settings) batchBytes() int     { return number(s["batch_bytes"]) }
func (s settings) offset() int64       { return int64(number(s["offset"])) }
func (s settings) readCommitted() bool { return s["isolation"] == "read_committed" }

func (s settings) hasDefaults() bool { return s["defaults"] == "true" }

func (s settings) timeout() time.Duration {
	return time.Duration(number(s["timeout_ms"])) * time.Millisecond
}

func (s settings) partitions() (partitions []int32) {
	for word := range strings.SplitSeq(s["partitions"], ",") {
		partitions = append(partitions, int32(number(word)))
	}
	return partitions
}

// Clients that count attempts instead of time get timeout / retryBackoff of them.
const retryBackoff = 100 * time.Millisecond

func (s settings) attempts() int { return int(s.timeout() / retryBackoff) }

func number(word string) int { return must(strconv.Atoi(word)) }

func decode(word string) []byte {
	if word == "-" {
		return nil
	}
	return must(hex.DecodeString(word))
}

func encode(data []byte) string {
	if data == nil {
		return "-"
	}
	return hex.EncodeToString(data)
}

func emit(format string, arguments ...any) {
	fmt.Println(strings.ReplaceAll(fmt.Sprintf(format, arguments...), "\n", " "))
}

func reportOutcome(index int, offset int64, err error) {
	if err == nil {
		emit("acked %d %d", index, offset)
	} else {
		emit("failed %d %v", index, err)
	}
}

func reportRecord(partition int32, offset int64, key, value []byte) {
	emit("record %d %d %s %s", partition, offset, encode(key), encode(value))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
