package main

import (
	"context"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var franzCodecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func newFranzClient(s settings, options ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(append(options,
		kgo.SeedBrokers(s.brokers()...),
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		// Every retry waits for fresh metadata, by default for up to five seconds.
		kgo.MetadataMinAge(retryBackoff),
	)...))
}

type franzProducer struct{ client *kgo.Client }

func newFranzProducer(s settings) producer {
	options := []kgo.Opt{
		kgo.DefaultProduceTopic(s["topic"]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}
	if !s.hasDefaults() {
		options = append(options,
			kgo.ProducerBatchCompression(franzCodecs[s["codec"]]),
			kgo.ProducerBatchMaxBytes(int32(s.batchBytes())),
			kgo.ProducerLinger(50*time.Millisecond),
			kgo.RecordDeliveryTimeout(s.timeout()),
		)
	}
	if id := s["transactional_id"]; id != "" {
		options = append(options, kgo.TransactionalID(id))
	}
	return franzProducer{newFranzClient(s, options...)}
}

func (p franzProducer) send(index int, partition int32, key, value []byte) {
	record := &kgo.Record{Partition: partition, Key: key, Value: value}
	p.client.Produce(context.Background(), record, func(r *kgo.Record, err error) { reportOutcome(index, r.Offset, err) })
}

func (p franzProducer) flush() error { return p.client.Flush(context.Background()) }
func (p franzProducer) begin() error { return p.client.BeginTransaction() }
func (p franzProducer) commit() error {
	return p.client.EndTransaction(context.Background(), kgo.TryCommit)
}
func (p franzProducer) abort() error {
	return p.client.EndTransaction(context.Background(), kgo.TryAbort)
}

func consumeWithFranz(s settings) {
	offsets := map[int32]kgo.Offset{}
	for _, partition := range s.partitions() {
		offsets[partition] = kgo.NoResetOffset().At(s.offset())
	}
	isolation := kgo.ReadUncommitted()
	if s.readCommitted() {
		isolation = kgo.ReadCommitted()
	}
	client := newFranzClient(s,
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{s["topic"]: offsets}),
		kgo.FetchIsolationLevel(isolation),
	)
	for {
		fetches := client.PollFetches(context.Background())
		fetches.EachError(func(_ string, _ int32, err error) { emit("error %v", err) })
		fetches.EachRecord(func(r *kgo.Record) { reportRecord(r.Partition, r.Offset, r.Key, r.Value) })
	}
}
