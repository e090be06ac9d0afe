"""The Kafka APIs and error codes that the protocol tests use, and how their frames are built."""

import struct
from enum import IntEnum

from harness.raw_layout import Codec, Cursor, Message, parse


class Error(IntEnum):
    UNKNOWN_SERVER_ERROR = -1
    NONE = 0
    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    NOT_LEADER_OR_FOLLOWER = 6
    REQUEST_TIMED_OUT = 7
    MESSAGE_TOO_LARGE = 10
    COORDINATOR_LOAD_IN_PROGRESS = 14
    NOT_ENOUGH_REPLICAS = 19
    NOT_ENOUGH_REPLICAS_AFTER_APPEND = 20
    TOPIC_AUTHORIZATION_FAILED = 29
    UNSUPPORTED_VERSION = 35
    OUT_OF_ORDER_SEQUENCE_NUMBER = 45
    INVALID_PRODUCER_EPOCH = 47
    UNKNOWN_PRODUCER_ID = 59
    INVALID_FETCH_SESSION_EPOCH = 71
    INVALID_RECORD = 87
    UNKNOWN_TOPIC_ID = 100


APIS: dict[int, "Api"] = {}


class Api:
    """One API: its key, its first flexible version, and the layouts of both directions."""

    def __init__(self, key: int, first_flexible: int, request: str, answer: str) -> None:
        self.key = key
        self._first_flexible = first_flexible
        self._request = parse(request)
        self._answer = parse(answer)
        APIS[key] = self

    def write_request(self, version: int, correlation_id: int, request: Message) -> bytes:
        codec = self._codec(version)
        header = struct.pack(">hhih3s", self.key, version, correlation_id, 3, b"raw")
        return header + codec.write([], {}) + codec.write(self._request, request)

    def read_request(self, version: int, frame: bytes) -> Message:
        codec, cursor = self._codec(version), Cursor(frame[8:])
        cursor.take(max(0, cursor.number(">h")))
        codec.read([], cursor)
        return codec.read(self._request, cursor)

    def write_answer(self, version: int, correlation_id: int, answer: Message) -> bytes:
        header = struct.pack(">i", correlation_id) + self._answer_header(version).write([], {})
        return header + self._codec(version).write(self._answer, answer)

    def read_answer(self, version: int, frame: bytes) -> Message:
        cursor = Cursor(frame[4:])
        self._answer_header(version).read([], cursor)
        answer = self._codec(version).read(self._answer, cursor)
        assert not cursor.left, f"{cursor.left} bytes follow the answer to API {self.key}"
        return answer

    def _codec(self, version: int) -> Codec:
        return Codec(version, version >= self._first_flexible)

    def _answer_header(self, version: int) -> Codec:
        # A client must be able to read this one header before it knows the broker's versions.
        return self._codec(0 if self is API_VERSIONS else version)


_TOPIC = "name:str@0-12 id:uuid@13+"
_ADDRESS = "node:i32 host:str port:i32"
_ENDPOINTS = f"endpoints:[ {_ADDRESS} rack:str? ]"
_LEADER = "leader:{ node:i32 epoch:i32 }"
_OUTCOME = "error:i16 message:str?"
_REPLICA = "node:i32 directory:uuid@2+ end:i64 fetched_at:i64@1+ caught_up_at:i64@1+"
_SHARE_TOPICS = "topics:[ id:uuid partitions:[ index:i32 acks:[ first:i64 last:i64 types:i8[] ] ] ]"
_TRANSACTION = "transactional_id:str producer_id:i64 epoch:i16"

PRODUCE = Api(
    0,
    9,
    f"""transactional_id:str?@3+ acks:i16=-1 timeout_ms:i32=30000
    topics:[ {_TOPIC} partitions:[ index:i32 records:bytes ] ]""",
    f"""topics:[ {_TOPIC} partitions:[
        index:i32 error:i16 base_offset:i64=-1 append_time:i64@2+=-1 log_start:i64@5+=-1
        record_errors:[ index:i32 message:str? ]@8+ message:str?@8+ {_LEADER}@10+#0 ] ]
    throttle_ms:i32@1+ {_ENDPOINTS}@10+#0""",
)
FETCH = Api(
    1,
    12,
    f"""replica:i32@0-14=-1 max_wait_ms:i32 min_bytes:i32=1 max_bytes:i32@3+=52428800
    isolation:i8@4+ session_id:i32@7+ session_epoch:i32@7+=-1
    topics:[ {_TOPIC} partitions:[
        index:i32 leader_epoch:i32@9+=-1 offset:i64 last_epoch:i32@12+=-1 log_start:i64@5+=-1
        max_bytes:i32=52428800 ] ]
    forgotten:[ {_TOPIC} partitions:i32[] ]@7+ rack:str@11+""",
    f"""throttle_ms:i32 error:i16@7+ session_id:i32@7+
    topics:[ {_TOPIC} partitions:[
        index:i32 error:i16 high_watermark:i64 last_stable:i64 log_start:i64@5+
        aborted:[ producer_id:i64 first_offset:i64 ] read_replica:i32@11+=-1 records:bytes
        {_LEADER}#1 ] ]
    {_ENDPOINTS}@16+#0""",
)
METADATA = Api(
    3,
    9,
    """topics:[ id:uuid@10+ name:str? ] create:bool@4+ cluster_rights:bool@8-10
    topic_rights:bool@8+""",
    f"""throttle_ms:i32@3+ brokers:[ {_ADDRESS} rack:str?@1+ ] cluster_id:str?@2+ controller:i32@1+
    topics:[ error:i16 name:str? id:uuid@10+ internal:bool@1+ partitions:[
        error:i16 index:i32 leader:i32 leader_epoch:i32@7+ replicas:i32[] in_sync:i32[]
        offline:i32[]@5+ ] rights:i32@8+ ]
    cluster_rights:i32@8-10 error:i16@13+""",
)
FIND_COORDINATOR = Api(
    10,
    3,
    "key:str@0-3 key_type:i8@1+ keys:str[]@4+",
    f"""throttle_ms:i32@1+ error:i16@0-3 message:str?@1-3 node:i32@0-3 host:str@0-3 port:i32@0-3
    coordinators:[ key:str {_ADDRESS} {_OUTCOME} ]@4+""",
)
SASL_HANDSHAKE = Api(17, 2, "mechanism:str", "error:i16 mechanisms:str[]")
SASL_AUTHENTICATE = Api(
    36, 2, "token:bytes", "error:i16 message:str? challenge:bytes lifetime_ms:i64@1+"
)
API_VERSIONS = Api(
    18,
    3,
    "software:str@3+ software_version:str@3+ cluster_id:str?@5+ node:i32@5+=-1",
    """error:i16 apis:[ key:i16 min:i16 max:i16 ] throttle_ms:i32@1+
    supported_features:[ name:str min:i16 max:i16 ]#0 features_epoch:i64#1
    finalized_features:[ name:str max:i16 min:i16 ]#2""",
)
INIT_PRODUCER_ID = Api(
    22,
    2,
    "transactional_id:str? timeout_ms:i32=300000 producer_id:i64@3+=-1 epoch:i16@3+=-1",
    "throttle_ms:i32 error:i16 producer_id:i64=-1 epoch:i16=-1",
)
ADD_PARTITIONS_TO_TXN = Api(
    24,
    3,
    f"{_TRANSACTION} topics:[ name:str partitions:i32[] ]",
    "throttle_ms:i32 topics:[ name:str partitions:[ index:i32 error:i16 ] ]",
)
END_TXN = Api(26, 3, f"{_TRANSACTION} commit:bool", "throttle_ms:i32 error:i16")
DESCRIBE_CONFIGS = Api(
    32,
    4,
    "resources:[ type:i8 name:str keys:str[] ] synonyms:bool documentation:bool@3+",
    f"""throttle_ms:i32 results:[ {_OUTCOME} type:i8 name:str configs:[
        name:str value:str? read_only:bool source:i8 sensitive:bool
        synonyms:[ name:str value:str? source:i8 ] type:i8@3+ documentation:str?@3+ ] ]""",
)
DESCRIBE_QUORUM = Api(
    55,
    0,
    "topics:[ name:str partitions:[ index:i32 ] ]",
    f"""error:i16 message:str?@2+ topics:[ name:str partitions:[
        index:i32 error:i16 message:str?@2+ leader:i32 leader_epoch:i32 high_watermark:i64
        voters:[ {_REPLICA} ] observers:[ {_REPLICA} ] ] ]
    nodes:[ node:i32 listeners:[ name:str host:str port:u16 ] ]@2+""",
)
DESCRIBE_CLUSTER = Api(
    60,
    0,
    "rights:bool endpoint_type:i8@1+=1 fenced:bool@2+",
    f"""throttle_ms:i32 {_OUTCOME} endpoint_type:i8@1+ cluster_id:str controller:i32
    brokers:[ {_ADDRESS} rack:str? fenced:bool@2+ ] rights:i32""",
)
SHARE_FETCH = Api(
    78,
    0,
    f"""group:str member:str session_epoch:i32 max_wait_ms:i32 min_bytes:i32=1
    max_bytes:i32=52428800 max_records:i32=500 batch_size:i32=500 acquire_mode:i8@2+ renew:bool@2+
    {_SHARE_TOPICS} forgotten:[ id:uuid partitions:i32[] ]""",
    f"""throttle_ms:i32 {_OUTCOME} lock_timeout_ms:i32 topics:[ id:uuid partitions:[
        index:i32 {_OUTCOME} ack_error:i16 ack_message:str? {_LEADER} records:bytes
        acquired:[ first:i64 last:i64 deliveries:i16 ] ] ]
    {_ENDPOINTS}""",
)
SHARE_ACKNOWLEDGE = Api(
    79,
    0,
    f"group:str member:str session_epoch:i32 renew:bool@2+ {_SHARE_TOPICS}",
    f"""throttle_ms:i32 {_OUTCOME} lock_timeout_ms:i32@2+
    topics:[ id:uuid partitions:[ index:i32 {_OUTCOME} {_LEADER} ] ] {_ENDPOINTS}""",
)
ALTER_SHARE_GROUP_OFFSETS = Api(
    91,
    0,
    "group:str topics:[ name:str partitions:[ index:i32 offset:i64 ] ]",
    f"""throttle_ms:i32 {_OUTCOME}
    topics:[ name:str id:uuid partitions:[ index:i32 {_OUTCOME} ] ]""",
)
