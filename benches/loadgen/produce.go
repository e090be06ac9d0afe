package main

import (
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const inFlight = 5

// A producer is idempotent. Each of its requests has one batch for every partition of the topic.
type producer struct {
	*connection
	pool     []batch
	request  *kmsg.ProduceRequest
	id       int64
	epoch    int16
	sequence int32
	sent     int
	tally
}

// newProducer returns once its first request has succeeded. No later one may fail.
func newProducer(to route, pool []batch) *producer {
	p := &producer{connection: connect(to), pool: pool, request: kmsg.NewPtrProduceRequest()}
	insist("InitProducerId", func() int16 {
		answer := p.ask(kmsg.NewPtrInitProducerIDRequest()).(*kmsg.InitProducerIDResponse)
		p.id, p.epoch = answer.ProducerID, answer.ProducerEpoch
		return answer.ErrorCode
	})

	partitions := make([]kmsg.ProduceRequestTopicPartition, len(p.topic.Partitions))
	for number := range partitions {
		partitions[number].Partition = int32(number)
	}
	p.request.Acks, p.request.TimeoutMillis = -1, 30_000
	p.request.Topics = []kmsg.ProduceRequestTopic{{Topic: to.Topic, TopicID: p.topic.TopicID, Partitions: partitions}}
	p.fill()
	insist("Produce", p.roundTrip)
	return p
}

// fill puts the next batches into the request.
func (p *producer) fill() {
	partitions := p.request.Topics[0].Partitions
	for number := range partitions {
		next := &p.pool[(p.sent+number)%len(p.pool)]
		partitions[number].Records = next.stamp(partitions[number].Records, p.id, p.epoch, p.sequence)
		p.add(next.tally)
	}
	p.sequence += int32(p.pool[0].Sent.Records)
	p.sent++
}

// outcome is the first error code in the next answer.
func (p *producer) outcome() int16 {
	for _, partition := range p.receive(p.request).(*kmsg.ProduceResponse).Topics[0].Partitions {
		if partition.ErrorCode != 0 {
			return partition.ErrorCode
		}
	}
	return 0
}

func (p *producer) roundTrip() int16 {
	p.send(p.request)
	return p.outcome()
}

// stream keeps five requests in flight, until `total` have been sent and answered.
func (p *producer) stream(total int) {
	for answered := p.sent; answered < total; answered++ {
		for p.sent < min(total, answered+inFlight) {
			p.fill()
			p.send(p.request)
		}
		refuse("Produce", p.outcome())
	}
}

func newProducers(given job) []*producer {
	pool, producers := readPool(given), make([]*producer, given.Connections)
	for number := range producers {
		producers[number] = newProducer(given.route, pool)
	}
	return producers
}

// produce reports what it wrote, and its records a second from each producer's second request on.
func produce(given job) {
	var before, after tally
	var running sync.WaitGroup
	producers := newProducers(given)
	start := time.Now()
	for _, p := range producers {
		before.add(p.tally)
		running.Go(func() { p.stream(given.Requests) })
	}
	running.Wait()
	seconds := time.Since(start).Seconds()
	for _, p := range producers {
		after.add(p.tally)
	}
	report(struct {
		tally
		Rate float64 `json:"rate"`
	}{after, float64(after.Sent.Records-before.Sent.Records) / seconds})
}

// flood produces as fast as it can.
func flood(given job) {
	for _, p := range newProducers(given) {
		go p.stream(math.MaxInt)
	}
	goOn()
}

// idle keeps connections open that have each produced one batch.
func idle(given job) {
	producers := newProducers(given)
	goOn()
	runtime.KeepAlive(producers)
}
