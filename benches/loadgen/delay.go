package main

import (
	"bytes"
	"net"
	"syscall"
	"time"
)

// delay relays connections, and holds every byte for half of the round trip in each direction.
func delay(given job) {
	listener := must(net.Listen("tcp", given.Listen))
	oneWay := time.Duration(given.RoundTripMs) * time.Millisecond / 2
	go func() {
		for {
			client, server := must(listener.Accept()), must(net.Dial("tcp", given.Address))
			go carry(client, server, oneWay)
			go carry(server, client, oneWay)
		}
	}()
	goOn()
}

func carry(from, to net.Conn, oneWay time.Duration) {
	type parcel struct {
		bytes []byte
		due   time.Time
	}
	underWay := make(chan parcel, 1024)
	go func() {
		defer close(underWay)
		buffer := make([]byte, 256<<10)
		for {
			length, err := from.Read(buffer)
			if err != nil {
				return
			}
			underWay <- parcel{bytes.Clone(buffer[:length]), time.Now().Add(oneWay)}
		}
	}()
	defer to.Close()
	for next := range underWay {
		// time.Sleep may overshoot by a millisecond.
		for left := time.Until(next.due); left > 0; left = time.Until(next.due) {
			span := syscall.NsecToTimespec(left.Nanoseconds())
			_ = syscall.Nanosleep(&span, nil)
		}
		// After a failure, the other direction's read fails too, and closes `from`.
		_, _ = to.Write(next.bytes)
	}
}
