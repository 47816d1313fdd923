from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Operation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    OPERATION_METHOD: _ClassVar[Operation]
    OPERATION_DESCRIBE: _ClassVar[Operation]
    OPERATION_SETUP: _ClassVar[Operation]
    OPERATION_LOAD: _ClassVar[Operation]
    OPERATION_SAVE: _ClassVar[Operation]
    OPERATION_EXPORT_WEIGHTS: _ClassVar[Operation]
    OPERATION_IMPORT_WEIGHTS: _ClassVar[Operation]
    OPERATION_SEND_WEIGHTS: _ClassVar[Operation]
    OPERATION_RECEIVE_WEIGHTS: _ClassVar[Operation]
    OPERATION_OFFLOAD: _ClassVar[Operation]
    OPERATION_ONLOAD: _ClassVar[Operation]
    OPERATION_ESTIMATE: _ClassVar[Operation]
OPERATION_METHOD: Operation
OPERATION_DESCRIBE: Operation
OPERATION_SETUP: Operation
OPERATION_LOAD: Operation
OPERATION_SAVE: Operation
OPERATION_EXPORT_WEIGHTS: Operation
OPERATION_IMPORT_WEIGHTS: Operation
OPERATION_SEND_WEIGHTS: Operation
OPERATION_RECEIVE_WEIGHTS: Operation
OPERATION_OFFLOAD: Operation
OPERATION_ONLOAD: Operation
OPERATION_ESTIMATE: Operation

class ToActor(_message.Message):
    __slots__ = ("invoke", "cancel", "map", "unmap", "grant", "line")
    INVOKE_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    UNMAP_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    invoke: Invocation
    cancel: int
    map: SegmentFile
    unmap: int
    grant: Grant
    line: bool
    def __init__(self, invoke: _Optional[_Union[Invocation, _Mapping]] = ..., cancel: _Optional[int] = ..., map: _Optional[_Union[SegmentFile, _Mapping]] = ..., unmap: _Optional[int] = ..., grant: _Optional[_Union[Grant, _Mapping]] = ..., line: bool = ...) -> None: ...

class FromActor(_message.Message):
    __slots__ = ("outcome", "ask", "release")
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    ASK_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    outcome: Outcome
    ask: Ask
    release: int
    def __init__(self, outcome: _Optional[_Union[Outcome, _Mapping]] = ..., ask: _Optional[_Union[Ask, _Mapping]] = ..., release: _Optional[int] = ...) -> None: ...

class SegmentFile(_message.Message):
    __slots__ = ("id", "capacity")
    ID_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    id: int
    capacity: int
    def __init__(self, id: _Optional[int] = ..., capacity: _Optional[int] = ...) -> None: ...

class Invocation(_message.Message):
    __slots__ = ("id", "operation", "method", "input", "frames", "values", "args", "filler", "step", "total_steps", "iteration", "evaluating", "weight_version", "seed", "identity", "checkpoint", "channel", "parts", "profile", "together", "places", "endpoint")
    ID_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    FILLER_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    TOTAL_STEPS_FIELD_NUMBER: _ClassVar[int]
    ITERATION_FIELD_NUMBER: _ClassVar[int]
    EVALUATING_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_VERSION_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    PROFILE_FIELD_NUMBER: _ClassVar[int]
    TOGETHER_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    id: int
    operation: Operation
    method: str
    input: View
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    values: bytes
    args: bytes
    filler: bool
    step: int
    total_steps: int
    iteration: int
    evaluating: bool
    weight_version: int
    seed: int
    identity: Identity
    checkpoint: Checkpoint
    channel: Channel
    parts: _containers.RepeatedScalarFieldContainer[str]
    profile: Profile
    together: bool
    places: _containers.RepeatedScalarFieldContainer[int]
    endpoint: Endpoint
    def __init__(self, id: _Optional[int] = ..., operation: _Optional[_Union[Operation, str]] = ..., method: _Optional[str] = ..., input: _Optional[_Union[View, _Mapping]] = ..., frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., values: _Optional[bytes] = ..., args: _Optional[bytes] = ..., filler: bool = ..., step: _Optional[int] = ..., total_steps: _Optional[int] = ..., iteration: _Optional[int] = ..., evaluating: bool = ..., weight_version: _Optional[int] = ..., seed: _Optional[int] = ..., identity: _Optional[_Union[Identity, _Mapping]] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., channel: _Optional[_Union[Channel, _Mapping]] = ..., parts: _Optional[_Iterable[str]] = ..., profile: _Optional[_Union[Profile, _Mapping]] = ..., together: bool = ..., places: _Optional[_Iterable[int]] = ..., endpoint: _Optional[_Union[Endpoint, _Mapping]] = ...) -> None: ...

class Endpoint(_message.Message):
    __slots__ = ("base_url", "api_key")
    BASE_URL_FIELD_NUMBER: _ClassVar[int]
    API_KEY_FIELD_NUMBER: _ClassVar[int]
    base_url: str
    api_key: str
    def __init__(self, base_url: _Optional[str] = ..., api_key: _Optional[str] = ...) -> None: ...

class Profile(_message.Message):
    __slots__ = ("last_step", "path")
    LAST_STEP_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    last_step: int
    path: str
    def __init__(self, last_step: _Optional[int] = ..., path: _Optional[str] = ...) -> None: ...

class Identity(_message.Message):
    __slots__ = ("protocol", "actor", "config", "stages", "run", "model", "replica", "replicas", "rank_in_replica", "ranks_per_replica", "rank", "world_size", "gpus", "simulated_gpus", "threads", "trains", "deterministic", "shipped_root", "release", "adapter_suffices", "threaded", "gpu_share", "colocated", "imports_weights", "adapter_rank", "read_as_files", "agent")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    ACTOR_FIELD_NUMBER: _ClassVar[int]
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    STAGES_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    RANK_IN_REPLICA_FIELD_NUMBER: _ClassVar[int]
    RANKS_PER_REPLICA_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    SIMULATED_GPUS_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    TRAINS_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    SHIPPED_ROOT_FIELD_NUMBER: _ClassVar[int]
    RELEASE_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_SUFFICES_FIELD_NUMBER: _ClassVar[int]
    THREADED_FIELD_NUMBER: _ClassVar[int]
    GPU_SHARE_FIELD_NUMBER: _ClassVar[int]
    COLOCATED_FIELD_NUMBER: _ClassVar[int]
    IMPORTS_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_RANK_FIELD_NUMBER: _ClassVar[int]
    READ_AS_FILES_FIELD_NUMBER: _ClassVar[int]
    AGENT_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    actor: str
    config: bytes
    stages: _containers.RepeatedCompositeFieldContainer[StageArgs]
    run: str
    model: str
    replica: int
    replicas: int
    rank_in_replica: int
    ranks_per_replica: int
    rank: int
    world_size: int
    gpus: _containers.RepeatedScalarFieldContainer[int]
    simulated_gpus: bool
    threads: int
    trains: bool
    deterministic: bool
    shipped_root: str
    release: str
    adapter_suffices: bool
    threaded: bool
    gpu_share: float
    colocated: bool
    imports_weights: bool
    adapter_rank: int
    read_as_files: bool
    agent: bool
    def __init__(self, protocol: _Optional[int] = ..., actor: _Optional[str] = ..., config: _Optional[bytes] = ..., stages: _Optional[_Iterable[_Union[StageArgs, _Mapping]]] = ..., run: _Optional[str] = ..., model: _Optional[str] = ..., replica: _Optional[int] = ..., replicas: _Optional[int] = ..., rank_in_replica: _Optional[int] = ..., ranks_per_replica: _Optional[int] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., gpus: _Optional[_Iterable[int]] = ..., simulated_gpus: bool = ..., threads: _Optional[int] = ..., trains: bool = ..., deterministic: bool = ..., shipped_root: _Optional[str] = ..., release: _Optional[str] = ..., adapter_suffices: bool = ..., threaded: bool = ..., gpu_share: _Optional[float] = ..., colocated: bool = ..., imports_weights: bool = ..., adapter_rank: _Optional[int] = ..., read_as_files: bool = ..., agent: bool = ...) -> None: ...

class StageArgs(_message.Message):
    __slots__ = ("method", "args", "inputs")
    METHOD_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    method: str
    args: bytes
    inputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, method: _Optional[str] = ..., args: _Optional[bytes] = ..., inputs: _Optional[_Iterable[str]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("dir", "step", "replicas", "ranks_per_replica")
    DIR_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    RANKS_PER_REPLICA_FIELD_NUMBER: _ClassVar[int]
    dir: str
    step: int
    replicas: int
    ranks_per_replica: int
    def __init__(self, dir: _Optional[str] = ..., step: _Optional[int] = ..., replicas: _Optional[int] = ..., ranks_per_replica: _Optional[int] = ...) -> None: ...

class Channel(_message.Message):
    __slots__ = ("address", "generation", "members", "senders", "index")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SENDERS_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    address: str
    generation: int
    members: _containers.RepeatedCompositeFieldContainer[Member]
    senders: int
    index: int
    def __init__(self, address: _Optional[str] = ..., generation: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., senders: _Optional[int] = ..., index: _Optional[int] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("model", "replica", "rank")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    model: str
    replica: int
    rank: int
    def __init__(self, model: _Optional[str] = ..., replica: _Optional[int] = ..., rank: _Optional[int] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("segment", "size", "inline")
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    INLINE_FIELD_NUMBER: _ClassVar[int]
    segment: Segment
    size: int
    inline: bytes
    def __init__(self, segment: _Optional[_Union[Segment, _Mapping]] = ..., size: _Optional[int] = ..., inline: _Optional[bytes] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("node", "id", "generation")
    NODE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    node: str
    id: int
    generation: int
    def __init__(self, node: _Optional[str] = ..., id: _Optional[int] = ..., generation: _Optional[int] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("row_ids", "group_ids", "columns")
    ROW_IDS_FIELD_NUMBER: _ClassVar[int]
    GROUP_IDS_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    row_ids: _containers.RepeatedScalarFieldContainer[int]
    group_ids: _containers.RepeatedScalarFieldContainer[int]
    columns: _containers.RepeatedCompositeFieldContainer[ViewColumn]
    def __init__(self, row_ids: _Optional[_Iterable[int]] = ..., group_ids: _Optional[_Iterable[int]] = ..., columns: _Optional[_Iterable[_Union[ViewColumn, _Mapping]]] = ...) -> None: ...

class ViewColumn(_message.Message):
    __slots__ = ("name", "type", "stored_name", "spans")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    STORED_NAME_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: ColumnType
    stored_name: str
    spans: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[ColumnType, _Mapping]] = ..., stored_name: _Optional[str] = ..., spans: _Optional[_Iterable[int]] = ...) -> None: ...

class ColumnType(_message.Message):
    __slots__ = ("kind", "dtype", "shape")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, kind: _Optional[str] = ..., dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("id", "failure", "frames", "parents", "value", "metrics", "retained", "takes_lines", "dropped")
    ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    PARENTS_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    RETAINED_FIELD_NUMBER: _ClassVar[int]
    TAKES_LINES_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    id: int
    failure: Failure
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    parents: _containers.RepeatedScalarFieldContainer[int]
    value: bytes
    metrics: bytes
    retained: bool
    takes_lines: bool
    dropped: Dropped
    def __init__(self, id: _Optional[int] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., parents: _Optional[_Iterable[int]] = ..., value: _Optional[bytes] = ..., metrics: _Optional[bytes] = ..., retained: bool = ..., takes_lines: bool = ..., dropped: _Optional[_Union[Dropped, _Mapping]] = ...) -> None: ...

class Dropped(_message.Message):
    __slots__ = ("rows", "reason")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    rows: _containers.RepeatedScalarFieldContainer[int]
    reason: str
    def __init__(self, rows: _Optional[_Iterable[int]] = ..., reason: _Optional[str] = ...) -> None: ...

class Ask(_message.Message):
    __slots__ = ("id", "invocation", "allocate", "exchange", "port", "dial", "heads", "dial_session")
    ID_FIELD_NUMBER: _ClassVar[int]
    INVOCATION_FIELD_NUMBER: _ClassVar[int]
    ALLOCATE_FIELD_NUMBER: _ClassVar[int]
    EXCHANGE_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    DIAL_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    DIAL_SESSION_FIELD_NUMBER: _ClassVar[int]
    id: int
    invocation: int
    allocate: int
    exchange: Contribution
    port: bool
    dial: str
    heads: bool
    dial_session: str
    def __init__(self, id: _Optional[int] = ..., invocation: _Optional[int] = ..., allocate: _Optional[int] = ..., exchange: _Optional[_Union[Contribution, _Mapping]] = ..., port: bool = ..., dial: _Optional[str] = ..., heads: bool = ..., dial_session: _Optional[str] = ...) -> None: ...

class Contribution(_message.Message):
    __slots__ = ("sequence", "sum_dtype", "data")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    SUM_DTYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    sum_dtype: str
    data: bytes
    def __init__(self, sequence: _Optional[int] = ..., sum_dtype: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("id", "failure", "segment", "exchanged", "port", "has_socket", "heads")
    ID_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    EXCHANGED_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    HAS_SOCKET_FIELD_NUMBER: _ClassVar[int]
    HEADS_FIELD_NUMBER: _ClassVar[int]
    id: int
    failure: Failure
    segment: Segment
    exchanged: _containers.RepeatedScalarFieldContainer[bytes]
    port: int
    has_socket: bool
    heads: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, id: _Optional[int] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., segment: _Optional[_Union[Segment, _Mapping]] = ..., exchanged: _Optional[_Iterable[bytes]] = ..., port: _Optional[int] = ..., has_socket: bool = ..., heads: _Optional[_Iterable[str]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message", "detail", "key", "raised")
    class Code(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CODE_INTERNAL: _ClassVar[Failure.Code]
        CODE_USER: _ClassVar[Failure.Code]
        CODE_INVALID: _ClassVar[Failure.Code]
        CODE_ACTOR_DIED: _ClassVar[Failure.Code]
        CODE_INPUT_LOST: _ClassVar[Failure.Code]
        CODE_STALE: _ClassVar[Failure.Code]
        CODE_WRONG_VERSION: _ClassVar[Failure.Code]
        CODE_CANCELLED: _ClassVar[Failure.Code]
        CODE_DEADLINE: _ClassVar[Failure.Code]
        CODE_EXHAUSTED: _ClassVar[Failure.Code]
        CODE_PEER_LOST: _ClassVar[Failure.Code]
        CODE_UNAVAILABLE: _ClassVar[Failure.Code]
    CODE_INTERNAL: Failure.Code
    CODE_USER: Failure.Code
    CODE_INVALID: Failure.Code
    CODE_ACTOR_DIED: Failure.Code
    CODE_INPUT_LOST: Failure.Code
    CODE_STALE: Failure.Code
    CODE_WRONG_VERSION: Failure.Code
    CODE_CANCELLED: Failure.Code
    CODE_DEADLINE: Failure.Code
    CODE_EXHAUSTED: Failure.Code
    CODE_PEER_LOST: Failure.Code
    CODE_UNAVAILABLE: Failure.Code
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    RAISED_FIELD_NUMBER: _ClassVar[int]
    code: Failure.Code
    message: str
    detail: str
    key: str
    raised: bool
    def __init__(self, code: _Optional[_Union[Failure.Code, str]] = ..., message: _Optional[str] = ..., detail: _Optional[str] = ..., key: _Optional[str] = ..., raised: bool = ...) -> None: ...
