"""Field encryption through real brokers, with keys from files, the environment and a real Vault."""

import base64
import hmac
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import orders
from harness.cluster import Cluster
from harness.raw_broker import lose_answer
from harness.raw_messages import PRODUCE, Error
from harness.raw_scene import Scene, pipeline
from harness.records import Record, consume, produce
from harness.topologies import lease, topology
from harness.vault import Vault
from harness.wait import until
from harness.weir import StartWeir, Weir

ENCRYPT = '{ encrypt = { columns = ["card", "items.sku"], key = "cards" } }'
DECRYPT = '{ decrypt = { columns = ["card", "items.sku"], key = "cards", allow_anonymous = true } }'


@pytest.fixture(scope="module")
def vault(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Vault]:
    with Vault(tmp_path_factory.mktemp("vault")) as running:
        yield running


def both_ways(topic: str, source: str, on_fetch: str = "") -> str:
    return (
        f"[keys.cards]\n{source}\n"
        + orders.pipeline(topic, "produce", [ENCRYPT], "in")
        + orders.pipeline(topic, "fetch", [DECRYPT], "out", on_fetch)
    )


def restart(weir: Weir, toml: str | None = None) -> None:
    weir.kill()
    if toml:
        weir.configure(toml)
    weir.start()


def card_of(value: bytes | None) -> str:
    return str(orders.decode(value)["card"])


def opened(text: str, key_named: Callable[[bytes], bytes]) -> str:
    """Decrypts as docs/encryption.md says, with no code of weir's."""
    sealed = base64.b64decode(text, validate=True)
    assert sealed[:4] == b"\xc1\xe8\xab\x01"
    name, end = sealed[6 : 6 + sealed[5]], 6 + sealed[5] + 16
    key = hmac.digest(key_named(name), sealed[:end], "sha256")
    return AESGCM(key).decrypt(bytes(8) + sealed[end : end + 4], sealed[end + 4 :], None).decode()


def unwrapping(vault: Vault, key: str) -> Callable[[bytes], bytes]:
    def unwrap(name: bytes) -> bytes:
        text = f"vault:v{int.from_bytes(name[:4], 'big')}:{base64.b64encode(name[4:]).decode()}"
        answer = vault.post(f"transit/decrypt/{key}", ciphertext=text)
        return base64.b64decode(answer["data"]["plaintext"])

    return unwrap


def test_records_under_a_file_key_still_decrypt_after_a_rotation(
    cluster: Cluster, topic: str, schema_id: int, start_weir: StartWeir, tmp_path: Path
) -> None:
    old, new = os.urandom(32), os.urandom(32)
    (file := tmp_path / "old.key").write_bytes(base64.b64encode(old) + b"\r\n")
    sent = orders.records(orders.generate(200), schema_id)
    weir = start_weir(both_ways(topic, f'files = ["{file}"]'), env={"NEW_KEY": new.hex()})
    produce(weir.bootstrap, topic, sent[:100])
    restart(weir, both_ways(topic, f'secrets = ["${{NEW_KEY}}", "${{file:{file}}}"]'))
    produce(weir.bootstrap, topic, sent[100:])

    assert consume(weir.bootstrap, topic) == sent
    stored = [card_of(record.value) for record in consume(cluster.bootstrap, topic)]
    cards = [opened(text, lambda _: old) for text in stored[:100]]
    cards += [opened(text, lambda _: new) for text in stored[100:]]
    assert cards == [card_of(record.value) for record in sent]
    assert new.hex() not in weir.log() + weir.metrics().text


def test_vault_wraps_the_keys_across_a_rotation_and_can_retire_one(
    cluster: Cluster, topic: str, schema_id: int, start_weir: StartWeir, vault: Vault
) -> None:
    key, sent = vault.new_key(), orders.records(orders.generate(20), schema_id)
    weir = start_weir(both_ways(topic, vault.source(key), 'on_error = "skip"'))
    produce(weir.bootstrap, topic, sent[:10])
    vault.post(f"transit/keys/{key}/rotate")
    restart(weir)
    produce(weir.bootstrap, topic, sent[10:])

    assert consume(weir.bootstrap, topic) == consume(weir.bootstrap, topic) == sent
    assert 2 <= weir.metrics().total("weir_key_requests_total", key="cards", outcome="found") <= 3
    assert weir.metrics().total("weir_registry_request_duration_seconds_count") >= 1
    stored = [card_of(record.value) for record in consume(cluster.bootstrap, topic)]
    unwrap = unwrapping(vault, key)
    assert [opened(text, unwrap) for text in stored] == [card_of(record.value) for record in sent]

    vault.post(f"transit/keys/{key}/config", min_decryption_version=2)
    restart(weir)
    assert consume(weir.bootstrap, topic) == sent[10:]


def test_altered_and_forged_ciphertexts_are_dead_letters(
    cluster: Cluster, topic: str, schema_id: int, start_weir: StartWeir, vault: Vault
) -> None:
    dead, [good] = cluster.create_topic(), orders.records(orders.generate(1), schema_id)
    policy = f'on_error = "dead-letter"\ndead_letter_topic = "{dead}"'
    weir = start_weir(both_ways(topic, vault.source(vault.new_key()), policy))
    produce(weir.bootstrap, topic, [good])
    [stored] = consume(cluster.bootstrap, topic)
    sealed = base64.b64decode(card_of(stored.value))

    def altered(at: int) -> Record:
        card = base64.b64encode(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]).decode()
        order = orders.decode(stored.value) | {"card": card}
        return replace(stored, value=orders.encode(order, schema_id))

    bad = [altered(at) for at in range(len(sealed))]
    produce(cluster.bootstrap, topic, [*bad, stored], {"linger.ms": 200})
    assert consume(weir.bootstrap, topic) == [good, good]
    letters = consume(cluster.bootstrap, dead)
    assert {letter.value for letter in letters} == {record.value for record in bad}
    assert {letter.header("weir.error.class") for letter in letters} == {b"decrypt"}
    assert 1 <= weir.metrics().total("weir_key_requests_total", outcome="refused") < 20


def test_a_sealed_vault_is_an_outage_that_loses_and_leaks_nothing(
    cluster: Cluster, topic: str, schema_id: int, start_weir: StartWeir, vault: Vault
) -> None:
    sent, key = orders.records(orders.generate(30), schema_id), vault.new_key()
    token = vault.token_for(key)
    weir = start_weir(both_ways(topic, vault.source(key, token), 'on_error = "skip"'))
    produce(weir.bootstrap, topic, sent[:10])
    assert consume(weir.bootstrap, topic) == sent[:10]
    vault.seal()
    with ThreadPoolExecutor() as pool:
        try:
            produce(weir.bootstrap, topic, sent[10:20])
            assert consume(weir.bootstrap, topic) == sent[:20], "cached keys keep serving"
            restart(weir)
            writing = pool.submit(produce, weir.bootstrap, topic, sent[20:])
            reading = pool.submit(consume, weir.bootstrap, topic)
            until(
                lambda: (
                    (seen := weir.metrics()).total("weir_key_requests_total", outcome="failed") > 4
                    and seen.total("weir_fetch_stalls_total", reason="key_service") > 0
                ),
                "both clients to be held back",
            )
            assert not writing.done()
            assert not reading.done()
            assert len(consume(cluster.bootstrap, topic)) == 20
        finally:
            vault.unseal()
        writing.result()
        assert reading.result()[:20] == sent[:20]
    assert consume(weir.bootstrap, topic) == sent
    assert all(card_of(r.value).startswith("weirA") for r in consume(cluster.bootstrap, topic))
    assert "it may be sealed" in weir.log()
    assert token not in weir.log()


@pytest.mark.parametrize("mistake", ["token", "key"])
def test_a_wrong_token_or_key_name_makes_no_record_bad(
    topic: str, schema_id: int, start_weir: StartWeir, vault: Vault, mistake: str
) -> None:
    sent, key = orders.records(orders.generate(3), schema_id), vault.new_key()
    right = both_ways(topic, vault.source(key), 'on_error = "skip"')
    wrong = vault.source(key, "expired") if mistake == "token" else vault.source("not-there")
    weir = start_weir(right)
    produce(weir.bootstrap, topic, sent)
    restart(weir, both_ways(topic, wrong, 'on_error = "skip"'))
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(consume, weir.bootstrap, topic)
        until(lambda: weir.metrics().total("weir_fetch_stalls_total") > 1, "the consumer to wait")
        assert {"token": "the token has expired", "key": "may be missing"}[mistake] in weir.log()
        restart(weir, right)
        assert reading.result() == sent


@pytest.mark.parametrize("drops", [False, True], ids=["kept-whole", "renumbered"])
def test_a_retry_is_written_once_though_its_ciphertext_differs(
    scene: Scene, start_weir: StartWeir, vault: Vault, drops: bool
) -> None:
    """The answer is lost, weir is killed, and Vault is sealed when the retry first comes."""
    partition, broker, key = scene.partition(), scene.fake_broker(), vault.new_key()
    steps = [orders.FILTER] * drops + [ENCRYPT]
    toml = f"[keys.cards]\n{vault.source(key)}\n{pipeline(partition, steps=steps)}"
    weir = start_weir(toml, upstream=broker.bootstrap)
    producer = scene.producer(weir, partition)
    first, unknown, last = [producer.batch(scene.orders(made)) for made in ("kd", "dkk", "kdk")]
    producer.deliver(first)
    assert producer.errors(first) == [Error.NONE]
    broker.once(PRODUCE, lose_answer)
    with pytest.raises(ConnectionError):
        producer.send(unknown)
    vault.seal()
    try:
        restart(weir)
        producer.reconnect()
        assert producer.errors(unknown) == [Error.NOT_ENOUGH_REPLICAS]
    finally:
        vault.unseal()
    producer.deliver(unknown, last)

    sent = [orders.decode(r.value) for batch in (first, unknown, last) for r in batch.records]
    unwrap = unwrapping(vault, key)
    stored = [opened(card_of(record.value), unwrap) for record in scene.stored(partition)]
    assert stored == [order["card"] for order in sent if not drops or orders.is_kept(order)]


def test_a_topology_encrypts_and_decrypts(
    cluster: Cluster, topic: str, schema_id: int, start_weir: StartWeir, vault: Vault
) -> None:
    sealed, clear = cluster.create_topic(), cluster.create_topic()
    sent = orders.records(orders.generate(50), schema_id)
    produce(cluster.bootstrap, topic, sent)
    decrypt = DECRYPT.replace(", allow_anonymous = true", "")
    graph = topology(
        topic,
        'commit_interval = "100ms"',
        records=f'source = {{ topics = ["{topic}"] }}\nsteps = [{ENCRYPT}]',
        sealed=f'from = "records"\nsink = {{ topic = "{sealed}" }}',
        clear=f'from = "records"\nsteps = [{decrypt}]\nsink = {{ topic = "{clear}" }}',
    )
    weir = start_weir(f"[keys.cards]\n{vault.source(vault.new_key())}\n{lease(topic)}{graph}")
    for sink in (clear, sealed):
        until(lambda: len(consume(cluster.bootstrap, sink)) == 50, "the sinks to fill")  # noqa: B023
    assert consume(cluster.bootstrap, clear) == sent
    assert all(card_of(r.value).startswith("weirA") for r in consume(cluster.bootstrap, sealed))
    assert weir.metrics().total("weir_key_requests_total", outcome="found") == 2
