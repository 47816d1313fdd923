"""Writes the Parquet files that data_test.go reads, from the JSON Lines file that it is given."""

import datetime
import decimal
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq

with open(sys.argv[1]) as lines:
    rows = [json.loads(line) for line in lines]
verl = pa.Table.from_pylist(
    [
        {
            "data_source": "sort",
            "prompt": [{"role": "user", "content": row["prompt"]}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": row["answer"]},
            "extra_info": {"split": "train", "index": index, "answer": "a worked solution"},
        }
        for index, row in enumerate(rows)
    ]
)
pq.write_table(verl, "verl.parquet")

# With pages this small, pyarrow also writes some that are empty.
small_pages = {"row_group_size": 40, "data_page_size": 1, "write_batch_size": 1, "data_page_version": "2.0"}
pq.write_table(verl[:100], "shard-0.parquet", compression="zstd", dictionary_pagesize_limit=50, **small_pages)
pq.write_table(verl[100:150], "shard-1.parquet", compression="gzip", use_dictionary=False, data_page_version="1.0")
pq.write_table(verl[150:], "shard-2.parquet", compression="none", version="1.0", use_compliant_nested_type=False)

types = {
    "response": pa.array(["#### 7", "é"], pa.large_string()),
    "answer": [7, 8],
    "lists": [[[1, None], [], None], None],
    "structs": [[{"a": ["x"], "b": None}, None], []],
    "map": pa.array([[(1, "a")], []], pa.map_(pa.int32(), pa.string())),
    "unsigned": pa.array([2**32 - 1, 0], pa.uint32()),
    "float": pa.array([0.1, float("-inf")], pa.float32()),
    "decimal": [decimal.Decimal("-1.50"), decimal.Decimal("20.25")],
    "date": [datetime.date(2020, 1, 2), None],
    "time": pa.array([-1, 1500], pa.timestamp("ms", "UTC")),
    "bytes": [b"\xff\x00", b""],
    "null": [None, None],
}
pq.write_table(pa.table(types), "types.parquet")
