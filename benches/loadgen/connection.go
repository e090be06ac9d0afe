package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	name     = "weir-bench"
	patience = 2 * time.Minute
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(name))

// A connection uses the newest version of each request that both ends know, as clients do.
type connection struct {
	socket      net.Conn
	reader      *bufio.Reader
	versions    map[int16]int16
	correlation int32
	out, in     []byte
	topic       kmsg.MetadataResponseTopic
}

func dial(to route) net.Conn {
	if to.Authority == "" {
		return must(net.Dial("tcp", to.Address))
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(must(os.ReadFile(to.Authority)))
	// Java and librdkafka fill their records from the start too.
	return must(tls.Dial("tcp", to.Address, &tls.Config{RootCAs: trusted, DynamicRecordSizingDisabled: true}))
}

func connect(to route) *connection {
	socket := dial(to)
	c := &connection{socket: socket, reader: bufio.NewReader(socket), versions: map[int16]int16{18: 3}}

	hello := kmsg.NewPtrApiVersionsRequest()
	hello.ClientSoftwareName, hello.ClientSoftwareVersion = name, "1"
	for _, api := range c.ask(hello).(*kmsg.ApiVersionsResponse).ApiKeys {
		c.versions[api.ApiKey] = api.MaxVersion
	}

	metadata := kmsg.NewPtrMetadataRequest()
	metadata.Topics = []kmsg.MetadataRequestTopic{{Topic: &to.Topic}}
	c.topic = c.ask(metadata).(*kmsg.MetadataResponse).Topics[0]
	refuse("Metadata", c.topic.ErrorCode)
	return c
}

func (c *connection) send(request kmsg.Request) {
	request.SetVersion(min(request.MaxVersion(), c.versions[request.Key()]))
	c.correlation++
	c.out = formatter.AppendRequest(c.out[:0], request, c.correlation)
	check(c.socket.SetDeadline(time.Now().Add(patience)))
	must(c.socket.Write(c.out))
}

// receive reads the next answer, whose bytes last until the one after it is read.
func (c *connection) receive(request kmsg.Request) kmsg.Response {
	var prefix [4]byte
	must(io.ReadFull(c.reader, prefix[:]))
	length := int(binary.BigEndian.Uint32(prefix[:]))
	c.in = slices.Grow(c.in[:0], length)[:length]
	must(io.ReadFull(c.reader, c.in))

	response, body := request.ResponseKind(), c.in[4:]
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's tagged fields, of which there are none.
	}
	check(response.ReadFrom(body))
	return response
}

func (c *connection) ask(request kmsg.Request) kmsg.Response {
	c.send(request)
	return c.receive(request)
}

func refuse(api string, code int16) {
	if code != 0 {
		fail("%s was answered with error %d", api, code)
	}
}

// insist repeats an attempt that a new broker or topic may turn away at first.
func insist(api string, attempt func() int16) {
	deadline := time.Now().Add(patience / 4)
	code := attempt()
	for code != 0 && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
		code = attempt()
	}
	refuse(api, code)
}
