// Drives kafkajs. ../README.md has the command line.
import { Buffer } from "node:buffer";
import { randomUUID } from "node:crypto";
import process from "node:process";
import { createInterface } from "node:readline";
import kafkajs from "kafkajs";

const CODECS = { none: kafkajs.CompressionTypes.None, gzip: kafkajs.CompressionTypes.GZIP };
const RETRY_BACKOFF_MS = 300;

const decode = (word) => (word === "-" ? null : Buffer.from(word, "hex"));
const encode = (bytes) => (bytes === null ? "-" : bytes.toString("hex"));
const emit = (event) => process.stdout.write(`${event.replaceAll("\n", " ")}\n`);

// kafkajs leaves batching to the application: each call is one request to each leader.
class Producer {
  #batch = [];
  #batchBytes = 0;
  #transaction = null;

  constructor(kafka, settings) {
    this.settings = settings;
    const tuned = {
      idempotent: true,
      maxInFlightRequests: 1,
      transactionalId: settings.transactional_id,
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
      retry: {
        retries: Math.ceil(settings.timeout_ms / RETRY_BACKOFF_MS),
        maxRetryTime: RETRY_BACKOFF_MS,
      },
    };
    this.client = kafka.producer(settings.defaults ? { createPartitioner: tuned.createPartitioner } : tuned);
  }

  async send(index, partition, key, value) {
    this.#batch.push({ index, message: { partition, key, value } });
    this.#batchBytes += (key?.length ?? 0) + (value?.length ?? 0);
    if (this.#batchBytes >= this.settings.batch_bytes) await this.flush();
  }

  async flush() {
    const batch = this.#batch.splice(0);
    this.#batchBytes = 0;
    if (batch.length === 0) return;
    try {
      const responses = await (this.#transaction ?? this.client).send({
        topic: this.settings.topic,
        compression: CODECS[this.settings.codec],
        messages: batch.map(({ message }) => message),
      });
      // kafkajs gives only each partition's base offset.
      const offsets = new Map(responses.map(({ partition, baseOffset }) => [partition, Number(baseOffset)]));
      for (const { index, message } of batch) {
        const offset = offsets.get(message.partition);
        offsets.set(message.partition, offset + 1);
        emit(`acked ${index} ${offset}`);
      }
    } catch (error) {
      for (const { index } of batch) emit(`failed ${index} ${error}`);
    }
  }

  async begin() {
    this.#transaction = await this.client.transaction();
  }

  async commit() {
    await this.#transaction.commit();
  }

  async abort() {
    await this.#transaction.abort();
  }
}

async function produce(kafka, settings) {
  if (!(settings.codec in CODECS)) throw new Error(`kafkajs has no ${settings.codec}`);
  const producer = new Producer(kafka, settings);
  await producer.client.connect();
  let sent = 0;
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, partition, key, value] = line.split(" ");
    if (command === "send") {
      await producer.send(sent++, Number(partition), decode(key), decode(value));
    } else {
      await producer[command]().catch((error) => emit(`error ${command}: ${error}`));
    }
  }
  await producer.client.disconnect();
}

// kafkajs reads only as a member of a group, so it gets a group of its own.
async function consume(kafka, { topic, partitions, offset, isolation }) {
  const wanted = partitions.split(",").map(Number);
  const consumer = kafka.consumer({
    groupId: randomUUID(),
    readUncommitted: isolation === "read_uncommitted",
    // Each round waits for the slowest broker, by default five seconds.
    maxWaitTimeInMs: 500,
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => emit(`error ${payload.error}`));
  await consumer.connect();
  await consumer.subscribe({ topics: [topic] });
  const running = consumer.run({
    autoCommit: false,
    eachMessage: async ({ partition, message }) => {
      if (!wanted.includes(partition)) return;
      emit(`record ${partition} ${message.offset} ${encode(message.key)} ${encode(message.value)}`);
    },
  });
  for (const partition of wanted) consumer.seek({ topic, partition, offset });
  await running;
}

const [mode, ...pairs] = process.argv.slice(2);
const settings = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/, 2)));
const kafka = new kafkajs.Kafka({
  brokers: settings.bootstrap.split(","),
  logLevel: kafkajs.logLevel.WARN,
  // The default logger writes to standard output, where the events go.
  logCreator: () => (entry) => process.stderr.write(`${JSON.stringify(entry.log)}\n`),
});
await { produce, consume }[mode](kafka, settings);
