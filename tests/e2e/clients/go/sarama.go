package main

import (
	"log"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

func newSaramaConfig(s settings) *sarama.Config {
	sarama.Logger = log.Default()
	config := sarama.NewConfig()
	if version := s["option.version"]; version != "" {
		config.Version = must(sarama.ParseKafkaVersion(version))
	}
	if id := s["option.client_id"]; id != "" {
		config.ClientID = id
	}
	return config
}

type saramaProducer struct {
	client     sarama.AsyncProducer
	topic      string
	unresolved sync.WaitGroup
}

func tuneSaramaProducer(config *sarama.Config, s settings) {
	check(config.Producer.Compression.UnmarshalText([]byte(s["codec"])))
	config.Net.MaxOpenRequests = 1 // sarama demands it of idempotent producers
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Transaction.ID = s["transactional_id"]
	config.Producer.MaxMessageBytes = s.batchBytes()
	config.Producer.Flush.Frequency = 50 * time.Millisecond
	config.Producer.Retry.Backoff = retryBackoff
	config.Producer.Retry.Max = s.attempts()
	if retries := s["option.retries"]; retries != "" {
		config.Producer.Retry.Max = number(retries)
	}
	config.Metadata.Retry.Backoff = retryBackoff
	config.Metadata.Retry.Max = s.attempts()
}

func newSaramaProducer(s settings) producer {
	config := newSaramaConfig(s)
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	if !s.hasDefaults() {
		tuneSaramaProducer(config, s)
	}
	p := &saramaProducer{client: must(sarama.NewAsyncProducer(s.brokers(), config)), topic: s["topic"]}
	go func() {
		for {
			select {
			case message := <-p.client.Successes():
				reportOutcome(message.Metadata.(int), message.Offset, nil)
			case failure := <-p.client.Errors():
				reportOutcome(failure.Msg.Metadata.(int), -1, failure.Err)
			}
			p.unresolved.Done()
		}
	}()
	return p
}

func (p *saramaProducer) send(index int, partition int32, key, value []byte) {
	p.unresolved.Add(1)
	p.client.Input() <- &sarama.ProducerMessage{
		Topic:     p.topic,
		Partition: partition,
		Key:       sarama.ByteEncoder(key),
		Value:     sarama.ByteEncoder(value),
		Metadata:  index,
	}
}

func (p *saramaProducer) flush() error {
	p.unresolved.Wait()
	return nil
}

func (p *saramaProducer) begin() error  { return p.client.BeginTxn() }
func (p *saramaProducer) commit() error { return p.client.CommitTxn() }
func (p *saramaProducer) abort() error  { return p.client.AbortTxn() }

func consumeWithSarama(s settings) {
	config := newSaramaConfig(s)
	config.Consumer.Return.Errors = true
	if s.readCommitted() {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	client := must(sarama.NewConsumer(s.brokers(), config))
	for _, partition := range s.partitions() {
		consumer := must(client.ConsumePartition(s["topic"], partition, s.offset()))
		go func() {
			for message := range consumer.Messages() {
				reportRecord(message.Partition, message.Offset, message.Key, message.Value)
			}
		}()
		go func() {
			for err := range consumer.Errors() {
				emit("error %v", err)
			}
		}()
	}
}
