package main

import (
	"context"
	"errors"
	"log"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
)

// kafka-go's Writer has neither idempotence nor transactions.
type kafkaGoProducer struct {
	writer     *kafka.Writer
	unresolved sync.WaitGroup
}

func newKafkaGoProducer(s settings) producer {
	p := &kafkaGoProducer{}
	p.writer = &kafka.Writer{
		Addr:        kafka.TCP(s.brokers()...),
		Topic:       s["topic"],
		Balancer:    kafka.BalancerFunc(func(message kafka.Message, _ ...int) int { return message.Partition }),
		Async:       true,
		Completion:  p.resolve,
		ErrorLogger: log.Default(),
	}
	if !s.hasDefaults() {
		p.writer.RequiredAcks = kafka.RequireAll
		p.writer.BatchBytes = int64(s.batchBytes())
		p.writer.BatchSize = s.batchBytes() // a count of records, set so that the bytes decide
		p.writer.BatchTimeout = 50 * time.Millisecond
		p.writer.MaxAttempts = s.attempts()
		check(p.writer.Compression.UnmarshalText([]byte(s["codec"])))
	}
	return p
}

func (p *kafkaGoProducer) send(index int, partition int32, key, value []byte) {
	p.unresolved.Add(1)
	message := kafka.Message{Partition: int(partition), Key: key, Value: value, WriterData: index}
	if err := p.writer.WriteMessages(context.Background(), message); err != nil {
		p.resolve([]kafka.Message{message}, err)
	}
}

func (p *kafkaGoProducer) resolve(messages []kafka.Message, err error) {
	for _, message := range messages {
		reportOutcome(message.WriterData.(int), message.Offset, err)
		p.unresolved.Done()
	}
}

func (p *kafkaGoProducer) flush() error {
	p.unresolved.Wait()
	return nil
}

func (p *kafkaGoProducer) begin() error  { return errors.ErrUnsupported }
func (p *kafkaGoProducer) commit() error { return errors.ErrUnsupported }
func (p *kafkaGoProducer) abort() error  { return errors.ErrUnsupported }

func consumeWithKafkaGo(s settings) {
	for _, partition := range s.partitions() {
		config := kafka.ReaderConfig{
			Brokers:     s.brokers(),
			Topic:       s["topic"],
			Partition:   int(partition),
			ErrorLogger: log.Default(),
		}
		if s.readCommitted() {
			config.IsolationLevel = kafka.ReadCommitted
		}
		reader := kafka.NewReader(config)
		check(reader.SetOffset(s.offset()))
		go func() {
			for {
				if message, err := reader.ReadMessage(context.Background()); err != nil {
					emit("error %v", err)
				} else {
					reportRecord(partition, message.Offset, message.Key, message.Value)
				}
			}
		}()
	}
}
