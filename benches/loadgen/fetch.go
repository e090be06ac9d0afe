package main

import "github.com/twmb/franz-go/pkg/kmsg"

const fetchBytes = 1 << 20

// fetch reads each partition from offset 0 to its end, and reports the contents.
func fetch(given job) {
	var found contents
	c := connect(given.route)
	for number := range c.topic.Partitions {
		request, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.PartitionMaxBytes = int32(number), fetchBytes
		request.MaxBytes, request.MinBytes = 50*fetchBytes, 1
		request.Topics = []kmsg.FetchRequestTopic{{Topic: given.Topic, TopicID: c.topic.TopicID}}
		for end := int64(1); partition.FetchOffset < end; {
			request.Topics[0].Partitions = []kmsg.FetchRequestTopicPartition{partition}
			answer := c.ask(request).(*kmsg.FetchResponse)
			refuse("Fetch", answer.ErrorCode)
			part := answer.Topics[0].Partitions[0]
			refuse("Fetch", part.ErrorCode)
			partition.FetchOffset = found.addBatches(part.RecordBatches, partition.FetchOffset)
			end = part.HighWatermark
		}
	}
	report(found)
}
